"""Tensors whose memory is used again by the next step.

The system takes back a large block when it is freed, and zeroes it page by page when it is next
touched. For a weight gradient that takes longer than computing it.
"""

import functools
import math
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from signbit.compiler.kernels.memory import aligned_bytes

_LEAST_BYTES = 2**18
_MOST_IDLE_TURNS = 1024  # a block that so many requests have passed over is given back
# Kernels walk several tensors side by side. If all began alike, they would share cache sets.
_STAGGER, _CACHE_PERIOD = 331 * 64, 2**16
_CPU = torch.device("cpu")
_TYPES: dict[type, torch.dtype] = {np.float32: torch.float32, np.uint8: torch.uint8}


class _Recycler:
    def __init__(self) -> None:
        self._idle: dict[int, tuple[int, np.ndarray]] = {}
        self._turn = 0

    def lend(self, size: int) -> np.ndarray:
        """`size` bytes, which come back when nothing refers to them any more."""
        self._turn += 1
        block = None
        # The latest is likeliest to be in cache.
        # Blocks return from finalizers, at any moment, so this relies on atomic dict calls alone.
        for key, (since, idle) in reversed(self._idle.copy().items()):
            if block is None and size <= len(idle) <= 1.25 * size:
                block = self._idle.pop(key, (0, None))[1]
            elif self._turn - since > _MOST_IDLE_TURNS:
                self._idle.pop(key, None)
        if block is None:
            skipped = self._turn * _STAGGER % _CACHE_PERIOD
            block = aligned_bytes(skipped + size)[skipped:]
        # Views of an array made from a memoryview keep that array alive, and not just the block.
        loan = np.frombuffer(block.data, np.uint8, size)
        weakref.finalize(loan, self._take_back, block).atexit = False
        return loan

    def _take_back(self, block: np.ndarray) -> None:
        self._idle[id(block)] = self._turn, block


_recycler = _Recycler()


def empty(
    shape: tuple[int, ...], dtype: type = np.float32, strides: Sequence[int] | None = None
) -> Tensor:
    """An uninitialised tensor of floats or bytes. It is no view, so it can change in place."""
    kind = _TYPES[dtype]
    if (size := math.prod(shape) * kind.itemsize) >= _LEAST_BYTES:
        steps = strides and [stride * kind.itemsize for stride in strides]
        return torch.from_numpy(np.ndarray(shape, dtype, _recycler.lend(size), strides=steps))
    if strides is None:
        return torch.empty(shape, dtype=kind, device=_CPU)
    return torch.empty_strided(shape, strides, dtype=kind, device=_CPU)


def empty_images(shape: tuple[int, ...]) -> Tensor:
    """An (N, C, ...) tensor with its channels last in memory."""
    return empty(shape, strides=image_strides(shape))


@functools.lru_cache(maxsize=1024)
def image_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    of_plane = [math.prod(shape[axis + 1 :]) * shape[1] for axis in range(2, len(shape))]
    return math.prod(shape[1:]), 1, *of_plane
