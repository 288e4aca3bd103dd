"""The shape of a convolution as its kernel sees it: blocks of filters, and runs of input.

A kernel computes a *tile*: a few output positions by one *block* of neighbouring filters. For each
position it walks the window in *runs* of contiguous input, a *step* at a time. Weights are stored
block by block in the order of that walk, so they are read straight through.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from signbit.compiler.codegen import Builder
from signbit.compiler.kernels.layout import Layout
from signbit.graph import Window
from signbit.sizes import ceil_div


@dataclass(frozen=True)
class Cursor:
    """Where one step's input lies from the window's corner, and its number within the walk."""

    offset: Any
    number: Any


@dataclass(frozen=True)
class Geometry:
    source: Layout
    window: Window
    filters: int
    groups: int
    width: int  # filters in a block
    step: int = 1  # input elements that one step consumes

    @property
    def blocks(self) -> int:
        return ceil_div(self.filters, self.width)

    @property
    def plane(self) -> tuple[int, int]:
        return self.window.output_plane(self.source.plane)

    @functools.cached_property
    def _reach(self) -> tuple[np.ndarray, int]:
        """The first input element that each block reads at a position, and how many all read."""
        per_element = self.source.storage.channels_per_element
        inputs, outputs = self.source.channels // self.groups, self.filters // self.groups
        firsts = np.arange(self.blocks) * self.width
        lasts = np.minimum(firsts + self.width, self.filters) - 1
        starts = firsts // outputs * inputs // per_element
        span = int((ceil_div((lasts // outputs + 1) * inputs, per_element) - starts).max())
        return np.minimum(starts, self.source.pitch - span), span

    @property
    def starts(self) -> np.ndarray:
        return self._reach[0].astype(np.uint32)

    @property
    def loops(self) -> list[tuple[int, int]]:
        """The walk's three loops, outermost first, each as (turns, input elements a turn)."""
        (rows, columns), dilation, span = self.window.size, self.window.dilation, self._reach[1]
        if dilation[1] == 1 and span == self.source.pitch:
            columns, span = 1, span * columns
        return [
            (rows, dilation[0] * self.source.row_pitch),
            (columns, dilation[1] * self.source.pitch),
            (ceil_div(span, self.step), self.step),
        ]

    @property
    def runs(self) -> int:
        return self.loops[0][0] * self.loops[1][0]

    @property
    def steps(self) -> int:
        return math.prod(turns for turns, _ in self.loops)

    def offsets(self) -> np.ndarray:
        """Where each step's input lies from the window's corner."""
        strides = [np.arange(turns, dtype=np.uint32) * pitch for turns, pitch in self.loops]
        return functools.reduce(np.add.outer, strides).ravel()

    def spread(self, weights: np.ndarray) -> np.ndarray:
        """Weights shaped (filters, channels, height, width) as (filters, runs, channels in a run).

        Channels that a filter's block reads, but that lie outside the filter's group, get zero.
        """
        starts, span = self._reach
        per_element = self.source.storage.channels_per_element
        filters, inputs = weights.shape[:2]
        by_position = weights.transpose(0, 2, 3, 1)
        if self.groups == 1 and inputs == span * per_element:
            return by_position.reshape(filters, self.runs, -1)
        spread = np.zeros((filters, *self.window.size, span * per_element), weights.dtype)
        if self.groups == 1:
            spread[..., :inputs] = by_position
        else:
            each = np.arange(filters)
            groups, blocks = each // (filters // self.groups), each // self.width
            firsts = groups * inputs - starts[blocks] * per_element
            channels = firsts[:, None, None, None] + np.arange(inputs)
            np.put_along_axis(spread, channels, by_position, axis=-1)
        return spread.reshape(filters, self.runs, -1)

    def in_blocks(self, elements: np.ndarray) -> np.ndarray:
        """(filters, runs, elements in a run) as (blocks, steps, filters, elements in a step)."""
        padding = [(0, -self.filters % self.width), (0, 0), (0, -elements.shape[2] % self.step)]
        padded = np.pad(elements, padding) if any(after for _, after in padding) else elements
        return padded.reshape(self.blocks, self.width, self.steps, self.step).transpose(0, 2, 1, 3)

    def walk(self, k: Builder, unroll: int) -> Iterator[list[Cursor]]:
        """Generate the loops over a window, and give each loop body's steps: `unroll` at most."""
        return _walk(k, self.loops, unroll, Cursor(0, 0))

    def walk_taps(self, k: Builder, unroll: int) -> Iterator[list[Cursor]]:
        """The same, with one step for each place in the window."""
        pitches = (self.source.row_pitch, self.source.pitch)
        steps = [a * b for a, b in zip(self.window.dilation, pitches, strict=True)]
        return _walk(k, list(zip(self.window.size, steps, strict=True)), unroll, Cursor(0, 0))


def _walk(
    k: Builder, loops: list[tuple[int, int]], unroll: int, start: Cursor
) -> Iterator[list[Cursor]]:
    (turns, pitch), inner = loops[0], loops[1:]
    inner_steps = math.prod(count for count, _ in inner)

    def advanced(turn: Any) -> Cursor:
        return Cursor(start.offset + turn * pitch, start.number + turn * inner_steps)

    def unrolled(first: Cursor, count: int) -> list[Cursor]:
        strides = [range(0, n * stride, stride) for n, stride in [(count, pitch), *inner]]
        offsets = map(sum, itertools.product(*strides))
        return [Cursor(first.offset + offset, first.number + n) for n, offset in enumerate(offsets)]

    if inner_steps > unroll:
        for turn in k.range(turns):
            yield from _walk(k, inner, unroll, advanced(turn))
        return
    # A body that divides the loop evenly saves a second copy for the rest.
    most = unroll // inner_steps
    together = next((n for n in range(most, most // 2, -1) if turns % n == 0), most)
    for turn, count in k.in_turns(turns, together):
        yield unrolled(advanced(turn), count)
