"""What a kernel is given besides its tensors: its share of the work, and a place for constants."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from signbit.codegen import Buffer, Builder, Target, Type

USUAL_SAMPLES = 32  # tiles chosen for so many suit any larger batch


def ceil_div(a: Any, b: Any) -> Any:
    return (a + (b - 1)) // b


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def alignment(target: Target) -> int:
    """Where arrays start: on a cache line for vector code, and on a word otherwise."""
    return 64 if target.lanes > 1 else 4


def aligned_bytes(size: int) -> np.ndarray:
    """Uninitialised memory that starts on a cache line."""
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size]


class Constants:
    """Packed weights and tables, laid end to end. Code depends on their sizes and never on more."""

    def __init__(self, target: Target) -> None:
        self._alignment = alignment(target)
        self._arrays: dict[int, np.ndarray] = {}
        self.size = 0

    def add(self, array: np.ndarray) -> int:
        """Append an array and return its offset in bytes."""
        offset = self.size
        self._arrays[offset] = array
        self.size = round_up(offset + array.nbytes, self._alignment)
        return offset

    def joined(self) -> np.ndarray:
        memory = aligned_bytes(self.size)
        memory.fill(0)
        for offset, array in self._arrays.items():
            memory[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)[...] = (
                array
            )
        return memory


class Scratch:
    """Working memory, of which each of a kernel's calls has `size` bytes to itself."""

    def __init__(self, start: Buffer, part: Any, parts: Any) -> None:
        self._start, self._part, self._parts = start, part, parts
        self.size = 0

    def reserve(self, element: Type, count: int) -> Buffer:
        size = round_up(count * element.bytes, 64)
        buffer = self._start.at(self._parts * self.size + self._part * size)
        self.size += size
        return buffer.view(element)


@dataclass(frozen=True)
class Context:
    """A kernel handles `samples` samples, of which this call does share `part` of `parts`."""

    k: Builder
    constants: Constants
    constants_start: Buffer
    samples: Any = 1
    part: Any = 0
    parts: Any = 1
    usual_samples: int = 1  # what to choose tiles for
    spare: Any = None  # a `Buffer` of words for this call alone, if its method asks for one
    scratch: Scratch | None = None

    def reserve(self, element: Type, count: int) -> Buffer:
        """An array too large for the stack, with no initial value."""
        assert self.scratch
        return self.scratch.reserve(element, count)

    def constant(self, array: np.ndarray) -> Buffer:
        return self.constants_start.at(self.constants.add(array)).view(Type.of(array.dtype))

    def per_channel(self, vector: np.ndarray, strip: int) -> Buffer:
        """Constants whose last axis can be read in whole strips of channels."""
        padding = [(0, 0)] * (vector.ndim - 1) + [(0, -vector.shape[-1] % strip)]
        return self.constant(np.pad(vector, padding))

    def share(self, count: Any) -> Iterator[Any]:
        """Loop over this call's share of `range(count)`."""
        return self.k.range(count * self.part // self.parts, count * (self.part + 1) // self.parts)

    def first_share(self) -> Iterator[None]:
        """Run a loop's body in one of the calls only."""
        yield from self.k.range(self.part, 1)
