"""Bits times bits by byte shuffle, for WebAssembly and for x86 chips with no vector popcount.

Each byte of a weight vector holds four weights of one filter. Four input bits from each of two
positions pick a 16-byte table, and one shuffle looks every filter up in it. An entry holds the
mismatches of the first position in its low nibble and those of the second in its high nibble.

Three entries add without a nibble passing 15. That sum goes into two byte accumulators, once as it
is and once shifted right by four in 16-bit lanes. Both wrap, but while no count passes 255 the four
counts of each 16-bit lane can be recovered from them, so they are emptied every seven words.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Target, Value, Variable
from signbit.compiler.codegen.ir import i32, u8, u16
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.methods.base import BinaryMethod, ConvShape
from signbit.compiler.kernels.strips import WORD, pack_bits
from signbit.graph import ops
from signbit.sizes import round_up

_NIBBLES = 8  # in a word
_WORDS_BETWEEN_WIDENINGS = 255 // WORD
_LOW_NIBBLES = 0x0F0F0F0F


class Shuffle(BinaryMethod):
    name = "shuffle"

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        fits_counters = shape.groups == 1 and shape.fan_in < 2**16
        return super().accepts(target, shape) and "lookup" in target.special and fits_counters

    def instructions(self) -> float:
        # A word is eight lookups and sixteen adds, for four vectors of filters at two positions.
        return 3.6 * round_up(self.shape.positions, 2) / self.shape.positions

    def tile(self) -> tuple[int, int]:
        return 4, 8

    def block_width(self, most_vectors: int) -> int:
        return max(4 * self.target.lanes, super().block_width(most_vectors))

    def tile_rows(self, positions: int) -> int:
        return round_up(super().tile_rows(positions), 2)

    def pack(self, op: ops.Conv) -> np.ndarray:
        words = self.geometry.in_blocks(pack_bits(self.geometry.spread(op.weights)))
        # A vector's even bytes hold its first half of the filters, and its odd bytes the second.
        halves = (*words.shape[:2], -1, 2, 2 * self.target.lanes, 4)
        octets = np.ascontiguousarray(words).view(np.uint8).reshape(halves)
        octets = octets.transpose(0, 1, 5, 2, 4, 3)
        return np.stack([octets & 15, octets >> 4], axis=2)

    def totals(
        self, context: Context, corners: list[Buffer], weights: Buffer, block: Any
    ) -> list[list[Value]]:
        k, geometry, size = context.k, self.geometry, 4 * context.k.lanes
        tables = context.constant(_tables())
        weights = weights.at(block * geometry.steps * _NIBBLES * geometry.width)
        pairs = list(zip(corners[::2], [*corners[1::2], corners[-1]], strict=False))
        tile = [[_PairCounter(k) for _ in range(0, geometry.width, size)] for _ in pairs]
        offsets = context.constant(geometry.offsets())
        for first in k.range(0, geometry.steps, _WORDS_BETWEEN_WIDENINGS):
            for step in k.range(first, k.min(first + _WORDS_BETWEEN_WIDENINGS, geometry.steps)):
                offset = offsets[step].to(k.index)
                choices = [_choices(one[offset], other[offset]) for one, other in pairs]
                self._add_word(tile, choices, weights.at(step * _NIBBLES * geometry.width), tables)
            for counter in itertools.chain(*tile):
                counter.widen()
        return [
            [vector for counter in counters for vector in counter.totals(row)]
            for counters in tile
            for row in (0, 1)
        ][: len(corners)]

    def _add_word(
        self,
        tile: list[list["_PairCounter"]],
        choices: list[list[Variable]],
        nibbles: Buffer,
        tables: Buffer,
    ) -> None:
        k, width = tables.address.k, self.geometry.width
        size = 4 * k.lanes
        for group in self._groups(k):
            for half, byte in group:
                start = nibbles.at((4 * half + byte) * width)
                indices = [start.load(at, size) for at in range(0, width, size)]
                for both, counters in zip(choices, tile, strict=True):
                    table = tables.load((both[half] << 4 & 0xFF0).to(k.index), 16)
                    table = table.shuffle([*range(16)] * (size // 16))
                    both[half].set(both[half] >> 8)
                    for counter, index in zip(counters, indices, strict=True):
                        counter.entries += k.special("lookup", table.type, table, index)
            for counter in itertools.chain(*tile):
                counter.settle()

    def _groups(self, k: Builder) -> Iterator[list[tuple[int, Any]]]:
        """A word's nibbles whose entries are added together, each as a half of one of its bytes."""
        if self.target.is_webassembly:
            # V8 does all of a block's loads first, so a long block would spill them.
            return ([(0, byte), (1, byte)] for byte in k.range(4))
        nibbles = [(half, byte) for half in (0, 1) for byte in range(4)]
        return (nibbles[first : first + 3] for first in range(0, _NIBBLES, 3))


class _PairCounter:
    """The counts of one vector of filters at two positions."""

    def __init__(self, k: Builder) -> None:
        self.lanes = k.lanes
        self.plain, self.shifted = (k.variable(0, u8.vector(4 * k.lanes)) for _ in range(2))
        self.wide = [k.variable(0, u16.vector(2 * k.lanes)) for _ in range(4)]
        self.entries: Any = 0

    def settle(self) -> None:
        self.plain += self.entries
        self.shifted += (self.entries.view(u16) >> 4).view(u8)
        self.entries = 0

    def widen(self) -> None:
        plain, shifted = self.plain.view(u16), self.shifted.view(u16)
        count = shifted >> 8
        self.wide[3] += count
        for nibble, mixed in ((2, plain >> 8), (1, shifted), (0, plain)):
            count = (mixed - (count << 4)) & 255
            self.wide[nibble] += count
        self.plain.set(0)
        self.shifted.set(0)

    def totals(self, row: int) -> list[Value]:
        halves = [range(self.lanes), range(self.lanes, 2 * self.lanes)]
        return [counts.shuffle(half).to(i32) for counts in self.wide[row::2] for half in halves]


def _choices(first: Value, second: Value) -> list[Variable]:
    """Table numbers, one a byte, for two words' low nibbles and for their high nibbles."""
    swapped = ((first >> 4) ^ second) & _LOW_NIBBLES
    return [first.k.variable(word) for word in (first ^ (swapped << 4), second ^ swapped)]


def _tables() -> np.ndarray:
    nibbles = np.arange(16, dtype=np.uint8)
    mismatches = np.bitwise_count(nibbles[:, None] ^ nibbles)
    return mismatches[:, None] * np.uint8(16) + mismatches[None]
