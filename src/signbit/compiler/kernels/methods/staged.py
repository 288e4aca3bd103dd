"""What the microcontrollers' methods share: they *stage* whole positions in scratch memory.

Such a method computes every filter's total at a few neighbouring positions, each into a *slot*. Its
inner loop then has the few registers to itself, and is a subroutine that like layers share.
`kernels/staging.py` reads the slots back.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Target, Type, Value
from signbit.compiler.codegen.ir import i32, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.methods.base import ConvShape, Method
from signbit.compiler.kernels.strips import WORD, Bits
from signbit.sizes import ceil_div, round_up

STRIP = 4  # the filters that a tail takes at a time
_OCTET = 8


@dataclass(frozen=True)
class Tile:
    """The window at `corner` and those that follow it in its row, `count` in all."""

    corner: Buffer
    count: int
    weights: Buffer
    work: Buffer
    slots: Buffer


class StagedMethod(Method):
    """Scratch memory holds its `work_bytes`, and then the slots."""

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        return target.is_microcontroller and super().accepts(target, shape)

    @abstractmethod
    def stage(self, context: Context, tile: Tile) -> None:
        """Fill a slot for each of the tile's positions."""

    @property
    def total(self) -> Type:
        """What a slot holds for each filter."""
        return i32

    @property
    def work_bytes(self) -> int:
        return 0

    @property
    def slot_bytes(self) -> int:
        return round_up(self.shape.filters, STRIP) * self.total.bytes

    def tile(self) -> tuple[int, int]:
        return 1, STRIP

    def block_width(self, most_vectors: int) -> int:
        return STRIP

    @property
    def group(self) -> int:
        """The results in a row that are staged together: the number that needs fewest tiles."""
        breadth = self.shape.pool[1]
        results = self.geometry.plane[1] // breadth
        return ceil_div(results, ceil_div(results, max(1, self.most_rows // breadth)))

    @property
    def scratch_words(self) -> int:
        return ceil_div(self.signs_at + round_up(self.shape.filters, WORD) // _OCTET, 4)

    @property
    def signs_at(self) -> int:
        """Where the slots end, and there is room for a bit a filter."""
        return self.work_bytes + self.group * self.shape.pooled * self.slot_bytes

    @property
    def stride(self) -> int:
        """The input elements from one window's corner to the next."""
        return self.shape.window.stride[1] * self.geometry.source.pitch

    def trial(self, context: Context, memory: Buffer) -> int:
        k, count = context.k, min(self.most_rows, self.group * self.shape.pool[1])
        corner = memory.view(self.storage().element)
        self.stage(context, Tile(corner, count, memory, memory, memory))
        for _ in k.range(count):
            if self.shape.gives_signs:
                self.compare(context, memory, memory, memory)
            else:
                for _ in k.range(self.geometry.blocks):
                    for channel in range(0, STRIP, self.target.integer_lanes):
                        self.read(memory, channel)
        return count

    def read(self, slot: Buffer, channel: Any) -> Value:
        """A vector of totals."""
        return slot.view(self.total).load(channel, slot.address.k.lanes).to(i32)

    def pack_limits(self, limits: np.ndarray) -> np.ndarray:
        """A row of limits for each kind of edge, as `compare` reads them."""
        dtype = np.dtype(f"{self.total.kind[0]}{self.total.bytes}")
        padded = np.pad(limits, [(0, 0), (0, -limits.shape[1] % self._compared)])
        return padded.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    def compare(self, context: Context, slot: Buffer, limits: Buffer, signs: Buffer) -> None:
        """Set a bit in `signs` for each filter whose total reaches its limit."""
        k, count = context.k, self._compared
        lanes = min(count, 4 * self.target.integer_lanes // self.total.bytes)
        lanes = lanes if self.target.integer_lanes > 1 else 1
        for first in k.range(0, self.shape.filters, count):
            totals, ends = (x.view(self.total).along(first, 1) for x in (slot, limits))
            pairs = ([x.load(at, lanes) for x in (totals, ends)] for at in range(0, count, lanes))
            (word,) = Bits.where([total >= end for total, end in pairs]).words
            unit = u32.with_bits(count)
            signs.view(unit)[first // count] = word.to(unit)

    @property
    def _compared(self) -> int:
        """The filters that one turn compares."""
        return _OCTET if self.target.integer_lanes == 1 else 2 * _OCTET
