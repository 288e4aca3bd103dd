"""Rules for convolutions, dense layers, pools and reductions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from signbit.errors import require
from signbit.graph import Window
from signbit.importers import builder
from signbit.importers.builder import Activation
from signbit.importers.builder.arithmetic import over
from signbit.importers.builder.transposed import convolve_transposed
from signbit.importers.torch.rules.table import TorchCall, constant, rule
from signbit.sizes import ceil_div

Sizes = int | Sequence[int]


def window_of(
    x: Activation, axes: int, size: Sizes, stride: Sizes, padding: Sizes | str, dilation: Sizes = 1
) -> Window:
    """The window for torch's arguments over one or two axes."""
    require(len(x.shape) == axes + 1, f"it needs an input with a batch, channels and {axes} more")
    edges = 0 if isinstance(padding, str) else padding
    settings = (size, stride, dilation, edges, edges)
    window = Window.of(*(np.broadcast_to(sizes, axes).tolist() for sizes in settings))
    return window.padded_same() if padding == "same" else window


def weighted_sums(
    x: Activation,
    weight: Any,
    *window: Any,
    product: Callable[..., Activation] | None = None,
    **options: Any,
) -> Activation:
    """A convolution with a window, groups and a padding value, or else a dense layer.

    `product` stands in for either.
    """
    x.builder.name = x.builder.scope or x.builder.name  # the module's name goes to its sums
    product = product or (builder.convolve if window else builder.dense)
    # In order, so that the frozen weights are the module's own.
    x = x.in_order() if len(x.shape) == 1 else x
    return product(x, constant(weight), *window, **options)


def _torch_layer(x: Activation, weight: Any, bias: Any, *window: Any, **options: Any) -> Activation:
    # Torch adds a bias in the midst of summing, which rounds.
    x = weighted_sums(x, weight, *window, rounded=bias is not None, **options)
    if bias is None:
        return x
    x.builder.learned, positions = True, [1] * (weight.dim() - 2)
    return builder.affine(x, 1, constant(bias).reshape(-1, *positions), name=x.builder.role("bias"))


@rule("linear")
def linear(call: TorchCall, input: Activation, weight: Any, bias: Any = None) -> Activation:
    return _torch_layer(input, weight, bias)


@rule("matmul", "mm")
def matmul(call: TorchCall, input: Activation, other: Any) -> Activation:
    return _torch_layer(input, constant(other).T, None)


@rule("conv1d", "conv2d")
def convolution(
    call: TorchCall,
    input: Activation,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Activation:
    size = constant(weight).shape[2:]
    window = window_of(input, len(size), size, stride, padding, dilation)
    return _torch_layer(input, weight, bias, window, groups)


@rule("conv_transpose1d", "conv_transpose2d")
def transposed_convolution(
    call: TorchCall,
    input: Activation,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Activation:
    size = constant(weight).shape[2:]
    window = window_of(input, len(size), size, stride, padding, dilation)
    plane = call.result_shape[1:]
    return _torch_layer(input, weight, bias, window, plane, groups, product=convolve_transposed)


def max_pool(
    axes: int,
    call: TorchCall,
    input: Activation,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Activation:
    window = window_of(input, axes, kernel_size, stride or kernel_size, padding, dilation)
    return builder.pool(input, "max", window, ceil_mode, False)


def avg_pool(
    axes: int,
    call: TorchCall,
    input: Activation,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Activation:
    window = window_of(input, axes, kernel_size, stride or kernel_size, padding)
    if divisor_override is None:
        return builder.pool(input, "mean", window, ceil_mode, count_include_pad)
    return over(builder.pool(input, "sum", window, ceil_mode, False), float(divisor_override))


def adaptive_pool(
    kind: Any, axes: int, call: TorchCall, input: Activation, *args: Any, **kwargs: Any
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
    return builder.pool(input, kind, window_of(input, axes, sizes, strides, 0), False, True)


def reduction(
    kind: Any,
    call: TorchCall,
    input: Activation,
    dim: Any = None,
    keepdim: bool = False,
    *,
    axis: Any = None,
) -> Activation:
    dims = dim if axis is None else axis
    require(isinstance(dims, int | tuple | list), "it must name the axes to reduce")
    return builder.reduce(input, kind, [*map(input.sample_axis, np.ravel(dims).tolist())], keepdim)


for _axes in (1, 2):
    rule(f"max_pool{_axes}d")(partial(max_pool, _axes))
    rule(f"avg_pool{_axes}d")(partial(avg_pool, _axes))
    rule(f"adaptive_max_pool{_axes}d")(partial(adaptive_pool, "max", _axes))
    rule(f"adaptive_avg_pool{_axes}d")(partial(adaptive_pool, "mean", _axes))
rule("mean")(partial(reduction, "mean"))
rule("amax")(partial(reduction, "max"))
rule("amin")(partial(reduction, "min"))
rule("sum")(partial(reduction, "sum"))
