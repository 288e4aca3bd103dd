"""The back end for CPUs: its `kernels` behind autograd.

The forward pass runs on bits and the backward pass on sum tables. Neither approximates anything.
"""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from signbit.backends.cpu.training import images, memory
from signbit.backends.cpu.training.bit_product import BitProduct
from signbit.backends.cpu.training.kernels import signs, steps
from signbit.backends.cpu.training.kernels.vectors import COLUMNS
from signbit.backends.cpu.training.launcher import launch, parts_for
from signbit.backends.cpu.training.openmp import SpinControl
from signbit.backends.cpu.training.pooled_norm import PooledNorm
from signbit.backends.cpu.training.real_product import RealProduct
from signbit.nn.backend import Backend, Block, Product, StepRule, Update
from signbit.nn.shift import ap2

# A rough model of a layer's forward and backward pass. It decides only whether kernels or torch
# compute the layer, so an error in it costs a little speed near the break-even point and no more.
OVERHEAD_MICROSECONDS = 900  # Python's time in calling one product's kernels
_BLOCK_OVERHEAD = 1.5  # times that, with the kernels of a pool and a norm
# How many of each it takes for the kernels to save one microsecond over torch, on one thread.
_WEIGHTS = 100  # signed and masked in one pass
_SIGNED_INPUTS = 300  # likewise
_MULTIPLY_ADDS = 25_000  # on bits and sum tables, if the channels fill a vector
_NORMALISED_SUMS = 200  # pooled and normalised, channels-last


class CpuBackend(Backend):
    """Covers ungrouped layers, whatever their window, if they are large enough to gain."""

    def __init__(self) -> None:
        self._spinning = SpinControl()

    def could_gain(self, x: Tensor, weight: Tensor, takes_signs: bool, is_block: bool) -> bool:
        """Whether the kernels would save more microseconds than Python spends on calling them."""
        self._spinning.adapt()
        elements, weights, (filters, channels, *_) = x.numel(), weight.numel(), weight.shape
        if not weights:
            return False
        saved, positions = weights / _WEIGHTS, elements / channels
        if takes_signs:
            multiply_adds = positions * weights if channels >= COLUMNS else 0
            saved += elements / _SIGNED_INPUTS + multiply_adds / _MULTIPLY_ADDS
        elif weight.dim() > 2:
            # Torch's real convolution is as fast as ours, so only the norm after it can gain.
            fuses_norm = is_block and x.dim() == 4 and x.stride(1) == 1
            saved = positions * filters / _NORMALISED_SUMS if fuses_norm else 0
        overhead = OVERHEAD_MICROSECONDS * (_BLOCK_OVERHEAD if is_block else 1)
        return saved >= overhead * torch.get_num_threads()

    def product(self, product: Product) -> Tensor | None:
        if product.groups > 1:
            return None
        sums = _FusedOnCpu.apply(product.x.float(), product.weight, None, None, product, None)
        return sums * product.gain if product.dropout else sums

    def block(self, block: Block) -> Tensor | None:
        product, norm = block.product, block.norm
        if product.groups > 1:
            return None
        return _FusedOnCpu.apply(
            product.x.float(), product.weight, norm.weight, norm.bias, product, block
        )

    def approx_sign_gradient(self, gradient: Tensor, x: Tensor) -> Tensor | None:
        is_dense = x.is_contiguous() or (x.dim() == 4 and x.permute(0, 2, 3, 1).is_contiguous())
        if not (is_dense and x.dtype == torch.float32):
            return None
        strides = zip(gradient.stride(), x.stride(), x.shape, strict=True)
        if any(theirs != ours and length > 1 for theirs, ours, length in strides):
            gradient = torch.empty_like(x).copy_(gradient)
        result = memory.empty(x.shape) if x.is_contiguous() else memory.empty_images(x.shape)
        parts = parts_for(x.numel() / 4)
        launch(signs.approx_sign_gradient, None, gradient, x, result, x.numel(), parts=parts)
        return result

    def step(self, step: StepRule, updates: list[Update]) -> bool:
        self._spinning.adapt()
        for update in updates:
            numbers = torch.from_numpy(np.array(_coefficients(step, update), np.float32))
            tensors = update.parameter, update.gradient, update.moments[0], update.moments[-1]
            count = update.parameter.numel()
            launch(
                steps.step, (step.rule, step.clip), *tensors, numbers, count, parts=parts_for(count)
            )
        return True


BACKEND = CpuBackend()


def _coefficients(step: StepRule, update: Update) -> steps.Coefficients:
    lr, (beta1, beta2), count = float(step.lr), step.betas, update.count.item()
    if step.rule == "bop":
        return steps.Coefficients(0, lr, eps=step.threshold)
    rate = lr / (1 - beta1**count)
    if step.rule == "shift_adamax":
        return steps.Coefficients(_rounded(rate) * update.scale, 1 - beta1, beta2, eps=step.eps)
    correction, shrink = (1 - beta2**count) ** -0.5, 1 - lr * step.weight_decay
    return steps.Coefficients(
        rate * update.scale, 1 - beta1, beta2, 1 - beta2, correction, step.eps, shrink
    )


@functools.lru_cache(maxsize=16)
def _rounded(rate: float) -> float:
    return ap2(torch.tensor(rate, dtype=torch.float32, device="cpu")).item()


class _FusedOnCpu(torch.autograd.Function):
    """A product, and the pool and batch norm after it if there is a block."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        gamma: Tensor | None,
        beta: Tensor | None,
        product: Product,
        block: Block | None,
    ) -> Tensor:
        product = replace(product, x=x.detach(), weight=weight.detach())
        ctx.channels_last = [images.prefers_channels_last(operand) for operand in (x, weight)]
        ctx.product = (BitProduct if product.input_rounding else RealProduct)(product)
        with torch.autocast("cpu", enabled=False):
            result, saved = ctx.product.forward(product, narrow=block is not None)
        ctx.product_saves, ctx.norm = len(saved), block and PooledNorm(block, result)
        if block:
            result, more = ctx.norm.forward(block.norm, result, ctx.product.is_short)
            saved += more
        ctx.save_for_backward(*saved)
        # Code that calls `view` on the result relies on the memory format that torch would give.
        return (result if any(ctx.channels_last) else images.channels_first(result)).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved, wanted = list(ctx.saved_tensors), ctx.needs_input_grad[:2]
        gradient, for_gamma, for_beta = images.channels_last(gradient), None, None
        if ctx.norm:
            gradient, for_gamma, for_beta = ctx.norm.backward(gradient, saved[ctx.product_saves :])
        with torch.autocast("cpu", enabled=False):
            for_operands = ctx.product.backward(gradient, saved[: ctx.product_saves], wanted)
        for_x, for_weight = (
            found if found is None or is_last else images.channels_first(found)
            for found, is_last in zip(for_operands, ctx.channels_last, strict=True)
        )
        return for_x, for_weight, for_gamma, for_beta, None, None
