"""Rules for convolutions, dense layers, pools and reductions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from signbit.errors import require
from signbit.freezing.call import Activation, Call, floats
from signbit.freezing.rules.layout import along, permuted, reshaped
from signbit.freezing.rules.table import require_constant, rule, sample_axis
from signbit.graph import Window, ops
from signbit.graph.tensor import as_pair
from signbit.sizes import ceil_div

Sizes = int | Sequence[int]


def window_of(
    x: Activation, axes: int, size: Sizes, stride: Sizes, padding: Sizes | str, dilation: Sizes = 1
) -> Window:
    """The window for torch's arguments over one or two axes."""
    require(len(x.shape) == axes + 1, f"it needs an input with a batch, channels and {axes} more")
    if isinstance(padding, str):
        total = (np.array(size) - 1) * dilation * (padding == "same")
        before, after = total // 2, total - total // 2
    else:
        before = after = np.array(padding)
    settings = (size, stride, dilation, before, after)
    return Window.of(*(np.broadcast_to(sizes, axes).tolist() for sizes in settings))


def weighted_sums(
    call: Call,
    x: Activation,
    weight: torch.Tensor,
    may_be_bits: bool,
    window: Window,
    groups: int = 1,
    pad_value: int = 0,
) -> Activation:
    """A convolution, for weights shaped as in torch."""
    weights = weight.detach().contiguous().numpy().reshape(*weight.shape[:2], *window.size)
    if may_be_bits and ((bits := weights == 1) | (weights == -1)).all():
        weights = bits
    return call.add(ops.Conv(weights, window, groups, pad_value), x)


def _real_layer(
    call: Call, x: Activation, weight: torch.Tensor, bias: Any, window: Window, groups: int = 1
) -> Activation:
    # Weights of +1 and -1 that were computed are a user's own binary layer. Torch adds a bias in
    # the midst of summing, so with one the sums are real all the same.
    may_be_bits = bias is None and not isinstance(weight, torch.nn.Parameter)
    x = weighted_sums(call, x, weight, may_be_bits, window, groups)
    if bias is None:
        return x
    return call.add_learned(ops.Affine(floats(1, x.channels), floats(bias, x.channels)), x, "bias")


@rule("linear")
def linear(call: Call, input: Activation, weight: Any, bias: Any = None) -> Activation:
    require_constant(weight, bias)
    require(weight.dim() == 2, "the weights must be a matrix")

    def dense(x: Activation) -> Activation:
        return _real_layer(call, x, weight, bias, Window())

    return along(call, len(input.shape) - 1, dense, input)


@rule("matmul", "mm")
def matmul(call: Call, input: Activation, other: Any) -> Activation:
    require_constant(other)
    return linear(call, input, other.transpose(0, -1))


@rule("conv1d", "conv2d")
def convolution(
    call: Call,
    input: Activation,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Activation:
    require_constant(weight, bias)
    window = window_of(input, weight.dim() - 2, weight.shape[2:], stride, padding, dilation)
    return _real_layer(call, input, weight, bias, window, groups)


def max_pool(
    axes: int,
    call: Call,
    input: Activation,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Activation:
    window = window_of(input, axes, kernel_size, stride or kernel_size, padding, dilation)
    return call.add(ops.MaxPool(_overhanging(call, input, window)), input)


def avg_pool(
    axes: int,
    call: Call,
    input: Activation,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Activation:
    require(divisor_override is None, "divisor_override has no frozen form. Scale the average")
    window = window_of(input, axes, kernel_size, stride or kernel_size, padding)
    if _overhanging(call, input, window) == window:
        return call.add(ops.AvgPool(window, count_include_pad), input)
    if count_include_pad and window.is_padded:  # padding counts, and the overhang does not
        input = call.add(ops.Pad(window.before, window.after), input, role="pad")
        window = Window(window.size, window.stride)
    return call.add(ops.AvgPool(_overhanging(call, input, window), count_padding=False), input)


def _overhanging(call: Call, x: Activation, window: Window) -> Window:
    """`window`, padded for the last position that `ceil_mode` may add."""
    after, lengths, counts = [], as_pair(x.shape[1:], 1), as_pair(call.result_shape[1:], 1)
    for axis in (0, 1):
        end = (counts[axis] - 1) * window.stride[axis] + window.span(axis)
        after.append(max(window.after[axis], end - window.before[axis] - lengths[axis]))
    return replace(window, after=(after[0], after[1]))


def adaptive_pool(
    pool: Any,
    axes: int,
    call: Call,
    input: Activation,
    output_size: Any,
    return_indices: bool = False,
) -> Activation:
    sizes, strides = [], []
    for length, count in zip(input.shape[-axes:], call.result_shape[-axes:], strict=True):
        starts = np.arange(count) * length // count
        spans = ceil_div(np.arange(1, count + 1) * length, count) - starts
        stride = starts[1] if count > 1 else length
        require(
            stride and (spans == spans[0]).all() and (np.diff(starts) == stride).all(),
            f"pooling {length} positions into {count} needs uneven windows. Pick a divisor",
        )
        sizes.append(spans[0])
        strides.append(stride)
    return call.add(pool(window_of(input, axes, sizes, strides, 0)), input)


def reduction(
    pool: Any,
    call: Call,
    input: Activation,
    dim: Any = None,
    keepdim: bool = False,
    *,
    axis: Any = None,
) -> Activation:
    dims = dim if axis is None else axis
    require(isinstance(dims, int | tuple | list), "it must name the axes to reduce")
    axes = sorted(sample_axis(dim, input) for dim in np.ravel(dims).tolist())
    x, kept = input, [axis for axis in range(len(input.shape)) if axis not in axes]
    if kept != [0] or len(x.shape) > 3:
        length = math.prod(x.shape[axis] for axis in axes)
        x = reshaped(call, permuted(call, x, kept + axes), (math.prod(x.shape) // length, length))
    rows, columns = as_pair(x.shape[1:], 1)
    window = Window((rows, columns), (rows, columns))
    if pool:
        x = call.add(pool(window), x)
    else:  # a sum, as a filter of ones for each channel, stays whole
        ones = np.ones((x.channels, 1, rows, columns), np.bool_)
        x = call.add(ops.Conv(ones, window, groups=x.channels), x, role="sum")
    return reshaped(call, x, call.result_shape)


for _axes in (1, 2):
    rule(f"max_pool{_axes}d")(partial(max_pool, _axes))
    rule(f"avg_pool{_axes}d")(partial(avg_pool, _axes))
    rule(f"adaptive_max_pool{_axes}d")(partial(adaptive_pool, ops.MaxPool, _axes))
    rule(f"adaptive_avg_pool{_axes}d")(partial(adaptive_pool, ops.AvgPool, _axes))
rule("mean")(partial(reduction, ops.AvgPool))
rule("amax", "max")(partial(reduction, ops.MaxPool))
rule("sum")(partial(reduction, None))
