"""Bits times bits with no popcount, for one-lane chips: 32 filters are counted at once.

A *row* of weights is a word with one input's weight in each of 32 filters. For one position:

1. List the inputs that are +1, or those that are -1 if they are fewer. That is half at most.
2. For each word of filters, add up the listed rows carry-save. `planes[i]` holds bit i of all 32
   sums, so no bits are counted across a word.
3. Transpose the planes into 16-bit counts, two to a word, which fill the slot.

If a filter has W weights of +1, c of them in listed rows, and the input has `ones` of +1, then
the mismatches are `ones - (2c - W)` for a list of +1 inputs and `ones + (2c - W)` for the other.
The planes start at `bias - W`, with the bias a power of two above the fan-in, and rows enter at
plane 1. So they end at `bias + 2c - W`, which is positive and fits one plane more than the fan-in.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Target, Value, Variable
from signbit.compiler.codegen.ir import u8, u16, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.counters import add_three
from signbit.compiler.kernels.methods.base import BinaryMethod, ConvShape
from signbit.compiler.kernels.methods.staged import StagedMethod, Tile
from signbit.compiler.kernels.strips import WORD, pack_bits
from signbit.graph import ops
from signbit.sizes import ceil_div, round_up

_DEPTH = 4  # planes that the inner loop keeps in registers
_ROWS = 2**_DEPTH  # that it adds in a turn, to give one carry
_HALF = WORD // 2
_BOTH_HALVES = 1 + 2**_HALF
_MOST_LISTED_WORDS = 2816  # which also keeps the planes within a half word
_USUAL_SHARE = 0.45  # of the inputs that are listed


class BitSlices(StagedMethod, BinaryMethod):
    name = "bit slices"
    total = u16

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        # Rows pad the filters to whole words, where others pad the channels. That takes flash.
        by_filter = round_up(shape.filters, WORD) / shape.filters
        by_channel = round_up(shape.source.channels, 8) / shape.source.channels
        return (
            super().accepts(target, shape)
            and shape.groups == 1
            and by_filter <= max(by_channel, 1.125)
            and sum(_list_sizes(shape.fan_in)) <= _MOST_LISTED_WORDS
        )

    @property
    def work_bytes(self) -> int:
        return 4 * sum(_list_sizes(self.shape.fan_in))

    @property
    def slot_bytes(self) -> int:
        return 2 * round_up(self.shape.filters, WORD)

    @property
    def planes(self) -> int:
        return max(self.shape.fan_in.bit_length(), _DEPTH) + 1

    @property
    def bias(self) -> int:
        return 2 ** (self.planes - 1)

    def pack(self, op: ops.Conv) -> np.ndarray:
        """For each word of filters: its rows, a row of zeros, and the planes to start from."""
        weights = op.weights.view(np.bool_)
        by_input = weights.transpose(0, 2, 3, 1).reshape(len(weights), -1)
        starts = self.bias - by_input.sum(axis=1, keepdims=True)
        planes = (starts >> np.arange(self.planes) & 1).astype(bool)
        columns = np.hstack([by_input, np.zeros_like(starts, bool), planes])
        columns = np.pad(columns, [(0, -len(weights) % WORD), (0, 0)])
        # Even filters take a word's low half, so that neighbours end up in one word of counts.
        halves = columns.reshape(-1, _HALF, 2, columns.shape[1]).transpose(0, 3, 2, 1)
        return pack_bits(halves.reshape(-1, WORD))

    def stage(self, context: Context, tile: Tile) -> None:
        context.call("list", self._list, tile.corner, tile.work.view(u32))
        context.call(
            "add", self._add, tile.work.view(u32), tile.weights.view(u32), tile.slots.view(u32)
        )

    def _add(self, context: Context, listed: Buffer, weights: Buffer, slot: Buffer) -> None:
        k, (most_listed, _) = context.k, _list_sizes(self.shape.fan_in)
        carries, usual = listed.at(most_listed), self.shape.fan_in * _USUAL_SHARE / _ROWS + 0.5
        ones = carries[0]
        lists_ones = ones * 2 < self.shape.fan_in
        turns = ceil_div(k.select(lists_ones, ones, self.shape.fan_in - ones), _ROWS).to(k.index)
        # Flipping every plane gives bias - 1 - (2c - W).
        flips = k.select(lists_ones, (2 * self.bias - 1) * _BOTH_HALVES, 0, u32)
        rest = (ones + lists_ones.to(u32) - self.bias) * _BOTH_HALVES
        for word in k.range(ceil_div(self.geometry.filters, WORD)):
            rows = weights.at(word * (self.shape.fan_in + 1 + self.planes))
            starts = rows.at(self.shape.fan_in + 1)
            low = [k.variable(starts[plane]) for plane in range(1, 1 + _DEPTH)]
            for turn in k.range(turns, usual=usual):
                inputs = listed.at(turn * _ROWS)
                carries[turn] = _add_rows(low, rows, inputs, _ROWS)
            high = [k.variable(starts[plane]) for plane in range(1 + _DEPTH, self.planes)]
            for turn in k.range(turns, usual=usual):
                carry = carries[turn]
                for plane in high:
                    old = plane.get()
                    plane.set(old ^ carry)
                    carry &= old
            counts = slot.at(word * _HALF)
            planes: list[Any] = [starts[0], *low, *high, *[0] * (_HALF - self.planes)]
            for index, value in enumerate(planes):
                counts[index] = value
            _transpose(k, counts, lambda pair: (pair ^ flips) + rest)

    def _count_ones(self, k: Builder, corner: Buffer) -> Value:
        ones = k.variable(0, u32)
        for (step,) in self.geometry.walk(k, unroll=1):
            ones += k.popcount(corner[step.offset])
        return ones.get()

    def _list(self, context: Context, corner: Buffer, listed: Buffer) -> None:
        """List the inputs of the rarer sign. After the list goes how many inputs are +1."""
        k, ones = context.k, self._count_ones(context.k, corner)
        listed[_list_sizes(self.shape.fan_in)[0]] = ones
        invert = k.select(ones * 2 < self.shape.fan_in, 0, -1, u32)
        channels, length = self.geometry.source.channels, k.variable(0, k.index)
        for (tap,) in self.geometry.walk_taps(k, unroll=1):
            octets = corner.at(tap.offset).view(u8)
            for start, count in _octets(k, channels):
                bits = octets[start].to(u32) ^ invert
                first = k.typed(tap.number * channels + start * 8, k.index).to(u32)
                for bit in range(count):
                    # Every input is written, and the next overwrites one that does not count.
                    listed[length] = first + bit
                    length += (bits >> bit & 1).to(k.index)
        for index in k.range(length, ceil_div(length, _ROWS) * _ROWS, usual=_ROWS / 2):
            listed[index] = self.shape.fan_in  # the row of zeros


def _list_sizes(fan_in: int) -> tuple[int, int]:
    """The most words of listed inputs, and of carries."""
    turns = ceil_div(fan_in // 2 + 1, _ROWS)
    return turns * _ROWS, turns


def _octets(k: Builder, channels: int) -> Iterator[tuple[Any, int]]:
    """Loop over a position's bytes, with how many channels each holds."""
    for start in k.range(channels // 8):
        yield start, 8
    if channels % 8:
        yield channels // 8, channels % 8


def _add_rows(planes: list[Variable], rows: Buffer, inputs: Buffer, count: int) -> Value:
    """Add `count` listed rows to the planes, and return the carry, which is worth `count`."""
    if count == 1:
        return rows[inputs[0].to(rows.address.k.index)]
    half = count // 2
    first, second = (_add_rows(planes, rows, inputs.at(start), half) for start in (0, half))
    plane = planes[half.bit_length() - 1]
    total, carry = add_three(plane.get(), first, second)
    plane.set(total)
    return carry


def _transpose(k: Builder, words: Buffer, finish: Callable[[Value], Value]) -> None:
    """Turn 16 planes into words whose halves are the numbers in columns i and 16 + i, in place.

    Four rounds swap the corners of ever larger squares of bits. Doing two rounds on four words at
    a time, in a loop, takes a third of the code that holding all sixteen would.
    """
    for apart, groups in ((1, (0, _HALF, 4)), (4, (4,))):
        for first in k.range(*groups):
            group = words.at(first)
            four = [group[index * apart] for index in range(4)]
            for low, high in ((0, 1), (2, 3), (0, 2), (1, 3)):
                shift = (high - low) * apart
                differ = ((four[low] >> shift) ^ four[high]) & (2**WORD - 1) // (2**shift + 1)
                four[low] ^= differ << shift
                four[high] ^= differ
            for index, word in enumerate(four):
                group[index * apart] = word if apart == 1 else finish(word)
