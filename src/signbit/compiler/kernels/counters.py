"""Counting the set bits of many words, lane by lane, in the way that suits the target.

A counter is fed words inside a loop, and must `settle` before each turn of the loop ends.
"""

from typing import ClassVar

from signbit.compiler.codegen import Builder, Target, Value
from signbit.compiler.codegen.ir import i32, u8, u16, u32


class Counter:
    """For a chip that counts the bits of each word in one instruction."""

    unroll: ClassVar[int] = 2  # the most words between two calls of `settle`
    instructions: ClassVar[float] = 2  # to add one word

    @staticmethod
    def tile(target: Target) -> tuple[int, int]:
        """How many rows and vectors of counters fit in the registers."""
        return (6, 4) if target.lanes > 1 else (2, 2)

    def __init__(self, k: Builder) -> None:
        self.k = k
        self.count = k.variable(0, u32.vector(k.lanes))

    def add(self, word: Value) -> None:
        self.count += self.k.popcount(word)

    def settle(self) -> None:
        """Move what is held for this turn alone into what outlives it."""

    def total(self) -> Value:
        return self.count.view(i32)


class ByteCounter(Counter):
    """For a chip that counts within bytes. Twelve counts of 8 at most fit a byte."""

    unroll, instructions = 12, 2.3

    @staticmethod
    def tile(target: Target) -> tuple[int, int]:
        return (4, 2) if target.registers >= 32 else (2, 2)

    def __init__(self, k: Builder) -> None:
        super().__init__(k)
        self.bytes: Value | int = 0

    def add(self, word: Value) -> None:
        self.bytes = self.k.popcount(word.view(u8)) + self.bytes

    def settle(self) -> None:
        assert isinstance(self.bytes, Value)
        counts, self.bytes = self.bytes, 0
        for wider in (u16, u32):
            if "add_pairs" in self.k.target.special:
                counts = self.k.special("add_pairs", wider.vector(counts.type.lanes // 2), counts)
            else:
                pairs, half = counts.view(wider), wider.bits // 2
                counts = (pairs & (1 << half) - 1) + (pairs >> half)
        self.count += counts


class CarrySaveCounter(Counter):
    """For a chip with no popcount: add words as columns of bits, and count only the carries.

    `planes[i]` holds bit i of every column's sum. Five operations add two words to a plane and give
    a carry for the next, so only one word in eight is ever counted.
    """

    unroll, instructions = 8, 6
    depth = 3

    @staticmethod
    def tile(target: Target) -> tuple[int, int]:
        return 1, 2

    def __init__(self, k: Builder) -> None:
        super().__init__(k)
        self.planes = [k.variable(0, u32.vector(k.lanes)) for _ in range(self.depth)]
        self.waiting: dict[int, Value] = {}

    def add(self, word: Value, level: int = 0) -> None:
        if level == self.depth:
            super().add(word)
        elif level not in self.waiting:
            self.waiting[level] = word
        else:
            total, carry = add_three(self.planes[level].get(), self.waiting.pop(level), word)
            self.planes[level].set(total)
            self.add(carry, level + 1)

    def settle(self) -> None:
        for level in range(self.depth):
            if level in self.waiting:
                plane, word = self.planes[level].get(), self.waiting.pop(level)
                self.planes[level].set(plane ^ word)
                self.add(plane & word, level + 1)

    def total(self) -> Value:
        count = self.count.get()
        for plane in reversed(self.planes):
            count = count * 2 + self.k.popcount(plane)
        return count.view(i32)


class ScalarCounter(CarrySaveCounter):
    """The same for one lane, where a body long enough for a 3x3 window's row saves most."""

    unroll = 12

    @staticmethod
    def tile(target: Target) -> tuple[int, int]:
        return 1, 1


class Tally:
    """Adds words carry-save, column by column. Each word at level i is worth 2^i."""

    def __init__(self) -> None:
        self.levels: list[list[Value]] = []

    def add(self, word: Value, level: int = 0) -> None:
        self.levels += [[] for _ in range(level + 1 - len(self.levels))]
        held = self.levels[level]
        held.append(word)
        if len(held) == 3:
            total, carry = add_three(*held)
            held[:] = [total]
            self.add(carry, level + 1)

    def planes(self, most: int = 1) -> list[list[Value]]:
        """The words at each level, once none has more than `most`."""
        for level, held in enumerate(self.levels):
            if len(held) > most:
                a, b = held
                held[:] = [a ^ b]
                self.add(a & b, level + 1)
        return self.levels


def add_three(plane: Value, a: Value, b: Value) -> tuple[Value, Value]:
    """The sum and the carry in each column of three words."""
    differ = a ^ b
    return plane ^ differ, (a & b) | (plane & differ)


def counter_for(target: Target) -> type[Counter]:
    carry_save = CarrySaveCounter if target.lanes > 1 else ScalarCounter
    return {32: Counter, 8: ByteCounter, 0: carry_save}[target.popcount_bits]
