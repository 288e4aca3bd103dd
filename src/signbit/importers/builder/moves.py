"""Picking and repeating elements: slices, repeats, borders and pixel shuffles, and resizing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from signbit.errors import require
from signbit.graph import ops
from signbit.graph.limits import MAX_INDICES, require_within
from signbit.graph.ops.resampling import Alignment
from signbit.graph.tensor import as_pair
from signbit.importers.builder.activation import Activation

MAX_BLOCK = 1024  # positions, where each takes an op of its own


def channel_axis(x: Activation) -> int:
    """Where the view has its tensor's channels: first, or last."""
    is_first = x.is_in_order and x.type.channels == x.shape[0]
    return 0 if is_first or x.type.channels != x.shape[-1] else len(x.shape) - 1


def places(x: Activation, count: int) -> np.ndarray:
    """0 to `count`, along an axis that `x` is about to get, if that is within the limits."""
    require_within(count, MAX_INDICES, "indices along an axis")
    x.builder.reserve([count])
    return np.arange(count)


def gather(x: Activation, indices: Mapping[int, np.ndarray]) -> Activation:
    """The elements at these indices along some axes."""
    picked = {
        axis: each
        for axis, each in indices.items()
        if len(each) != x.shape[axis] or (each != np.arange(len(each))).any()
    }
    x.builder.reserve([sum(map(len, picked.values()))])
    if picked and len(x.shape) <= 3:
        first = channel_axis(x)
        order = [first, *(axis for axis in range(len(x.shape)) if axis != first)]
        op = ops.Gather(tuple(tuple(picked[a].tolist()) if a in picked else None for a in order))
        return x.along(first, lambda x: x.apply(op))
    for axis, each in picked.items():
        x = x.apply_along_rows(ops.Gather((None, tuple(each.tolist()), None)), axis)
    return x


def sliced(x: Activation, slices: Sequence[slice]) -> Activation:
    """A slice along each of a sample's first axes."""
    indices = {}
    for axis, part in enumerate(slices):
        if (taken := range(x.shape[axis])[part]) != range(x.shape[axis]):
            step = taken.step if len(taken) > 1 else 1  # any larger one could overflow
            indices[axis] = taken.start + places(x, len(taken)) * step
    return gather(x, indices)


def tiled(x: Activation, shape: Sequence[int]) -> Activation:
    """`x` repeated until it fills `shape`."""
    pairs = enumerate(zip(x.shape, shape, strict=True))
    return gather(x, {axis: places(x, new) % old for axis, (old, new) in pairs if old != new})


def cropped(x: Activation, before: Sequence[int], after: Sequence[int]) -> Activation:
    """`x` less what negative widths of padding take from it."""
    sides = zip(x.shape, before, after, strict=True)
    return sliced(x, [slice(max(-i, 0), max(n + min(j, 0), 0)) for n, i, j in sides])


def extended(
    x: Activation,
    before: Sequence[int],
    after: Sequence[int],
    mode: Any,
) -> Activation:
    """A border of its own elements, with a width on either side of each axis of a sample."""
    require(mode in ("reflect", "edge", "wrap"), f"its mode {mode!r} is unknown")
    indices = {}
    for axis, (length, first, last) in enumerate(zip(x.shape, before, after, strict=True)):
        if first or last:
            require(min(first, last) >= 0, "only constant padding may be negative")
            indices[axis] = np.pad(places(x, first + length + last)[:length], (first, last), mode)
    return gather(x, indices)


def depth_to_space(x: Activation, block: tuple[int, int], by_channel: bool = False) -> Activation:
    """With `by_channel`, as in a pixel shuffle, the values of a channel's block lie together."""
    op = ops.DepthToSpace(block)
    require(x.shape[0] % op.places == 0, f"{x.shape[0]} channels do not fill blocks of {block}")
    if by_channel:
        x = gather(x, {0: places(x, x.shape[0]).reshape(-1, op.places).T.ravel()})
    return x.apply(op)


def space_to_depth(x: Activation, block: int, by_channel: bool = False) -> Activation:
    """The inverse, for an image and a square block."""
    require(
        len(x.shape) == 3 and block >= 1 and x.shape[1] % block == x.shape[2] % block == 0,
        f"blocks of {block} do not tile an input of shape {x.shape}",
    )
    require_within(block**2, MAX_BLOCK, "positions in a block")
    rows, columns = (places(x, length).reshape(-1, block).T for length in x.shape[1:])
    first, *others = (gather(x, {1: y, 2: each}) for y in rows for each in columns)
    x = first.apply(ops.Concat(), *others)
    order = places(x, x.shape[0]).reshape(block**2, -1)
    return gather(x, {0: order.T.ravel()}) if by_channel else x


def resize(
    x: Activation, size: Sequence[int], alignment: Alignment, scales: Sequence[float] | None
) -> Activation:
    """Linear interpolation along the axes after the channels."""
    require(len(size) == len(x.shape) - 1 <= 2, f"it cannot resize {x.shape} to {tuple(size)}")
    x.builder.reserve([sum(size)])
    op = ops.Resize(as_pair(size, 1), alignment)
    if scales and alignment != "align_corners" and (np.multiply(x.shape[1:], scales) != size).any():
        op = replace(op, scales=((1.0, *scales)[-2], scales[-1]))
    return x.apply(op)
