"""The back end for NVIDIA GPUs: its `kernels` behind autograd.

The forward product is exact, on int8 tensor cores. The two backward products are real, so they go
to cuBLAS and cuDNN, in the type that autocast asks for.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from signbit.backends.cuda import first_run
from signbit.backends.cuda.training import real
from signbit.backends.cuda.training.kernels import check, norm, operands, steps, sums
from signbit.backends.cuda.training.kernels.images import channels_last, empty_images
from signbit.graph.tensor import Window, as_pair
from signbit.nn.backend import Backend, Block, Product, Rounding, StepRule, Update
from signbit.nn.fusion import output_plane, running_spread
from signbit.nn.shift import ShiftBatchNorm

_MOST_ELEMENTS = 2**31 - 2**16  # kernels index in 32 bits, and overshoot by up to a tile
_STOCHASTIC = Rounding("stochastic")


class CudaBackend(Backend):
    """Covers every product, block and step on a GPU with int8, TF32 and bfloat16 tensor cores."""

    serves_evaluation = True  # cuDNN's sums would be inexact there too

    def accepts(self, x: Tensor, weight: Tensor, window: Window, groups: int) -> bool:
        outputs = len(x) * len(weight) * math.prod(output_plane(window, x.shape))
        largest = max(x.numel(), weight.numel(), outputs)
        return _has_tensor_cores(x.device) and largest <= _MOST_ELEMENTS

    def product(self, product: Product) -> Tensor:
        sums = _on_tensor_cores(product, None)
        return sums * product.gain if product.dropout else sums

    def block(self, block: Block) -> Tensor:
        return _on_tensor_cores(block.product, block)

    def step(self, step: StepRule, updates: list[Update]) -> bool:
        largest = max(update.parameter.numel() for update in updates)
        if not _has_tensor_cores(updates[0].parameter.device) or largest > _MOST_ELEMENTS:
            return False
        with torch.cuda.device_of(updates[0].parameter):
            steps.apply(step, updates)
        return True


BACKEND = CudaBackend()


@functools.cache
def _has_tensor_cores(device: torch.device) -> bool:
    # Triton's interpreter runs the same kernels on the CPU.
    return device.type != "cuda" or (
        torch.version.hip is None and torch.cuda.get_device_capability(device) >= (8, 0)
    )


def _on_tensor_cores(product: Product, block: Block | None) -> Tensor:
    """The kernels take every layer as a 2-D convolution."""
    x, weight = (
        each.reshape(*each.shape[:2], *as_pair(each.shape[2:], 1)) if each.dim() < 4 else each
        for each in (product.x, product.weight)
    )
    affine = (block.norm.weight, block.norm.bias) if block else (None, None)
    with torch.cuda.device_of(x):
        result = _FusedOnGpu.apply(x, weight, *affine, product, block, torch.is_grad_enabled())
    rank = product.x.dim()
    return result.reshape(*result.shape[:2], *result.shape[6 - rank :]) if rank < 4 else result


class _FusedOnGpu(torch.autograd.Function):
    """A product, and the pool and batch norm after it if there is a block."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        gamma: Tensor,
        beta: Tensor,
        product: Product,
        block: Block | None,
        recording: bool,
    ) -> Tensor:
        device = x.device.type
        half = torch.is_autocast_enabled(device)
        ctx.dtype = torch.get_autocast_dtype(device) if half else torch.float32
        # Not the product itself, which would keep the input alive.
        ctx.geometry = product.window, product.groups, product.padding_value
        ctx.x_shape, ctx.x_dtype, ctx.spec = x.shape, x.dtype, None
        rules = (
            operands.Rule(
                product.input_rounding is not None,
                product.input_rounding == _STOCHASTIC,
                float(product.dropout),
            ),
            operands.Rule(True, product.weight_rounding == _STOCHASTIC),
        )
        gradient_type = ctx.dtype if recording and any(ctx.needs_input_grad) else None
        left, right = operands.pack(channels_last(x), channels_last(weight), rules, gradient_type)
        narrow = block is not None and rules[0].binary and weight[0].numel() < 2**15
        sum_type = torch.int16 if narrow else torch.float32
        packed = left.values, right.values
        result, kernel = sums.convolve(*packed, sum_type, *ctx.geometry)
        first_run.check(
            (x.device, x.dtype, rules, kernel),
            lambda: check.sums_are_right(result, (x, weight), packed, rules, ctx.geometry),
            "a binary layer's kernel",
            "Train with SIGNBIT_PLAIN_PYTORCH=1 or on the CPU",
        )
        saved: tuple[Tensor | None, ...] = ()
        if block is not None:
            result, saved, ctx.spec = _normalize(result, block, ctx.dtype)
        ctx.save_for_backward(left.bits, left.copy, right.bits, right.copy, gamma, *saved)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x_bits, x, weight_bits, weight, gamma, *saved = ctx.saved_tensors
        for_x = for_weight = for_gamma = for_beta = None
        gradient = channels_last(gradient)
        if ctx.spec is not None:
            gradient, for_gamma, for_beta = norm.backward(
                gradient, ctx.spec, norm.Saved(*saved), gamma, ctx.dtype
            )
        if any(wanted := ctx.needs_input_grad[:2]):
            if x is None:
                x = operands.unpack(x_bits, empty_images(ctx.x_shape, ctx.dtype, weight.device))
            with torch.autocast(x.device.type, enabled=False):
                for_x, for_weight = real.gradients(
                    gradient.to(ctx.dtype), x, weight, wanted, *ctx.geometry
                )
            for_x, for_weight = (g if g is None else channels_last(g) for g in (for_x, for_weight))
            for_x, for_weight = operands.pass_gradients(
                (for_x, x_bits, ctx.x_dtype), (for_weight, weight_bits, torch.float32)
            )
        return for_x, for_weight, for_gamma, for_beta, None, None, None


def _normalize(
    sums: Tensor, block: Block, dtype: torch.dtype
) -> tuple[Tensor, norm.Saved, norm.Spec]:
    module: Any = block.norm
    shift, plane = isinstance(module, ShiftBatchNorm), (sums.shape[2], sums.shape[3])
    spec = norm.Spec(sums.shape[1], plane, block.pool, shift, block.product.gain, module.eps)
    running = module.running_mean, running_spread(module), module.num_batches_tracked
    # bfloat16 keeps every sign, which float16 does not. Scores are few, and keep all their digits.
    dtype = dtype if dtype == torch.bfloat16 and plane != (1, 1) else torch.float32
    affine = module.weight, module.bias
    return *norm.forward(sums, spec, affine, running, float(module.momentum), dtype), spec
