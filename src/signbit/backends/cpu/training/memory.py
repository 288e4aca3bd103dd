"""Tensors whose memory is used again by the next step.

The system takes back a large block when it is freed, and zeroes it page by page when it is next
touched. For a weight gradient that takes longer than computing it.
"""

import math
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from signbit.compiler.kernels.memory import aligned_bytes

_LEAST_BYTES = 2**16
_MOST_IDLE_TURNS = 1024  # a block that so many requests have passed over is given back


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
        block = aligned_bytes(size) if block is None else block
        # Views of an array made from a memoryview keep that array alive, and not just the block.
        loan = np.frombuffer(block.data, np.uint8, size)
        weakref.finalize(loan, self._take_back, block).atexit = False
        return loan

    def _take_back(self, block: np.ndarray) -> None:
        self._idle[id(block)] = self._turn, block


_recycler = _Recycler()


def empty(
    shape: Sequence[int], dtype: type = np.float32, axes: Sequence[int] | None = None
) -> Tensor:
    """An uninitialised tensor, its `axes` permuted. It is no view, so it can change in place."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = _recycler.lend(size) if size >= _LEAST_BYTES else aligned_bytes(size)
    array: np.ndarray = block.view(dtype).reshape(shape)
    return torch.from_numpy(array if axes is None else array.transpose(axes))


def empty_images(shape: Sequence[int], dtype: type = np.float32) -> Tensor:
    """An (N, C, H, W) tensor with its channels last in memory."""
    samples, channels, height, width = shape
    return empty((samples, height, width, channels), dtype, (0, 3, 1, 2))
