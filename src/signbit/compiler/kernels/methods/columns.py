"""Bytes times weights of any width, for microcontrollers.

The windows of a few positions are first copied into *columns*, where each lies in one piece. The
inner loop then runs straight down the columns and a few filters, with every sum in a register.

An *operand* is what one instruction multiplies: a few neighbouring elements of a column, or as many
weights of one filter, each in its *lane*. Weights are stored as codes, in the order of their use.
Each lane has a stream of bits of its own, so a weight takes just its width, and a shift and a mask
make an operand. A filter's total is then `step * sum(code * x) + low * sum(x)`.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Target, Type, Value
from signbit.compiler.codegen.ir import i32, u8, u16, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.methods.base import ConvShape
from signbit.compiler.kernels.methods.staged import StagedMethod, Tile
from signbit.graph import BIT, BYTE, INT8, Grid, ops
from signbit.sizes import ceil_div, round_up

_PAIR = 8  # the bytes in two words
_USUAL_WORK_BYTES = 4096
_UNROLLED_COPIES = 40
_UNROLLED_PRODUCTS = 64


class ColumnDot(StagedMethod):
    """In plain multiplies, for any chip."""

    name = "column dot"
    special: ClassVar[str | None] = None
    lane: ClassVar[Type] = u8
    lanes: ClassVar[int] = 1  # in an operand

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        return (
            super().accepts(target, shape)
            and cls.special in (None, *target.special)
            and shape.multiplies(BYTE, INT8)
            and shape.groups == 1
        )

    def tile(self) -> tuple[int, int]:
        columns_by_registers = {8: 1, 14: 2}
        return columns_by_registers.get(self.target.registers, 4), 4

    def _tall_tile(self) -> tuple[int, int]:
        """Weights that take work to unpack serve many columns, if those are not too long."""
        return min(6, max(2, _USUAL_WORK_BYTES // self.column_bytes)), 1

    @property
    def filters_at_once(self) -> int:
        return max(self.tile()[1], 4 // self.columns)

    @property
    def columns(self) -> int:
        return min(self.most_rows, self.group * self.shape.pool[1])

    @property
    def grid(self) -> Grid:
        assert self.shape.weights
        return self.shape.weights

    @property
    def depth(self) -> int:
        """The operands in a column."""
        return ceil_div(self.shape.fan_in, self.lanes)

    @property
    def operand_bytes(self) -> int:
        return self.lanes * self.lane.bytes

    @property
    def column_bytes(self) -> int:
        return round_up(self.depth * self.operand_bytes, 4)

    @property
    def work_bytes(self) -> int:
        return self.columns * self.column_bytes + self.operand_bytes // 4 * 4  # a copy may overrun

    @property
    def is_interleaved(self) -> bool:
        """Whether the columns take turns, by pairs of words, so that one address reaches all."""
        return self.operand_bytes == 4 and self.shape.source.channels % (2 * self.lanes) == 0

    def place(self, column: Any, operand: Any) -> Any:
        """Where an operand lies in the work area, in bytes."""
        start = column * (_PAIR if self.is_interleaved else self.column_bytes)
        return start + self._depth_of(operand * self.operand_bytes)

    def _depth_of(self, size: Any) -> Any:
        """How far on a column is, after so many bytes of it. Loops go by whole pairs."""
        if not self.is_interleaved:
            return size
        within = size % _PAIR if isinstance(size, int) else 0
        return (size - within) * self.columns + within

    def pack(self, op: ops.Conv) -> np.ndarray:
        codes = self._in_order(op.weights)
        digits = np.unpackbits(codes[..., None], axis=-1, count=self.grid.bits, bitorder="little")
        streams = digits.reshape(*codes.shape[:2], -1)
        streams = np.pad(streams, [(0, 0), (0, 0), (0, -streams.shape[2] % self.lane.bits)])
        octets = np.ascontiguousarray(np.packbits(streams, axis=-1, bitorder="little"))
        return octets.view(f"<u{self.lane.bytes}").swapaxes(1, 2)

    def _in_order(self, weights: np.ndarray) -> np.ndarray:
        """Weights as (blocks of filters, lanes, operands in the order of their use)."""
        rows = weights.transpose(0, 2, 3, 1).reshape(len(weights), -1)[:, self.element_order()]
        rows = np.pad(
            rows, [(0, -len(rows) % self.filters_at_once), (0, -rows.shape[1] % self.lanes)]
        )
        blocks = rows.reshape(-1, self.filters_at_once, self.depth, self.lanes)
        return blocks.transpose(0, 3, 2, 1).reshape(len(blocks), self.lanes, -1)

    def element_order(self) -> np.ndarray:
        """Which of a window's elements each place in a column holds."""
        return np.arange(self.shape.fan_in)

    def stage(self, context: Context, tile: Tile) -> None:
        for column in context.k.range(tile.count):
            source = tile.corner.at(column * self.stride)
            context.call("gather", self._gather, source, tile.work.at(self.place(column, 0)))
        multiply = functools.partial(self._multiply, tile.count)
        context.call("multiply", multiply, tile.work, tile.weights.view(u8), tile.slots.view(i32))

    # Making a column

    @property
    def copied(self) -> int:
        """The elements that one move copies."""
        return 4 if self.shape.source.channels % 4 == 0 else 1

    def copy(self, source: Buffer, destination: Buffer) -> None:
        if self.copied == 4:
            destination.view(u32)[0] = source.view(u32)[0]
        else:
            destination.view(self.lane)[0] = source[0].to(self.lane)

    def skip(self, column: Buffer, elements: Any) -> Buffer:
        """The part of a column after so many elements."""
        return column.at(self._depth_of(elements * self.lane.bytes))

    def _gather(self, context: Context, corner: Buffer, column: Buffer) -> None:
        k, ((rows, down), (runs, across), (length, _)) = context.k, self.geometry.loops
        moves = ceil_div(length, self.copied)
        is_short = rows * runs * moves <= _UNROLLED_COPIES // (2 if self.copied > 1 else 1)
        each: Callable[[int], Any] = range if is_short else k.range
        for row in each(rows):
            for run in each(runs):
                source = corner.at(row * down + run * across)
                start = self.skip(column, (row * runs + run) * length)
                for first, count in k.in_turns(moves, moves if moves <= 12 else 8):
                    here = source.at(first * self.copied)
                    there = self.skip(start, first * self.copied)
                    for element in range(0, count * self.copied, self.copied):
                        self.copy(here.at(element), self.skip(there, element))
        if spare := -self.shape.fan_in % self.lanes:
            zeros = k.constant(0, self.lane.vector(self.copied if self.copied > 4 else 1))
            for element in range(0, spare, zeros.type.lanes):
                self.skip(column, self.shape.fan_in + element).view(self.lane)[0] = zeros

    # Multiplying

    def loads(self, start: Buffer, count: int) -> Iterator[Value]:
        """Neighbouring operands, or words of the streams, each loaded when it is asked for."""
        if self.lanes > 1:
            return start.view(u32).words(count)
        return (start[index].to(u32) for index in range(count))

    def repeated(self, number: int) -> int:
        """An operand with this number in every lane."""
        return sum(number << shift for shift in range(0, 8 * self.operand_bytes, self.lane.bits))

    def product(self, total: Value, inputs: Value, weights: Value) -> Value:
        if not self.special:
            return total.k.hidden(total + inputs * weights)  # or LLVM regroups the sums, and spills
        return total.k.special(self.special, u32, inputs, weights, total)

    def operand(self, word: Callable[[int], Value], number: int) -> Value:
        """The weights' operand with this number, given each word of their streams."""
        bits = self.grid.bits
        index, skipped = divmod(number * bits, self.lane.bits)
        if bits == self.lane.bits:
            return word(index)
        held = min(bits, self.lane.bits - skipped)
        codes = word(index) >> skipped & self.repeated(2**held - 1)
        if held < bits:
            codes |= (word(index + 1) & self.repeated(2 ** (bits - held) - 1)) << held
        return codes

    def finished(self, sums: list[Value], inputs: Value | None) -> list[Value]:
        """The totals of a block of filters, from its sums and `low * sum(x)`."""
        return [x * self.grid.step + (0 if inputs is None else inputs) for x in sums]

    @property
    def needs_inputs(self) -> bool:
        """Whether `finished` needs the sum of each column."""
        return self.grid.low != 0

    def _multiply(
        self, count: int, context: Context, work: Buffer, weights: Buffer, slots: Buffer
    ) -> None:
        k, width, unroll = context.k, self.filters_at_once, self._unroll(count)
        turns, rest = divmod(self.depth, unroll)
        inputs = self._column_sums(k, work, count) if self.needs_inputs else None
        for block in k.range(ceil_div(self.shape.filters, width)):
            stream = weights.along(block, self._words(self.depth) * self.operand_bytes)
            sums = [[k.variable(0, u32) for _ in range(width)] for _ in range(count)]
            pitches = (
                (work, self.place(0, unroll)),
                (stream, self._words(unroll) * self.operand_bytes),
            )
            for turn in k.range(turns):
                self._add_products(sums, unroll, *(x.along(turn, pitch) for x, pitch in pitches))
            if rest:
                self._add_products(sums, rest, *(x.at(turns * pitch) for x, pitch in pitches))
            totals = slots.along(block, width)
            for column, row in enumerate(sums):
                finished = self.finished([*row], inputs[column] if inputs else None)
                for index, total in enumerate(finished, column * self.slot_bytes // 4):
                    totals[index] = total.view(i32)

    def _add_products(
        self, sums: list[list[Any]], steps: int, work: Buffer, stream: Buffer
    ) -> None:
        width, loads = len(sums[0]), self.loads(stream, self._words(steps))
        words: list[Value] = []

        def word(index: int) -> Value:
            words.extend(itertools.islice(loads, max(0, index + 1 - len(words))))
            return words[index]

        operand = functools.cache(lambda number: self.operand(word, number))
        for first in range(0, steps, self._together):
            together = min(self._together, steps - first)
            for column, row in enumerate(sums):
                inputs = self.loads(work.at(self.place(column, first)), together)
                for step, x in enumerate(inputs, first):
                    for index, total in enumerate(row):
                        total.set(self.product(total.get(), x, operand(step * width + index)))

    def _words(self, steps: int) -> int:
        """Those of each stream that a block of filters takes for so many steps."""
        return ceil_div(steps * self.filters_at_once * self.grid.bits, self.lane.bits)

    @property
    def _period(self) -> int:
        """The fewest steps that end a word of the streams, and any pair of operands."""
        bits = self.lane.bits
        return math.lcm(
            self._together, bits // math.gcd(bits, self.filters_at_once * self.grid.bits)
        )

    @property
    def _together(self) -> int:
        """The operands that a column loads at once. Arm loads two words by one instruction."""
        return 2 if self.operand_bytes == 4 else 1

    def _unroll(self, count: int) -> int:
        """The steps in a turn of the inner loop: of the longer ones, what leaves the least rest."""
        # A C compiler cannot be kept from regrouping the sums of a longer turn.
        products = _UNROLLED_PRODUCTS // (1 if self.special else 8 if self.target.is_source else 2)
        most = max(1, products // (count * self.filters_at_once * self._period))
        if self.depth <= 1.5 * most * self._period:
            return self.depth
        sizes = (periods * self._period for periods in range(most, most // 2, -1))
        return min(sizes, key=lambda size: self.depth % size)

    def _column_sums(self, k: Builder, work: Buffer, count: int) -> Buffer:
        """`low * sum(x)` for each column. They wait in memory, so as to take no registers."""
        found = k.on_stack(u32, self.columns)
        for column in k.range(count):
            total = k.variable(0, u32)
            for first, steps in k.in_turns(self.depth, 8):
                start = work.at(self.place(column, first))
                for step in range(0, steps, 2):
                    for x in self.loads(start.at(self.place(0, step)), min(2, steps - step)):
                        total.set(self.product(total.get(), x, k.typed(self.repeated(1), x.type)))
            found[column] = total * self.grid.low
        return found


class HalvesDot(ColumnDot):
    """Two products by one SMLAD, on columns of 16-bit numbers."""

    name = "dual dot"
    special = "halves_dot"
    lane, lanes = u16, 2

    def tile(self) -> tuple[int, int]:
        # A third position would fit beside two filters, but LLVM then spills registers.
        return (2, 2) if self.grid.bits == 8 else self._tall_tile()

    def element_order(self) -> np.ndarray:
        order = super().element_order()
        return order.reshape(-1, 2, 2).swapaxes(1, 2).ravel() if self.copied == 4 else order

    def copy(self, source: Buffer, destination: Buffer) -> None:
        """A word becomes two operands: of its even bytes, and of its odd ones."""
        if self.copied == 1:
            super().copy(source, destination)
            return
        word, pair = source.view(u32)[0], destination.view(u32)
        pair[0], pair[1] = word & self.repeated(255), word >> 8 & self.repeated(255)


class PackedHalvesDot(HalvesDot):
    """For 8-bit weights, of which every second one needs no unpacking.

    A half holds `256 * b + a`, for the weights a and b of two filters. Its products add up to 256
    times the second filter's total plus the first's, which is known. That must not overflow.
    """

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        is_wide = shape.weights and shape.weights.bits == 8 and shape.weights.low > INT8.low
        return super().accepts(target, shape) and bool(is_wide) and shape.total_bits <= 24

    needs_inputs = False

    def pack(self, op: ops.Conv) -> np.ndarray:
        levels = self._in_order(op.values()).astype(np.int16)
        return (levels[..., ::2] + 256 * levels[..., 1::2]).swapaxes(1, 2)

    def operand(self, word: Callable[[int], Value], number: int) -> Value:
        both = word(number // 2)
        return both if number % 2 else both.k.special("even_bytes", u32, both)

    def finished(self, sums: list[Value], inputs: Value | None) -> list[Value]:
        pairs = zip(sums[::2], sums[1::2], strict=True)
        return [total for a, both in pairs for total in (a, (both - a).view(i32) >> 8)]


class ByteDistance(ColumnDot):
    """Bytes times +1/-1, four by one USADA8.

    A weight becomes the byte 0 or 255, and its distance from x is then x or 255 - x.
    """

    name = "byte distance"
    special = "bytes_distance"
    lanes = 4
    needs_inputs = False

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        return super().accepts(target, shape) and shape.weights == BIT

    def tile(self) -> tuple[int, int]:
        return self._tall_tile()

    def operand(self, word: Callable[[int], Value], number: int) -> Value:
        return super().operand(word, number) * 255

    def finished(self, sums: list[Value], inputs: Value | None) -> list[Value]:
        return sums

    def scaling(self, op: ops.Conv) -> tuple[int, Any]:
        return -1, 255 * op.weights.sum((1, 2, 3), np.int64)


class VectorDot(ColumnDot):
    """Sixteen products by one of Helium's VMLADAVA."""

    name = "vector dot"
    special = "vector_dot"
    lanes = copied = 16

    def tile(self) -> tuple[int, int]:
        return 3, 2  # it adds onto the even registers only

    def copy(self, source: Buffer, destination: Buffer) -> None:
        destination[0] = source.load(0, self.lanes)  # the next run overwrites what is too much

    def loads(self, start: Buffer, count: int) -> Iterator[Value]:
        # As words, since a load of those reaches further from its base.
        return (start.view(u32).load(4 * index, 4).view(u8) for index in range(count))

    def repeated(self, number: int) -> int:
        return number
