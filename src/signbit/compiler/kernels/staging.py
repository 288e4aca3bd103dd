"""One row of a convolution on a microcontroller, by a method that stages its totals.

A few neighbouring positions are staged at a time. For each, the totals then become true sums, as in
`convolution.py`, and go to the tail a strip at a time.

A layer that only gives signs has no need of true sums. Its thresholds and its corrections for
padding are merged into *limits* for the raw totals, which the method compares in its own way.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.codegen.ir import i32, u8, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.convolution import EdgeTable, Pooling, corrections
from signbit.compiler.kernels.layout import Position, StoredTensor
from signbit.compiler.kernels.methods.staged import STRIP, StagedMethod, Tile
from signbit.compiler.kernels.strips import WORD, Bits, Numbers, RunningMaximum, Strip, pack_bits
from signbit.compiler.kernels.tail import Tail, TailWriter
from signbit.graph import ops
from signbit.sizes import ceil_div, round_up

_MOST_UNROLLED_POOL = 4
_Loop = Callable[[int], Iterable[Any]]  # `range` or `k.range`
_Tap = tuple[Buffer, Position, Buffer | int]  # a position ahead of a pool: its slot and its offsets


def convolve_row(
    context: Context,
    method: StagedMethod,
    op: ops.Conv,
    source: StoredTensor,
    tail: Tail,
    pooling: Pooling | None,
) -> None:
    """Generate the row `context.row` of a layer. With `pooling`, `tail` starts from the maxima."""
    k, (height, breadth) = context.k, method.shape.pool
    if not (tail.uses_floats or (pooling and pooling.tail.uses_floats)):
        k.lanes = k.target.integer_lanes
    weights = context.constant(method.pack(op))
    scratch = context.reserve(u8, 4 * method.scratch_words)
    scale, offsets = corrections(op, method)
    offsets = np.zeros((1, op.filters)) if offsets is None else offsets
    layer = _Layer(context, method, scratch, scale, offsets.astype(np.int64))
    finish = (_Signs if method.shape.gives_signs else _Sums)(layer, tail, pooling)
    results, group = method.geometry.plane[1] // breadth, method.group
    groups = ceil_div(results, group)

    def stage(first: Any, count: int) -> None:
        (down, across), (_, left) = op.window.stride, op.window.before
        for y in k.range(height):
            for x, length in k.in_turns(count * breadth, method.most_rows):
                corner = source.at(Position(0, y * down, (first * breadth + x) * across - left))
                method.stage(context, Tile(corner, length, weights, scratch, layer.slot(y, x)))

    for first in k.range(0, results, group):
        count: Any = group
        if results % group:
            count = k.min(results - first, group)
            with k.when(count.equals(group), 1 - 1 / groups):
                stage(first, group)
            with k.when(count.differs(group), 1 / groups):
                stage(first, results % group)
        else:
            stage(first, group)
        for index in k.range(count, usual=results / groups):
            finish(index, Position(0, 0, first + index))


@dataclass(frozen=True)
class _Layer:
    """Its true sums are `scale * total + offsets[edge, filter]`."""

    context: Context
    method: StagedMethod
    scratch: Buffer
    scale: int
    offsets: np.ndarray

    def slot(self, y: Any, x: Any) -> Buffer:
        method = self.method
        number = y * (method.group * method.shape.pool[1]) + x
        return self.scratch.at(method.work_bytes + number * method.slot_bytes)

    def pooled(self, index: Any, at: Position, each: _Loop) -> Iterator[tuple[Buffer, Position]]:
        """Loop over the positions that make the result `at`, which has this index in its group."""
        height, breadth = self.method.shape.pool
        for y in each(height):
            for x in each(breadth):
                yield self.slot(y, index * breadth + x), Position(0, y, at.x * breadth + x)


class _Sums:
    """Hands a result's true sums to the tail, a vector at a time."""

    def __init__(self, layer: _Layer, tail: Tail, pooling: Pooling | None) -> None:
        self.layer, self.pooling, self.k = layer, pooling, layer.context.k
        self.finish = TailWriter(layer.context, tail, self.k.lanes)
        self.ahead = TailWriter(layer.context, pooling.tail, self.k.lanes) if pooling else None
        specializes = self.k.target.specializes
        # An offset that all filters and edges share needs no table.
        self.offsets: int | EdgeTable = int(layer.offsets.flat[0]) if specializes else 0
        if (layer.offsets != self.offsets).any():
            dtype = np.int16 if specializes and np.abs(layer.offsets).max() < 2**15 else np.int32
            rows = layer.offsets.astype(dtype)
            self.offsets = EdgeTable(layer.context, layer.method, rows, self.k.lanes)

    def __call__(self, index: Any, at: Position) -> None:
        shape, lanes = self.layer.method.shape, self.k.lanes
        # A small pool's taps are found once. A larger one loops over them for each vector.
        taps = [*self._taps(index, at, range)] if shape.pooled <= _MOST_UNROLLED_POOL else []
        width = STRIP if lanes > 1 or shape.pooled == 1 else STRIP // 2
        for first, count in self.k.in_turns(round_up(shape.filters, lanes), width):
            strips = (
                self._result(taps or self._taps(index, at, self.k.range), first + start)
                for start in range(0, count, lanes)
            )
            self.finish.one_by_one(strips, at, first, width)

    def _taps(self, index: Any, at: Position, each: _Loop) -> Iterator[_Tap]:
        for slot, tap in self.layer.pooled(index, at, each):
            yield slot, tap, self.offsets if isinstance(self.offsets, int) else self.offsets.at(tap)

    def _result(self, taps: Iterable[_Tap], channel: Any) -> Strip:
        if not (self.pooling and self.ahead):
            ((slot, _, offsets),) = taps
            return self._sums(slot, offsets, channel)
        name = self.pooling.input
        maximum = RunningMaximum(self.k, self.k.lanes, self.pooling.tail.tensors[name].grid)
        for slot, at, offsets in taps:
            maximum.include(self.ahead(self._sums(slot, offsets, channel), at, channel)[name])
        return maximum.strip

    def _sums(self, slot: Buffer, offsets: Buffer | int, channel: Any) -> Strip:
        totals = self.layer.method.read(slot, channel) * self.layer.scale
        if isinstance(offsets, int):
            return Numbers([totals + offsets])
        return Numbers([totals + offsets.load(channel, self.k.lanes).to(i32)])


