"""Bits times bits for microcontrollers, with one filter in each byte of a word or a vector.

A *step* takes eight inputs, repeated in every byte, and eight weights of each filter. The bits that
differ are added carry-save, and what remains is counted within the bytes. So no count is ever
summed across a word, and eight channels or four filters waste nothing.

Unless a window is long, steps go in threes, and both sides are stored as `a ^ b ^ c`, `a ^ b` and
`a ^ c`. Since XOR is linear, three of them give the mismatches in that same form: the first is
their sum bit, and the carry is that, flipped wherever the three are not all alike.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Target, Type, Value
from signbit.compiler.codegen.ir import u8, u16, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.counters import Tally
from signbit.compiler.kernels.methods.base import BinaryMethod, ConvShape
from signbit.compiler.kernels.methods.staged import StagedMethod, Tile
from signbit.graph import ops
from signbit.sizes import ceil_div, round_up

_BYTES = 0x01010101
_MOST_STEPS = 31  # whose count fits a byte
_USUAL_STEPS = 15  # whose count fills four planes
_MOST_WORK_BYTES = 4096
_FREE_STEPS = 64  # of one block, whose weights are too few to count
_MOST_UNROLLED_STEPS = 54


class ByteCounts(StagedMethod, BinaryMethod):
    name = "byte counts"

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        width, depth = 4 * target.integer_lanes, _octets(shape) * shape.window.taps
        # Filters that only fill up a block take flash.
        spare = -shape.filters % width
        wastes_little = 8 * spare <= shape.filters or spare * depth <= _FREE_STEPS * width
        fits = wastes_little and width * depth <= _MOST_WORK_BYTES
        return super().accepts(target, shape) and shape.groups == 1 and fits

    @property
    def depth(self) -> int:
        """The steps in a window."""
        return _octets(self.shape) * self.shape.window.taps

    @property
    def width(self) -> int:
        """The filters in a block."""
        return 4 * self.target.integer_lanes

    @property
    def blocks(self) -> int:
        return ceil_div(self.shape.filters, self.width)

    @property
    def threes(self) -> int:
        """The steps that go in threes."""
        return self.depth // 3 * 3 if self.depth <= _MOST_UNROLLED_STEPS else 0

    @property
    def total(self) -> Type:
        return u8 if self.depth <= _MOST_STEPS else u16

    @property
    def work_bytes(self) -> int:
        return self.depth * self.width

    @property
    def slot_bytes(self) -> int:
        return round_up(self.shape.filters, self.width) * self.total.bytes

    def pack(self, op: ops.Conv) -> np.ndarray:
        octets = np.packbits(op.weights.transpose(0, 2, 3, 1), axis=-1, bitorder="little")
        steps = np.pad(octets.reshape(op.filters, -1), [(0, -op.filters % self.width), (0, 0)])
        threes = [steps[:, index : self.threes : 3] for index in range(3)]
        for own, stored in zip(threes, _as_three(*(x.copy() for x in threes)), strict=True):
            own[:] = stored
        blocks = steps.reshape(self.blocks, self.width, self.depth)
        if self.total == u16:  # the even bytes are widened first
            blocks = blocks[:, np.arange(self.width).reshape(2, -1).T.ravel()]
        return blocks.swapaxes(1, 2)

    def stage(self, context: Context, tile: Tile) -> None:
        context.call("gather", self._gather, tile.corner.view(u8), tile.work.view(u32))
        context.call(
            "count", self._count, tile.work.view(u32), tile.weights.view(u32), tile.slots.view(u32)
        )

    def _gather(self, context: Context, corner: Buffer, steps: Buffer) -> None:
        k, lanes, octets = context.k, self.target.integer_lanes, _octets(self.shape)
        if self.depth > _MOST_UNROLLED_STEPS:
            for (tap,) in self.geometry.walk_taps(k, unroll=1):
                for first, count in k.in_turns(octets, 8):
                    source = corner.at(4 * tap.offset + first)
                    own = steps.at((tap.number * octets + first) * lanes)
                    for index in range(count):
                        own[index * lanes] = (source[index].to(u32) * _BYTES).broadcast(lanes)
            return
        (taps,) = self.geometry.walk_taps(k, unroll=self.shape.window.taps)
        offsets = [4 * tap.offset + octet for tap in taps for octet in range(octets)]
        for first in range(0, self.depth, 3):
            inputs = [corner[offset].to(u32) for offset in offsets[first : first + 3]]
            for index, x in enumerate(_as_three(*inputs) if first < self.threes else inputs, first):
                steps[index * lanes] = (x * _BYTES).broadcast(lanes)

    def _count(self, context: Context, inputs: Buffer, weights: Buffer, slot: Buffer) -> None:
        k, lanes = context.k, self.target.integer_lanes
        for block in k.range(self.blocks):
            counts = self._counts(k, inputs, weights.along(block, self.depth * lanes))
            if self.total == u8:
                (slot.along(block, lanes)[0],) = counts
                continue
            even, odd = (k.variable(0, u32.vector(lanes)) for _ in range(2))
            for count in counts:
                even += count & 0x00FF00FF
                odd += count >> 8 & 0x00FF00FF
            halves = slot.along(block, 2 * lanes)
            halves[0], halves[lanes] = even, odd

    def _counts(self, k: Builder, inputs: Buffer, weights: Buffer) -> Iterator[Value]:
        """Loop over a window, with the mismatches of as many steps as a byte can count."""
        lanes = self.target.integer_lanes
        even = (n for n in (18, _USUAL_STEPS, 12) if self.depth % n == 0)
        unroll = self.depth if self.total == u8 else next(even, _USUAL_STEPS)
        for first, count in k.in_turns(self.depth, unroll):
            own = (_loads(x.along(first, lanes), count, lanes) for x in (inputs, weights))
            tally, threes = Tally(), count // 3 * 3 if self.threes else 0
            words = (a ^ b for a, b in zip(*own, strict=True))
            for _ in range(0, threes, 3):
                total, unlike = next(words), next(words) | next(words)
                tally.add(total ^ unlike, level=1)
                tally.add(total)
            for word in words:
                tally.add(word)
            yield _count_in_bytes(tally.planes(most=2))

    def compare(self, context: Context, slot: Buffer, limits: Buffer, signs: Buffer) -> None:
        if self.total != u8 or self.target.integer_lanes > 1:
            super().compare(context, slot, limits, signs)
            return
        for octet in context.k.range(ceil_div(self.shape.filters, 8)):
            totals, ends = (x.view(u32).along(octet, 2).words(2) for x in (slot, limits))
            # A limit is reached where the mean of the total and 255 - limit is above 127.
            means = (
                (a | ~b) - (~(a ^ b) >> 1 & 127 * _BYTES) for a, b in zip(totals, ends, strict=True)
            )
            low, high = (mean & 128 * _BYTES for mean in means)
            # The multiply moves the eight bits side by side, and no two of its terms meet.
            signs[octet] = ((low >> 4 | high) * 0x00204081 >> 24).to(u8)


def _count_in_bytes(levels: list[list[Value]]) -> Value:
    """What the set bits in each byte are worth together."""
    groups: list[tuple[Any, int, int]] = []  # counts in nibbles, their level, and their most
    for level, words in enumerate(levels):
        for word in words:
            pairs = word - (word >> 1 & 0x55 * _BYTES)
            nibbles = (pairs & 0x33 * _BYTES) + (pairs >> 2 & 0x33 * _BYTES)
            held, base, most = groups[-1] if groups else (0, 0, 16)
            if most + (4 << level - base) < 16:
                groups[-1] = held + (nibbles << level - base), base, most + (4 << level - base)
            else:
                groups.append((nibbles, level, 4))
    total: Any = 0
    for nibbles, level, most in groups:
        if most < 8:
            octets = nibbles + (nibbles >> 4) & 15 * _BYTES
        else:
            octets = (nibbles & 15 * _BYTES) + (nibbles >> 4 & 15 * _BYTES)
        total = (octets << level) + total
    return total


def _loads(start: Buffer, count: int, lanes: int) -> Iterator[Value]:
    if lanes == 1:
        return start.words(count)
    return (start.load(index * lanes, lanes) for index in range(count))


def _as_three(a: Any, b: Any, c: Any) -> tuple[Any, Any, Any]:
    return a ^ b ^ c, a ^ b, a ^ c


def _octets(shape: ConvShape) -> int:
    """The bytes that hold one position's channels."""
    return ceil_div(shape.source.channels, 8)
