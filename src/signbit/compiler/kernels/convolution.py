"""Convolutions and dense layers: the part that every method of multiplying shares.

For each block of filters, and each tile of output positions, a method sums over the window. This
file finds the windows, turns the method's raw totals into true sums, pools them and runs the tail.

The input's border holds zeros, which a method reads as -1 (signs) or as the code 0. On a
microcontroller it holds the padding's own code, if there is one. What another wrongly adds depends
only on the filter and on which taps fall outside, so a small table holds one correction for each
kind of edge.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer
from signbit.compiler.codegen.ir import f32, i32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.geometry import Geometry
from signbit.compiler.kernels.layout import Position, Storage, StoredTensor
from signbit.compiler.kernels.methods import Method
from signbit.compiler.kernels.strips import WORD, Numbers, RunningMaximum, Strip
from signbit.compiler.kernels.tail import Tail, TailWriter
from signbit.graph import ops
from signbit.sizes import ceil_div, round_up


@dataclass(frozen=True)
class Pooling:
    """The tail that runs ahead of a fused max-pool, and which of its results is pooled."""

    tail: Tail
    input: str


def corrections(op: ops.Conv, method: Method) -> tuple[int, np.ndarray | None]:
    """A layer's true sums are `scale * total + offsets[edge, filter]`. One row serves all edges."""
    geometry, source = method.geometry, method.geometry.source
    is_signs = source.storage is Storage.BITS and not source.code_bits
    border = -1 if is_signs else op.byte_offset + op.byte_scale * source.fill
    scale, start = (op.byte_scale * part for part in method.scaling(op))
    has_start = np.ndim(start) or start  # an array counts, whatever its values
    if not (has_start or border or op.pad_value or op.byte_offset):
        return scale, None
    offsets = np.broadcast_to(start, (1, op.filters))
    if op.byte_offset or op.window.is_padded:
        tap_sums = np.einsum("fchw->fhw", op.values(), dtype=np.int32 if op.grid else np.float64)
        if border != op.pad_value or not method.target.is_microcontroller:
            offsets = offsets + edge_corrections(geometry, tap_sums, op.pad_value - border)
        offsets = offsets + op.byte_offset * tap_sums.sum(axis=(1, 2))
    return scale, offsets.astype(np.int32 if method.shape.is_whole else np.float32)


class EdgeTable:
    """Constants with a row for each kind of edge, or one for all, padded to whole strips."""

    def __init__(self, context: Context, method: Method, rows: np.ndarray, strip: int = 1) -> None:
        self.rows, self.index = context.per_channel(rows, strip), context.k.index
        pitch = round_up(rows.shape[1], strip) if len(rows) > 1 else 0
        self.first_row = 0 if context.row is None else context.row * method.shape.pool[0]
        self.starts: list[Buffer | None] = []
        for axis in (1, 0):
            kinds, of_output = edges(method.geometry, axis)
            starts = of_output * pitch
            is_short = method.target.is_microcontroller and starts.max() < 2**16
            starts = starts.astype(np.uint16 if is_short else np.uint32)
            self.starts.append(context.constant(starts) if starts.any() else None)
            pitch *= len(kinds)

    def at(self, at: Position, start: Any = 0) -> Buffer:
        """The row of a position among the sums, from `start` on."""
        y = at.y if isinstance(self.first_row, int) else self.first_row + at.y
        for starts, coordinate in zip(self.starts, (at.x, y), strict=True):
            if starts is not None:
                start = start + starts[coordinate].to(self.index)
        return self.rows.at(start)


