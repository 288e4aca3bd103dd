"""Depthwise convolutions for microcontrollers."""

import functools
import operator
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Target, Value
from signbit.compiler.codegen.ir import i8, i32, u8, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.counters import Tally
from signbit.compiler.kernels.methods.base import BinaryMethod, ConvShape
from signbit.compiler.kernels.methods.multiply import read_levels
from signbit.compiler.kernels.methods.staged import STRIP, StagedMethod, Tile
from signbit.compiler.kernels.strips import WORD, Bits, pack_bits
from signbit.graph import BYTE, INT8, ops
from signbit.graph.packing import pack_codes
from signbit.sizes import ceil_div

_MOST_UNROLLED_TAPS = 49
_WIDEST_WINDOW = 16
_MOST_UNROLLED_ROWS = 3


class SlidingDepthwise(StagedMethod):
    """Bytes times codes. Neighbouring positions share their loads of weights and of inputs."""

    name = "sliding depthwise"

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        fits = shape.is_depthwise and shape.window.size[1] <= _WIDEST_WINDOW
        return super().accepts(target, shape) and fits and shape.multiplies(BYTE, INT8)

    def tile(self) -> tuple[int, int]:
        if self.target.registers <= 8:
            return 2, STRIP
        return (4 if self.lanes > 1 else 5), STRIP

    @property
    def is_packed(self) -> bool:
        return self.shape.weights is not None and self.shape.weights.bits < 8

    @property
    def lanes(self) -> int:
        """The channels that it takes at once."""
        return 1 if self.is_packed else self.target.integer_lanes

    def pack(self, op: ops.Conv) -> np.ndarray:
        if self.is_packed and op.grid:
            return np.pad(pack_codes(op.weights, op.grid.bits), (0, 1))  # a read may pass the last
        levels = np.pad(
            op.values().reshape(op.filters, -1), [(0, -op.filters % self.lanes), (0, 0)]
        )
        return levels.reshape(-1, self.lanes, op.window.taps).swapaxes(1, 2)

    def stage(self, context: Context, tile: Tile) -> None:
        slide = functools.partial(self._slide, tile.count)
        context.call("depthwise", slide, tile.corner, tile.weights.view(u8), tile.slots.view(i32))

    def _slide(
        self, count: int, context: Context, corner: Buffer, weights: Buffer, slots: Buffer
    ) -> None:
        k, window, source = context.k, self.shape.window, self.geometry.source
        rows, columns = window.size
        for channel in k.range(0, self.shape.filters, self.lanes):
            sums = [k.variable(0, i32.vector(self.lanes)) for _ in range(count)]
            first = corner.along(channel, 1)
            own = weights if self.is_packed else weights.along(channel, window.taps)
            skipped = channel * window.taps if self.is_packed else 0
            for row in range(rows) if rows <= _MOST_UNROLLED_ROWS else k.range(rows):
                inputs = first.at(row * window.dilation[0] * source.row_pitch)
                factors = self._levels(own, skipped + row * columns * self.lanes)
                uses: dict[int, list[tuple[Any, Value]]] = {}
                for position, total in enumerate(sums):
                    for column, factor in enumerate(factors):
                        offset = position * self.stride + column * window.dilation[1] * source.pitch
                        uses.setdefault(offset, []).append((total, factor))
                for offset in sorted(uses):
                    x = inputs.load(offset, self.lanes).to(i32)
                    for total, factor in uses[offset]:
                        added = total + x * factor
                        total.set(added if k.target.special else k.hidden(added))  # see `ColumnDot`
            totals = slots.along(channel, 1)
            for position, total in enumerate(sums):
                totals[position * self.slot_bytes // 4] = total

    def _levels(self, weights: Buffer, start: Any) -> list[Value]:
        """One row of a window's weights."""
        columns = self.shape.window.size[1]
        if self.is_packed and self.shape.weights:
            return read_levels(weights, self.shape.weights, start, columns)
        row = weights.view(i8).at(start)
        return [row.load(column * self.lanes, self.lanes).to(i32) for column in range(columns)]


class SlicedDepthwise(StagedMethod, BinaryMethod):
    """Bits times bits, 32 channels at once.

    For each word of channels, a slot holds the *planes* of their counts of mismatches, the lowest
    bit first. Limits are stored so too, and compared a plane at a time.
    """

    name = "sliced depthwise"

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        fits = shape.is_depthwise and shape.window.taps <= _MOST_UNROLLED_TAPS
        return super().accepts(target, shape) and fits

    @property
    def planes(self) -> int:
        """Enough for a limit that no count reaches."""
        return (self.shape.window.taps + 1).bit_length()

    @property
    def words(self) -> int:
        return ceil_div(self.shape.filters, WORD)

    @property
    def slot_bytes(self) -> int:
        return 4 * self.words * self.planes

    def pack(self, op: ops.Conv) -> np.ndarray:
        return pack_bits(op.weights.reshape(op.filters, -1).T).T

    def stage(self, context: Context, tile: Tile) -> None:
        context.call(
            "depthwise", self._count, tile.corner, tile.weights.view(u32), tile.slots.view(u32)
        )

    def _count(self, context: Context, corner: Buffer, weights: Buffer, slot: Buffer) -> None:
        k, taps = context.k, self.shape.window.taps
        for word in k.range(self.words):
            inputs, own = corner.along(word, 1), weights.along(word, taps).words(taps)
            tally = Tally()
            for steps in self.geometry.walk_taps(k, unroll=taps):
                for step in steps:
                    tally.add(inputs[step.offset] ^ next(own))
            planes: list[Any] = [plane for (plane,) in tally.planes()]
            counts = slot.along(word, self.planes)
            for index, plane in enumerate([*planes, 0][: self.planes]):
                counts[index] = plane

    def read(self, slot: Buffer, channel: Any) -> Value:
        planes, lanes = slot.view(u32).at(channel // WORD * self.planes), slot.address.k.lanes
        digits = (
            Bits.load(planes.at(x), channel % WORD, lanes).masks() for x in range(self.planes)
        )
        return functools.reduce(operator.or_, (x.to(i32) << bit for bit, (x,) in enumerate(digits)))

    def pack_limits(self, limits: np.ndarray) -> np.ndarray:
        within = limits.clip(0, self.shape.window.taps + 1)
        digits = within[:, None] >> np.arange(self.planes)[:, None] & 1
        return pack_bits(digits.astype(bool)).swapaxes(1, 2).reshape(len(limits), -1)

    def compare(self, context: Context, slot: Buffer, limits: Buffer, signs: Buffer) -> None:
        for word in context.k.range(self.words):
            counts, ends = (
                [*x.view(u32).along(word, self.planes).words(self.planes)] for x in (slot, limits)
            )
            reaches = counts[0] | ~ends[0]
            for index in range(1, self.planes):
                count, end = counts[index], ends[index]
                reaches = count & ~end | reaches & (count | ~end)
            signs.view(u32)[word] = reaches
