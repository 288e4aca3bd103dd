"""Telling which modules a back end can run, and describing them to it."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import (
    AvgPool2d,
    BatchNorm1d,
    BatchNorm2d,
    Conv1d,
    Conv2d,
    MaxPool1d,
    MaxPool2d,
    Module,
)

from signbit.graph.tensor import Window, as_pair
from signbit.nn.backend import PLAIN_TYPES, Backend, backend_for, can_bypass
from signbit.nn.exact_norm import ExactBatchNorm
from signbit.nn.shift import ShiftBatchNorm

_MOST_POOL_TAPS = 16  # kernels unroll the pool
_DENSE = Window()
_PLAIN_CONVOLUTIONS = None, Conv1d._conv_forward, Conv2d._conv_forward


def window_of(layer: Any) -> Window:
    """A convolution's or a dense layer's geometry as a 2-D convolution's."""
    if isinstance(layer, torch.nn.Linear):
        return _DENSE
    return _window(layer.kernel_size, layer.stride, layer.dilation, layer.padding)


@functools.lru_cache(maxsize=256)
def _window(size: Any, stride: Any, dilation: Any, padding: Any) -> Window:
    """From settings that may have been changed since the layer was made, as in dilating one."""
    edges = 0 if isinstance(padding, str) else padding
    settings = (_on_each_axis(each, len(size) + 2) for each in (stride, dilation, edges, edges))
    window = Window.of(size, *settings)
    return window.padded_same() if padding == "same" else window


@functools.lru_cache(maxsize=1024)
def output_plane(window: Window, shape: torch.Size) -> tuple[int, int]:
    return window.output_plane(as_pair(shape[2:], 1))


def backend_of(layer: Any, x: Tensor) -> Backend | None:
    """The back end that would take this call of a convolution or a dense layer.

    Torch reports a wrong shape or type.
    """
    weight = layer.weight
    backend = backend_for(x, weight)
    if backend is None or not (layer.training or backend.serves_evaluation):
        return None
    is_half = x.dtype in (torch.bfloat16, torch.float16)
    window, groups = window_of(layer), vars(layer).get("groups", 1)
    fits = (
        weight.dtype == torch.float32
        and (x.dtype == torch.float32 or (is_half and torch.is_autocast_enabled(x.device.type)))
        and vars(layer).get("padding_mode", "zeros") == "zeros"
        and getattr(type(layer), "_conv_forward", None) in _PLAIN_CONVOLUTIONS
        and x.dim() == weight.dim()
        and x.shape[1] == weight.shape[1] * groups
        and min(x.numel(), weight.numel(), *output_plane(window, x.shape)) > 0
        and backend.accepts(x, weight, window, groups)
    )
    return backend if fits else None


def is_vector(tensor: Tensor | None, x: Tensor, *lengths: int) -> bool:
    """Whether a kernel on `x` can read it as one of so many floats."""
    return (
        tensor is not None
        and type(tensor) in PLAIN_TYPES
        and tensor.dtype == torch.float32
        and tensor.numel() in lengths
        and tensor.is_contiguous()
        and tensor.device == x.device
    )


def is_common_norm(norm: Module, x: Tensor, channels: int) -> bool:
    kind = BatchNorm2d if x.dim() == 4 else BatchNorm1d
    return (
        isinstance(norm, kind)
        and can_bypass(norm, kind, ShiftBatchNorm, ExactBatchNorm)
        and norm.training
        and isinstance(norm.momentum, float | int)
        and isinstance(norm.eps, float | int)
        and norm.track_running_stats
        and getattr(norm.num_batches_tracked, "dtype", None) == torch.int64
        and is_vector(norm.weight, x, channels)
        and is_vector(norm.bias, x, channels)
        and is_vector(norm.running_mean, x, channels)
        and is_vector(running_spread(norm), x, channels)
    )


def running_spread(norm: Any) -> Tensor:
    """The statistic that a batch norm keeps beside its mean."""
    return norm.running_inv_std if isinstance(norm, ShiftBatchNorm) else norm.running_var


def max_pool_size(pool: Any, rank: int) -> tuple[int, int] | None:
    """That of a small max-pool whose windows lie side by side, or None for any other module."""
    kind = {3: MaxPool1d, 4: MaxPool2d}.get(rank)
    if kind is None or not can_bypass(pool, kind) or pool.ceil_mode or pool.return_indices:
        return None
    return _tile_size(pool, rank)


def average_size(pool: Any, x: Tensor) -> tuple[int, int] | None:
    """That of a small average pool whose windows tile these images, or None."""
    is_plain = can_bypass(pool, AvgPool2d) and pool.divisor_override is None
    if not (is_plain and x.dim() == 4 and x.dtype == torch.float32 and x.numel()):
        return None
    size = _tile_size(pool, 4)
    return size if size and x.shape[2] % size[0] == x.shape[3] % size[1] == 0 else None


def _tile_size(pool: Module, rank: int) -> tuple[int, int] | None:
    size, stride, padding, dilation = (
        as_pair(_on_each_axis(vars(pool).get(name, missing), rank), missing)
        for name, missing in (("kernel_size", 1), ("stride", 1), ("padding", 0), ("dilation", 1))
    )
    tiles = stride == size and padding == (0, 0) and dilation == (1, 1)
    return size if tiles and size[0] * size[1] <= _MOST_POOL_TAPS else None


def _on_each_axis(value: Any, rank: int) -> tuple[int, ...]:
    sizes = (value,) if isinstance(value, int) else tuple(value)
    return sizes * (rank - 2) if len(sizes) == 1 else sizes
