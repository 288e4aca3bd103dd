"""A product or a block as one node of autograd, with one native call for each pass."""

import ctypes
import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from signbit.backends.cpu.training import images, memory
from signbit.backends.cpu.training.kernels import passes
from signbit.backends.cpu.training.kernels.layer import Layer
from signbit.backends.cpu.training.launcher import program
from signbit.graph.tensor import as_pair
from signbit.nn.backend import Block, Product, Rounding
from signbit.nn.fusion import running_spread
from signbit.nn.shift import ShiftBatchNorm


def run(product: Product, block: Block | None) -> Tensor:
    x, weight, shift = product.x.float(), product.weight, product.shift
    has_taps_last = not images.is_channels_last(weight)
    layer = Layer(
        *(x.shape[1], as_pair(x.shape[2:], 1), weight.shape[0]),
        *(product.window, product.padding_value, product.dropout),
        *(product.input_rounding, product.weight_rounding, has_taps_last),
        0 if shift is None else shift.numel(),
        *(_description(block) if block else ()),
    )
    operands = x, weight.contiguous() if has_taps_last else weight, product.scale, shift
    if block is None:
        return _FusedOnCpu.apply(*operands, None, None, None, None, layer, None)
    shortcut = block.shortcut if layer.shortcut == "other" else None
    affine = block.norm.weight, block.norm.bias
    return _FusedOnCpu.apply(*operands, *affine, shortcut, block.slopes, layer, block)


def _description(block: Block) -> tuple[Any, ...]:
    """The last fields of a `Layer`."""
    shortcut = block.shortcut
    return (
        block.pool,
        "shift" if isinstance(block.norm, ShiftBatchNorm) else "torch",
        None if shortcut is None else "input" if shortcut is block.product.x else "other",
        0 if block.slopes is None else block.slopes.numel(),
        block.fixed_point is not None,
    )


class _FusedOnCpu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        scale: Tensor | None,
        shift: Tensor | None,
        gamma: Tensor | None,
        beta: Tensor | None,
        shortcut: Tensor | None,
        slopes: Tensor | None,
        layer: Layer,
        block: Block | None,
    ) -> Tensor:
        # Code that calls `view` on a result relies on the memory format that torch would give.
        ctx.is_channels_last = images.prefers_channels_last(x)
        stays = ctx.is_channels_last or images.prefers_channels_last(weight)
        x = images.channels_last(x)
        if layer.weight_rounding and not layer.input_rounding and _are_pixels(x):
            layer = layer._replace(input_rounding=Rounding("given", passes.PIXELS))
        ctx.layer, ctx.x_shape, ctx.weight_shape = layer, x.shape, weight.shape
        if layer.shortcut:
            shortcut = x if shortcut is None else images.channels_last(shortcut)
        ctx.seeds = _seed(layer.input_rounding, layer.dropout), _seed(layer.weight_rounding)
        forward, (plane, is_read_again) = program(passes.forward, layer), _facts(layer, x.dim())
        samples = x.shape[0]
        saved = memory.empty((forward.saved_bytes(samples),), np.uint8)
        result = memory.empty_images((samples, layer.filters, *plane))
        forward(
            *(samples, saved, x, scale, shift, ctx.seeds[0], weight, None, None, ctx.seeds[1]),
            *(shortcut, result, *((gamma, beta, slopes, *_state(block)) if block else ())),
        )
        x_again = x if is_read_again[0] else None
        weight_again = weight if is_read_again[1] else None
        ctx.save_for_backward(
            saved, x_again, scale, shift, weight_again, shortcut if layer.slopes else None
        )
        return result if stays else images.channels_first(result)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved, x, scale, shift, weight, shortcut = ctx.saved_tensors
        layer, wanted, gradient = ctx.layer, ctx.needs_input_grad, images.channels_last(gradient)
        wants_input = wanted[0] or wanted[2] or wanted[3]
        empty_weights = memory.empty if layer.has_taps_last else memory.empty_images
        for_x = memory.empty_images(ctx.x_shape) if wants_input else None
        for_weight = empty_weights(ctx.weight_shape) if wanted[1] else None
        # Autograd adds up a vector's gradient where the vector has one number for all channels.
        vector = gradient.new_empty
        for_scale = None if scale is None else vector(layer.channels)
        for_shift = None if shift is None else vector(layer.channels)
        for_gamma = vector(layer.filters) if layer.norm else None
        for_beta = vector(layer.filters) if layer.norm else None
        for_slopes = vector(layer.filters) if layer.slopes else None
        for_shortcut = None
        if layer.shortcut == "other":
            for_shortcut = memory.empty_images(gradient.shape) if layer.slopes else gradient
        program(passes.backward, layer, wants_input, wanted[1])(
            *(ctx.x_shape[0], saved, x, scale, shift, ctx.seeds[0], weight, None, None),
            *(ctx.seeds[1], shortcut, gradient, for_gamma, for_beta, for_shortcut, for_slopes),
            *(for_x, for_scale, for_shift, for_weight),
        )
        if for_x is not None and not ctx.is_channels_last:
            for_x = images.channels_first(for_x)
        of_block = for_gamma, for_beta, for_shortcut, for_slopes
        return for_x, for_weight, for_scale, for_shift, *of_block, None, None


@functools.lru_cache(maxsize=1024)
def _facts(layer: Layer, rank: int) -> tuple[tuple[int, ...], list[bool]]:
    """The result's plane, and whether the backward pass needs the input and the weights."""
    return layer.pooled_plane[4 - rank :], [form.is_read_again for form in passes.forms(layer)]


def _are_pixels(x: Tensor) -> bool:
    """Whole sums are quicker to make than real ones, and smaller to keep."""
    found = ctypes.c_uint8()
    program(passes.find_other_than_pixels)(x.numel(), None, x, ctypes.addressof(found))
    return not found.value


def _state(block: Block) -> tuple[Any, ...]:
    """What the forward pass moves along with the batch's statistics."""
    norm: Any = block.norm
    state = (
        norm.running_mean,
        running_spread(norm),
        norm.num_batches_tracked,
        norm.momentum,
        norm.eps,
    )
    return state if block.fixed_point is None else (*state, block.fixed_point.limit)


def _seed(rounding: Rounding | None, dropout: float = 0.0) -> int:
    is_random = dropout or (rounding is not None and rounding.rule == "stochastic")
    return int(torch.randint(2**63 - 1, (), device="cpu")) if is_random else 0
