"""What the two products of a binary layer's backward pass share.

In both, a sum table's lanes come from the gradient of the sums, and the rows that look into it are
the places of a filter: (tap, channel). The channels are cut into chunks whose totals fit the
second-level cache. Real tensors have their channels padded to a multiple of 16, with zeros in the
gradient's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from signbit.codegen import Buffer, Builder, Value
from signbit.codegen.ir import f32
from signbit.graph import Window
from signbit.kernels.context import ceil_div, round_up
from signbit.kernels.layout import Layout
from signbit.kernels.planes import transposed
from signbit.kernels.training.vectors import COLUMNS

_MOST_ROWS = 2304


@dataclass(frozen=True)
class Layer:
    """An ungrouped convolution. `source` is the layout of its input's signs."""

    source: Layout
    window: Window
    filters: int
    pads_with_zero: bool

    @cached_property
    def plane(self) -> tuple[int, int]:
        height, width = self.source.plane
        return self.window.count(0, height), self.window.count(1, width)

    @property
    def blocks(self) -> int:
        """Of 16 channels."""
        return ceil_div(self.source.channels, COLUMNS)

    @property
    def channel_pitch(self) -> int:
        return self.blocks * COLUMNS

    @property
    def filter_pitch(self) -> int:
        return round_up(self.filters, COLUMNS)

    @cached_property
    def chunk_blocks(self) -> int:
        chunks = 1
        while chunks < self.blocks and self.channel_pitch * self.window.taps > chunks * _MOST_ROWS:
            chunks *= 2
        return ceil_div(self.blocks, chunks)

    @property
    def chunks(self) -> int:
        return ceil_div(self.blocks, self.chunk_blocks)

    @property
    def rows(self) -> int:
        """How many rows look into each table."""
        return self.window.taps * self.chunk_blocks * COLUMNS

    @property
    def tap_pitch(self) -> int:
        """The floats in one tap's totals."""
        return self.chunk_blocks * COLUMNS * COLUMNS

    def chunk(self, k: Builder, number: Any) -> tuple[Any, Any]:
        """A chunk's first block, and how many it has."""
        first, most = number * self.chunk_blocks, self.chunk_blocks
        return first, most if self.blocks % most == 0 else k.min(self.blocks - first, most)

    def reaches(self, axis: int, output: Any, tap: Any) -> Any:
        """Where an output's tap lies along an axis of the input, counting the border."""
        return output * self.window.stride[axis] + tap * self.window.dilation[axis]

    def is_inside(self, k: Builder, axis: int, place: Any) -> Value:
        return k.typed(place - self.window.before[axis], k.index) < self.source.plane[axis]


def drained(k: Builder, totals: Buffer, blocks: Any) -> Iterator[tuple[Any, Any, Value]]:
    """Loop over totals, leaving zeros: a lane, a channel, and the totals from that channel on."""
    for channel in k.range(0, blocks * COLUMNS, k.lanes):
        for first in k.range(0, COLUMNS, k.lanes):
            rows = [totals.at((channel + row) * COLUMNS + first) for row in range(k.lanes)]
            vectors = transposed(k, [row.load(0, k.lanes) for row in rows])
            for row in rows:
                row[0] = k.constant(0, f32.vector(k.lanes))
            for lane, vector in enumerate(vectors):
                yield first + lane, channel, vector
