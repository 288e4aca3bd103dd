"""A kernel's memory other than its tensors: constants, and room to work in."""

import numpy as np

from signbit.compiler.codegen import Buffer, Target, Type
from signbit.sizes import round_up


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
            place = memory[offset : offset + array.nbytes].view(array.dtype)
            place.reshape(array.shape)[...] = array
        return memory


class Scratch:
    """Working memory, of which one call of a kernel has `size` bytes to itself."""

    def __init__(self, start: Buffer) -> None:
        self._start, self.size = start, 0

    def reserve(self, element: Type, count: int) -> Buffer:
        buffer = self._start.at(self.size)
        self.size += round_up(count * element.bytes, 64)
        return buffer.view(element)
