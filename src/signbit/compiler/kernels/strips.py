"""A strip: a run of neighbouring channels at one position, held in registers.

Kernels produce, transform and store strips. A strip's width is a power of two, and it starts at a
multiple of its width.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Type, Value
from signbit.compiler.codegen.ir import f32, i32, u32
from signbit.graph import BIT, Grid

WORD = 32


@dataclass(frozen=True)
class Numbers:
    """Vectors of int32 or float32."""

    vectors: list[Value]

    @property
    def width(self) -> int:
        return sum(vector.type.lanes for vector in self.vectors)

    @staticmethod
    def load(buffer: Buffer, start: Any, width: int) -> "Numbers":
        lanes, strip = buffer.address.k.lanes, buffer.at(start)
        wide = f32 if buffer.element == f32 else i32
        return Numbers([strip.load(offset, lanes).to(wide) for offset in range(0, width, lanes)])

    def numbers(self, element: Type | None = None) -> list[Value]:
        return [vector.to(element or vector.type.scalar) for vector in self.vectors]

    def bits(self) -> "Bits":
        return Bits.where([vector >= 0 for vector in self.vectors])


@dataclass(frozen=True)
class Bits:
    """Words in which bit i is set where channel i is +1. Bits past `width` mean nothing."""

    words: list[Value]
    width: int

    @staticmethod
    def load(buffer: Buffer, start: Any, width: int) -> "Bits":
        """`width` bits from bit `start` of an array of words."""
        strip = buffer.at(start // WORD)
        if width >= WORD:
            return Bits([strip[word] for word in range(width // WORD)], width)
        shift = start % WORD
        return Bits([strip[0] >> (shift.to(u32) if isinstance(shift, Value) else shift)], width)

    @staticmethod
    def where(masks: list[Value]) -> "Bits":
        k, lanes = masks[0].k, masks[0].type.lanes
        words: list[Any] = []
        for index, mask in enumerate(masks):
            if index * lanes % WORD == 0:
                words.append(0)
            words[-1] |= k.mask_to_bits(mask) << (index * lanes % WORD)
        return Bits(words, lanes * len(masks))

    def masks(self) -> list[Value]:
        k = self.words[0].k
        return [
            k.bits_to_mask(self.words[start // WORD] >> (start % WORD), k.lanes)
            for start in range(0, self.width, k.lanes)
        ]

    def numbers(self, element: Type | None = None) -> list[Value]:
        return [mask.k.select(mask, 1, -1, element or i32) for mask in self.masks()]

    def bits(self) -> "Bits":
        return self


Strip = Numbers | Bits


def joined(strips: list[Strip], width: int, as_bits: bool) -> Strip:
    """Neighbouring strips as one, of less than a word. What they leave of `width` means nothing."""
    if not as_bits:
        vectors = [vector for strip in strips for vector in strip.numbers()]
        return Numbers(vectors + vectors[:1] * (width // vectors[0].type.lanes - len(vectors)))
    word: Any = 0
    for index, bits in enumerate(strip.bits() for strip in strips):
        word |= (bits.words[0] & 2**bits.width - 1) << index * bits.width
    return Bits([word], width)


class RunningMaximum:
    """The largest of the strips that a loop meets, channel by channel."""

    def __init__(self, k: Builder, width: int, grid: Grid | None) -> None:
        element = None if grid == BIT else i32 if grid else f32
        self._k, self._element = k, element
        self.strip: Strip
        if element is None:
            self._held = [k.variable(0, u32) for _ in range(0, width, WORD)]
            self.strip = Bits([*self._held], width)
        else:
            lowest, type = -np.inf if element == f32 else -(2**31), element.vector(k.lanes)
            self._held = [k.variable(lowest, type) for _ in range(0, width, k.lanes)]
            self.strip = Numbers([*self._held])

    def include(self, strip: Strip) -> None:
        if self._element is None:
            for held, word in zip(self._held, strip.bits().words, strict=True):
                held.set(held | word)
        else:
            for held, vector in zip(self._held, strip.numbers(self._element), strict=True):
                held.set(self._k.max(held, vector))


def reduce_lanes(combine: Callable[[Value, Value], Value], vector: Value) -> Value:
    """A vector's lanes combined into one scalar."""
    while (half := vector.type.lanes // 2) > 0:
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def pack_bits(bits: np.ndarray) -> np.ndarray:
    """The last axis of a bool array as words, lowest bit first, with zeros to fill the last."""
    packed = np.packbits(bits, axis=-1, bitorder="little")
    padding = [(0, 0)] * (bits.ndim - 1) + [(0, -packed.shape[-1] % 4)]
    return np.ascontiguousarray(np.pad(packed, padding)).view("<u4")