def convolve(
    context: Context,
    method: Method,
    op: ops.Conv,
    source: StoredTensor,
    tail: Tail,
    pooling: Pooling | None,
) -> None:
    """Generate one layer. With `pooling`, `tail` starts from the pooled strips."""
    k, geometry, size = context.k, method.geometry, method.shape.pool
    sums = _Sums(context, method, op, source)
    finish = TailWriter(context, tail, geometry.width)
    plane = (geometry.plane[0] // size[0], geometry.plane[1] // size[1])
    count = context.samples * plane[0] * plane[1]
    rows = method.tile_rows(context.usual_samples * plane[0] * plane[1])
    if context.row is not None:  # its tiles repeat no position, since a store may add to a total
        count, rows = plane[1], math.gcd(plane[1], rows)
    for block, tile in _tiles(context, geometry, ceil_div(count, rows), plane):
        if context.row is None:
            # The last tile repeats its last position, and so needs no shorter copy of the code.
            indices = [
                k.min(tile * rows + row, count - 1) if row else tile * rows for row in range(rows)
            ]
            positions = [Position.at(index, plane) for index in indices]
        else:
            positions = [Position(0, 0, tile * rows + row) for row in range(rows)]
        if pooling:
            strips = _pooled(context, sums, pooling, positions, block)
        else:
            strips = sums(positions, block)
        for strip, position in zip(strips, positions, strict=True):
            finish(strip, position, block * geometry.width)


class _Sums:
    """The true sums of one block of filters at some positions."""

    def __init__(
        self, context: Context, method: Method, op: ops.Conv, source: StoredTensor
    ) -> None:
        self.context, self.method, self.source = context, method, source
        self.geometry, self.element = method.geometry, i32 if method.shape.is_whole else f32
        self.weights = context.constant(method.pack(op))
        self.scale, offsets = corrections(op, method)
        self.offsets = None
        if offsets is not None:
            self.offsets = EdgeTable(context, method, offsets, self.geometry.width)

    def corner(self, at: Position) -> Buffer:
        (down, across), (top, left) = self.geometry.window.stride, self.geometry.window.before
        top = top if self.context.row is None else 0
        return self.source.at(Position(at.sample, at.y * down - top, at.x * across - left))

    def __call__(self, positions: list[Position], block: Any) -> Iterator[Strip]:
        corners, width = [self.corner(at) for at in positions], self.geometry.width
        tile = self.method.totals(self.context, corners, self.weights, block)
        for at, totals in zip(positions, tile, strict=True):
            sums = [total.to(self.element) * self.scale for total in totals]
            if self.offsets:
                offsets = Numbers.load(self.offsets.at(at, block * width), 0, width)
                sums = [b + a for a, b in zip(sums, offsets.vectors, strict=True)]
            yield Numbers(sums)


def _pooled(
    context: Context, sums: _Sums, pooling: Pooling, positions: list[Position], block: Any
) -> Iterator[Strip]:
    k, width = context.k, sums.geometry.width
    ahead = TailWriter(context, pooling.tail, width)
    maxima = [RunningMaximum(k, width, pooling.tail.tensors[pooling.input].grid) for _ in positions]
    height, breadth = sums.method.shape.pool
    for tap in k.range(height * breadth):
        y, x = tap // breadth, tap % breadth
        taps = [Position(at.sample, at.y * height + y, at.x * breadth + x) for at in positions]
        for maximum, strip, at in zip(maxima, sums(taps, block), taps, strict=True):
            maximum.include(ahead(strip, at, block * width)[pooling.input])
    return (maximum.strip for maximum in maxima)


def _tiles(
    context: Context, geometry: Geometry, tiles: Any, plane: tuple[int, int]
) -> Iterator[tuple[Any, Any]]:
    """Loop over this call's blocks and tiles, with a block's weights staying in cache."""
    k = context.k
    # Threads that share out positions write apart from each other; those that share out filters
    # read only their own weights, which is what counts when there are few positions.
    if plane[0] * plane[1] < 16 and geometry.width >= WORD and geometry.blocks > 1:
        return (
            (block, tile) for block in context.share(geometry.blocks) for tile in k.range(tiles)
        )
    return ((block, tile) for block in k.range(geometry.blocks) for tile in context.share(tiles))


@functools.lru_cache(maxsize=256)
def edges(geometry: Geometry, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The kinds of edge along an axis, as which taps fall inside, and each output's kind."""
    window, length = geometry.window, geometry.source.plane[axis]
    size, dilation = window.size[axis], window.dilation[axis]
    corners = np.arange(geometry.plane[axis]) * window.stride[axis] - window.before[axis]
    first, stop = (ceil_div(edge - corners, dilation).clip(0, size) for edge in (0, length))
    kinds, of_output = np.unique(first * (size + 1) + stop, return_inverse=True)
    taps = np.arange(size)
    return (kinds[:, None] // (size + 1) <= taps) & (taps < kinds[:, None] % (size + 1)), of_output


def edge_corrections(geometry: Geometry, tap_sums: np.ndarray, error: int) -> np.ndarray:
    """For each kind of edge and each filter, `error` times the sum of the weights outside."""
    rows, columns = (edges(geometry, axis)[0].astype(np.float64) for axis in (0, 1))
    inside = (rows @ tap_sums @ columns.T).reshape(len(tap_sums), -1).T
    return error * (tap_sums.sum(axis=(1, 2)) - inside)
