"""The optimisers' steps, for many tensors in one launch and one pass over their memory.

The tensors are the kernel's arguments, so no table of addresses has to be copied to the device.
The step count is read there, and so is the learning rate if it is a tensor.
"""

import itertools
import math
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from signbit.backends.cuda.training.kernels.powers import ap2
from signbit.nn.backend import StepRule, Update

TILE = tl.constexpr(1024)
_TENSORS_A_LAUNCH = 32


class _Plan(NamedTuple):
    rule: str
    clip: bool
    lr_on_device: bool
    first_tiles: tuple[int, ...]
    sizes: tuple[int, ...]
    scales: tuple[float, ...]


def apply(step: StepRule, updates: list[Update]) -> None:
    """Take a step as `signbit.optim.rules` defines it."""
    on_device = isinstance(step.lr, Tensor) and step.lr.device == updates[0].parameter.device
    lr, (beta1, beta2) = step.lr if on_device else float(step.lr), step.betas
    logs = [math.log(beta) if beta else -math.inf for beta in step.betas]
    numbers = (1 - beta1, beta2, 1 - beta2, *logs, step.eps, step.weight_decay, step.threshold)
    for start in range(0, len(updates), _TENSORS_A_LAUNCH):
        # Bop has no second moment, and ignores the tensor that stands in for it.
        rows = [
            (u.parameter, u.gradient, u.moments[0], u.moments[-1], u.count, float(u.scale))
            for u in updates[start : start + _TENSORS_A_LAUNCH]
        ]
        *tensors, scales = zip(*rows, strict=True)
        sizes = tuple(parameter.numel() for parameter in tensors[0])
        tiles = (triton.cdiv(size, TILE.value) for size in sizes)
        *first_tiles, blocks = itertools.accumulate(tiles, initial=0)
        plan = _Plan(step.rule, step.clip, on_device, tuple(first_tiles), sizes, scales)
        _step[(blocks,)](*tensors, lr, tuple(map(float, numbers)), plan, enable_fp_fusion=True)


@triton.jit
def _step(parameters, gradients, firsts, seconds, counts, lr, numbers, PLAN: tl.constexpr):
    block = tl.program_id(0)
    w, g, m, v, count = parameters[0], gradients[0], firsts[0], seconds[0], counts[0]
    tile, size = block, tl.full((), PLAN.sizes[0], tl.int32)
    scale = tl.full((), PLAN.scales[0], tl.float32)
    for i in tl.static_range(1, len(parameters)):
        if block >= PLAN.first_tiles[i]:
            w, g, m, v, count = parameters[i], gradients[i], firsts[i], seconds[i], counts[i]
            tile, size = block - PLAN.first_tiles[i], tl.full((), PLAN.sizes[i], tl.int32)
            scale = tl.full((), PLAN.scales[i], tl.float32)
    rate = tl.load(lr).to(tl.float32) if PLAN.lr_on_device else lr

    at = tile * TILE + tl.arange(0, TILE)
    if (tile + 1) * TILE <= size:  # with no mask, accesses are 16 bytes wide whatever the size
        _update(w + at, g + at, m + at, v + at, None, count, rate, scale, numbers, PLAN)
    else:
        _update(w + at, g + at, m + at, v + at, at < size, count, rate, scale, numbers, PLAN)


@triton.jit
def _update(w_at, g_at, m_at, v_at, live, count, lr, scale, numbers, PLAN: tl.constexpr):
    gain1, beta2, gain2, log_beta1, log_beta2, eps, weight_decay, threshold = numbers
    w, g, m = tl.load(w_at, live), tl.load(g_at, live), tl.load(m_at, live)
    if PLAN.rule == "bop":
        m += (g - m) * lr
        w = tl.where(w >= 0, 1.0, -1.0)
        w = tl.where(w * m > threshold, -w, w) + 0 * m  # NaN if the gradient was not finite
    else:
        v, steps = tl.load(v_at, live), tl.load(count)
        m += (g - m) * gain1
        rate = lr / _bias(steps * log_beta1)
        if PLAN.rule == "adam":
            v = v * beta2 + g * g * gain2
            spread = tl.sqrt(v) * tl.rsqrt(_bias(steps * log_beta2)) + eps
            w = w * (1 - lr * weight_decay) - m / spread * (rate * scale)
        else:
            v = tl.maximum(v * beta2, tl.abs(g), tl.PropagateNan.ALL)
            w -= m / ap2(v + eps) * (ap2(rate) * scale)
        tl.store(v_at, v, live)
    if PLAN.clip:
        w = tl.clamp(w, -1.0, 1.0, tl.PropagateNan.ALL)
    tl.store(m_at, m, live)
    tl.store(w_at, w, live)


@triton.jit
def _bias(x):
    """1 - e^x, by its series where the difference would cancel."""
    series = -x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5))))
    return tl.where(x > -0.1, series, 1 - tl.exp(x))
