"""What the two products of a binary layer's backward pass share.

In both, a sum table's entries come from the gradient of the sums, and the rows that look into it
are the places of a filter: (tap, channel). The channels are cut into chunks whose totals stay in
cache. Real tensors have their channels padded to a multiple of 16, with zeros in the
gradient's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from signbit.backends.cpu.training.kernels.vectors import COLUMNS
from signbit.compiler.codegen import Buffer, Builder, Value
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Layout
from signbit.graph import Window
from signbit.sizes import ceil_div, round_up


@dataclass(frozen=True)
class GradientShape:
    """An ungrouped convolution. `source` is the layout of its input's signs."""

    source: Layout
    window: Window
    filters: int
    pads_with_zero: bool
    most_rows: int

    @cached_property
    def plane(self) -> tuple[int, int]:
        return self.window.output_plane(self.source.plane)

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
        chunks, rows = 1, self.channel_pitch * self.window.taps
        while chunks < self.blocks and rows > chunks * self.most_rows:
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

    def shares(self, context: Context, samples: Value) -> Iterator[tuple[Any, ...]]:
        """Loop over a call's part of the input: first and last sample, first block, and blocks."""
        # A sample's outputs add into the same places, so one thread has them all.
        # Threads that share out a position's channels write close together, so that comes last.
        k, parts = context.k, context.parts
        ranges = k.select(samples >= 8 * parts, parts, ceil_div(parts, self.chunks))
        for task in context.share(ranges * self.chunks):
            start, stop = (samples * (task // self.chunks + end) // ranges for end in (0, 1))
            yield start, stop, *self.chunk(k, task % self.chunks)

    def counted_taps(self, k: Builder, output: Any) -> Iterator[tuple[Any, Any]]:
        """Loop over an output's taps that see no zero: the number of each, and its place."""
        height, width = self.window.size
        for row in k.range(height):
            for column in k.range(width):
                y = self.reaches(0, output // self.plane[1], row)
                x = self.reaches(1, output % self.plane[1], column)
                is_inside = self.is_inside(k, 0, y) & self.is_inside(k, 1, x)
                with k.when(is_inside | (not self.pads_with_zero)):
                    yield row * width + column, y * (self.source.row_pitch // self.source.pitch) + x


def term_of(
    layer: GradientShape, gradient: Buffer, term: Any, samples: Value, copies: int
) -> Value:
    """A sample's gradient for 16 filters, shared among its copies. Past the last, it is zero."""
    k = samples.k
    sample = term if copies == 1 else k.select(term < samples, term, term - samples)
    start = k.min(sample, samples - 1) * layer.plane[0] * layer.plane[1] * layer.filter_pitch
    vector = k.select(term < samples * copies, gradient.load(start, COLUMNS), 0)
    return vector if copies == 1 else vector * (1 / copies)