class _Signs:
    """Hands a result's signs to what is left of the tail.

    With a pool, the first threshold may stand ahead of it or after it: the largest sum reaches a
    threshold if any does. A second one acts on bits, so it keeps, flips or sets each.
    """

    def __init__(self, layer: _Layer, tail: Tail, pooling: Pooling | None) -> None:
        self.layer, context, ahead = layer, layer.context, pooling.tail.nodes if pooling else []
        first, *second = (x.op for x in (*ahead, *tail.nodes) if isinstance(x.op, ops.Threshold))
        gaps = first.whole_thresholds()[:, 0].astype(np.int64) - layer.offsets
        is_falling = layer.scale < 0
        limits = gaps // layer.scale + 1 if is_falling else ceil_div(gaps, layer.scale)
        self.limits = EdgeTable(context, layer.method, layer.method.pack_limits(limits))
        # The result is `any(reached ^ before) & kept ^ after`.
        before, kept, after = first.flips ^ is_falling, None, None
        if second:
            low, high = ((x >= second[0].thresholds[:, 0]) != second[0].flips for x in (-1, 1))
            kept, after = low ^ high, low
        elif pooling and not ahead:
            before, after = np.full_like(before, is_falling), first.flips
        self.before = context.constant(pack_bits(before))
        self.kept, self.after = (
            None if bits is None else context.constant(pack_bits(bits)) for bits in (kept, after)
        )
        last = tail.nodes[-1].name if tail.nodes else tail.source
        stores = [(last, stored) for _, stored in tail.stores]
        self.finish = TailWriter(context, replace(tail, source=last, nodes=[], stores=stores), WORD)

    def __call__(self, index: Any, at: Position) -> None:
        layer, k, method = self.layer, self.layer.context.k, self.layer.method
        signs, words = layer.scratch.at(method.signs_at), ceil_div(method.shape.filters, WORD)
        is_pooled = method.shape.pooled > 1
        found = signs.view(u32)
        if is_pooled:
            found = k.on_stack(u32, words)
            for word in k.range(words):
                found[word] = 0
        for slot, tap in layer.pooled(index, at, k.range):
            method.compare(layer.context, slot, self.limits.at(tap), signs)
            if is_pooled:
                for word in k.range(words):
                    found[word] |= signs.view(u32)[word] ^ self.before[word]
        for word in k.range(words):
            bits: Value = found[word] if is_pooled else found[word] ^ self.before[word]
            bits = bits & self.kept[word] if self.kept else bits
            bits = bits ^ self.after[word] if self.after else bits
            self.finish(Bits([bits], WORD), at, word * WORD)
