"""Across elements: convolutions, dense layers, pools, reductions, padding and joins."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from signbit.errors import require
from signbit.graph import BIT, Grid, Window, ops
from signbit.graph.grid import TERNARY
from signbit.graph.tensor import as_pair
from signbit.importers.builder.activation import Activation
from signbit.importers.builder.arithmetic import affine, over
from signbit.importers.builder.levels import weight_levels
from signbit.importers.builder.moves import channel_axis, cropped, gather

Reduction = Literal["max", "min", "mean", "sum"]
_STRAY = 2**15  # one 0 in so many weights leaves a layer binary


def convolve(
    x: Activation,
    weights: np.ndarray,
    window: Window,
    groups: int = 1,
    pad_value: int = 0,
    grid: Grid | None = None,
    rounded: bool = False,
) -> Activation:
    """A convolution. Weights on a grid become codes, with a scale and an offset for each filter.

    With a `grid`, the weights are its levels. `rounded` says that the source's sums round even so.
    """
    x.builder.reserve(weights.shape)
    weights = weights.reshape(*weights.shape[:2], *window.size)
    if grid:
        codes = ((weights - grid.low) / grid.step).astype(np.uint8, order="C")
        require(
            (codes.astype(np.int16) * grid.step + grid.low == weights).all(),
            f"its weights are not on {grid}",
        )
        return x.apply(ops.Conv(codes, window, groups, pad_value, rounded=rounded, grid=grid))
    filters = weights.reshape(len(weights), -1)
    if not (found := weight_levels(filters)):
        return x.apply(ops.Conv(np.ascontiguousarray(weights), window, groups, pad_value))
    rounded |= bool((np.frexp(found.steps)[0] > 0.5).any()) or not found.equal(filters)
    levels = found.levels.reshape(weights.shape)
    layer = partial(convolve, window=window, groups=groups, pad_value=pad_value, rounded=rounded)
    if found.grid == TERNARY and groups == 1 and _STRAY * (levels == 0).sum() <= levels.size:
        sums = _signs_less_zeros(x, levels, layer)
    else:
        sums = layer(x, levels, grid=found.grid)
    if (found.steps != 1).any():
        scale = ops.Affine(found.steps, np.zeros_like(found.steps), learned=x.builder.learned)
        sums = sums.pointwise(scale, x.builder.role("scale"))
    if not found.offsets.any():
        return sums
    # An offset adds the same multiple of every operand, so one more filter a group sums those.
    ones, name = np.ones((groups, *weights.shape[1:]), np.bool_), x.builder.name + ops.CORRECTION
    totals = x.apply(ops.Conv(ones, window, groups, pad_value), name=name)
    shares = totals.apply(ops.Conv(found.offsets.reshape(-1, 1, 1, 1), groups=groups), name=name)
    return sums.apply(ops.Add(), shares, name=name)


def _signs_less_zeros(
    x: Activation, levels: np.ndarray, layer: Callable[..., Activation]
) -> Activation:
    """Sums with +1 for each 0, less what those added. `torch.sign` leaves a 0 among millions."""
    sums = layer(x, np.where(levels, levels, 1), grid=BIT)
    channels = np.flatnonzero(~levels.all((0, 2, 3)))
    with x.builder.resuming(replace(x.builder.call, name=x.builder.name + ops.CORRECTION)):
        excess = layer(gather(x, {0: channels}), np.abs(levels[:, channels]) - 1, grid=Grid(-1, 0))
        return sums.apply(ops.Add(), excess)


def dense(
    x: Activation, weights: np.ndarray, grid: Grid | None = None, rounded: bool = False
) -> Activation:
    """The product of the last axis and `weights`, which have a row for each output."""
    require(
        weights.ndim == 2 and weights.size and weights.shape[1] == x.shape[-1],
        f"weights for {weights.shape[::-1]} inputs and outputs do not fit input shape {x.shape}",
    )
    if len(x.shape) == 1:  # the weights move, so that the activations need not
        x = x.flat()
        x, weights = Activation.of(x.builder, x.tensor), x.to_tensor(weights)
    return x.along(len(x.shape) - 1, lambda x: convolve(x, weights, Window(), 1, 0, grid, rounded))


def pool(
    x: Activation,
    kind: Literal["max", "mean", "sum"],
    window: Window,
    ceil_mode: bool,
    count_padding: bool,
) -> Activation:
    """With `ceil_mode`, a last window may overhang the padding. What overhangs never counts."""
    plane = as_pair(x.shape[1:], 1)
    extra = [_overhang(window, axis, plane[axis]) if ceil_mode else 0 for axis in (0, 1)]
    if any(extra) and kind == "mean" and count_padding and window.is_padded:
        x = x.apply(ops.Pad(window.before, window.after), name=x.builder.role("pad"))
        window = replace(window, before=(0, 0), after=(0, 0))
    window = window.with_border((0, 0), (extra[0], extra[1]))
    if kind == "max":
        return x.apply(ops.MaxPool(window))
    if kind == "sum":  # as a filter of ones for each channel, it stays whole
        ones = np.ones((x.shape[0], 1, *window.size), np.bool_)
        return x.apply(ops.Conv(ones, window, x.shape[0]), name=x.builder.role("sum"))
    return x.apply(ops.AvgPool(window, count_padding and not any(extra)))


def reduce(x: Activation, kind: Reduction, axes: Sequence[int], keeps_axes: bool) -> Activation:
    """A reduction over some axes of each sample."""
    if kind == "min":
        return affine(reduce(affine(x, -1), "max", axes, keeps_axes), -1)
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape = [
        n if axis in kept else 1 for axis, n in enumerate(x.shape) if keeps_axes or axis in kept
    ]
    if (first := channel_axis(x)) in axes and len(x.shape) <= 3:
        positions = [axis for axis in axes if axis != first]
        x = reduce(x, kind, positions, True) if positions else x
        return x.along(first, lambda x: _across_channels(x, kind)).reshaped(shape)
    channels = math.prod(x.shape[axis] for axis in kept)
    x = x.transposed([*kept, *sorted(set(axes))])
    if len(kept) != 1 or len(x.shape) > 3:
        x = x.reshaped((channels, math.prod(x.shape) // channels))
    plane = as_pair(x.shape[1:], 1)
    return pool(x, kind, Window(plane, plane), False, True).reshaped(shape)


def pad(x: Activation, before: Sequence[int], after: Sequence[int], value: float) -> Activation:
    """A constant border, with a width on either side of each axis. A negative one crops."""
    x = cropped(x, before, after)
    before, after = ([max(0, width) for width in side] for side in (before, after))
    padded = [axis for axis, widths in enumerate(zip(before, after, strict=True)) if any(widths)]
    last, learned = len(x.shape) - 1, x.builder.learned
    is_channels_last = not x.is_in_order or x.type.channels != x.shape[0]
    for channels in (last, 0) if is_channels_last else (0, last):
        if padded and channels not in padded and len(x.shape) <= 3:
            sides = [as_pair(np.delete(side, channels).tolist(), 0) for side in (before, after)]
            op = ops.Pad(sides[0], sides[1], value, learned=learned)
            return x.along(channels, lambda x, op=op: x.apply(op))
    for axis in padded:
        op = ops.Pad((before[axis], 0), (after[axis], 0), value, learned=learned)
        x = x.apply_along_rows(op, axis)
    return x


def concat(parts: Sequence[Activation], axis: int) -> Activation:
    require(len({x.rank for x in parts}) == 1, "its inputs differ in their number of axes")
    return parts[0].along(axis, lambda x, *others: x.apply(ops.Concat(), *others), *parts[1:])


def softmax(x: Activation, axis: int, log: bool) -> Activation:
    return x.along(axis, lambda x: x.apply(ops.Softmax(log)))


def _across_channels(x: Activation, kind: Reduction) -> Activation:
    total = x.apply(ops.ReduceChannels("max" if kind == "max" else "sum"))
    return over(total, x.shape[0], x.builder.role("divide")) if kind == "mean" else total


def _overhang(window: Window, axis: int, length: int) -> int:
    """How far past the padding one more window would reach, if it starts within the input."""
    start = window.count(axis, length) * window.stride[axis] - window.before[axis]
    excess = start + window.span(axis) - length - window.after[axis]
    return excess if start < length and excess < window.stride[axis] else 0
