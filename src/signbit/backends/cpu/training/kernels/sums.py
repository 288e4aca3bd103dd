"""The forward product and the max-pool. Lines are samples, and columns are filters."""

import itertools
from typing import Any

import numpy as np

from signbit.backends.cpu.training.kernels import dots
from signbit.backends.cpu.training.kernels.layer import OUTSIDE, Layer
from signbit.backends.cpu.training.kernels.operand import Operand
from signbit.backends.cpu.training.kernels.vectors import COLUMNS
from signbit.backends.cpu.training.launcher import GROUP, Job
from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.codegen.ir import f32, i16, i32, u8, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.planes import transposed
from signbit.sizes import ceil_div, round_up


class Sums:
    """The pooled sums, as 16-bit integers where they fit, and which tap won each pool's window.

    A *row* is one pooled position of one sample.
    """

    def __init__(self, job: Job, layer: Layer, x: Operand, weights: Operand) -> None:
        self.k, self.layer = job.k, layer
        grids = x.form.grid, weights.form.grid
        fan_in = layer.window.taps * layer.channels
        is_short = grids[0] and grids[1] and (grids[0] * grids[1]).summed(fan_in).bound < 2**15
        size = layer.pooled * layer.filter_pitch
        arena = job.saved if layer.norm else job.work
        self._values = arena.reserve(i16 if is_short else f32, size, job.samples)
        self._winners = job.saved.reserve(u8, size * (layer.pool_taps > 1), job.samples)

    def load(self, row: Any, filter: Any) -> Value:
        return self._values.load(row * self.layer.filter_pitch + filter, COLUMNS).to(f32)

    def prefetch(self, row: Any, filter: Any) -> None:
        start = row * self.layer.filter_pitch + filter
        self.k.prefetch(self._values.at(start))
        if self.layer.pool_taps > 1:
            self.k.prefetch(self._winners.at(start))

    def won(self, row: Any, filter: Any, pool_tap: Value) -> Value:
        winners = self._winners.load(row * self.layer.filter_pitch + filter, COLUMNS)
        return winners.equals(pool_tap.to(u8))

    def store_largest(self, row: Any, filter: Any, candidates: list[Value]) -> None:
        """As in torch, the first of equal values wins, and so does NaN."""
        k, start = self.k, row * self.layer.filter_pitch + filter
        best, winner = candidates[0], k.constant(0, u8.vector(COLUMNS))
        for tap, x in enumerate(candidates[1:], start=1):
            wins = (x > best) | x.differs(x)
            best, winner = k.select(wins, x, best), k.select(wins, tap, winner)
        self._values[start] = best if self._values.element == f32 else best.to(i32).to(i16)
        if len(candidates) > 1:
            self._winners[start] = winner


class ForwardProduct:
    """Rounds both operands, turns the weights into columns, and multiplies."""

    def __init__(self, job: Job, layer: Layer, x: Operand, weights: Operand) -> None:
        self.job, self.k, self.layer, self.x, self.weights = job, job.k, layer, x, weights
        self.dot = dots.forward_dot(job.k.target, x.form, weights.form)
        self.width = dots.strip_width(job.k.target, layer.filter_pitch)
        self.steps = ceil_div(layer.channels, self.dot.terms)  # for each tap
        is_bits = isinstance(self.dot, dots.Signs)
        self.worths = [operand.form.worths if is_bits else [1] for operand in (x, weights)]
        self.x_pitch, self.tap_pitch = (len(worths) * self.steps for worths in self.worths)
        self.column_words = round_up(layer.window.taps * self.tap_pitch, job.k.lanes)

    def write(self, sums: Sums) -> None:
        job, k, layer = self.job, self.k, self.layer
        is_raw = layer.input_rounding is None and not (layer.dropout or layer.padding_value)
        lines = self.x.tensor.view(u32) if is_raw else self._words(self.x)
        columns = self._columns(self._words(self.weights))
        passes = len(self.worths[0]) * len(self.worths[1])
        steps = layer.outputs * layer.window.taps * self.steps * passes
        cycles = (steps * self.dot.cycles + layer.outputs) * layer.filter_pitch / COLUMNS
        for context in job.phase(cycles, job.samples):
            totals = context.reserve(f32, layer.pool_taps * GROUP * self.width)
            places = context.constant(layer.places())
            for task in context.share(job.groups * layer.pooled):
                first, pooled = task // layer.pooled * GROUP, task % layer.pooled
                count = k.min(job.samples - first, GROUP)
                for filter in k.range(0, layer.filter_pitch, self.width):
                    strip = columns.at(filter * self.column_words)
                    for tap in k.range(layer.pool_taps):
                        seen = places.at(layer.output_at(pooled, tap) * layer.window.taps)
                        for line in k.range(0, count, dots.tile_lines(self.dot, self.width)):
                            result = totals.at((tap * GROUP + line) * self.width)
                            self._multiply(context, lines, first + line, seen, strip, result)
                    for line in k.range(count):
                        for start in range(0, self.width, COLUMNS):
                            of_line = totals.at(line * self.width + start)
                            candidates = [
                                of_line.load(tap * GROUP * self.width, COLUMNS)
                                for tap in range(layer.pool_taps)
                            ]
                            row = (first + line) * layer.pooled + pooled
                            sums.store_largest(row, filter + start, candidates)

    def _words(self, operand: Operand) -> Buffer:
        """Round an operand into words, in the order [row][place][plane][step]."""
        job, form, dot = self.job, operand.form, self.dot
        copy, pitch = None, self.steps * dot.terms
        if not isinstance(dot, dots.Signs):
            copy = job.work.reserve(dot.element, form.places * pitch, operand.rows)
        for context in job.phase(form.places * (form.channels / 4 + 2), operand.rows):
            operand.pack(context, copy, pitch)
        return operand.planes if copy is None else copy.view(u32)

    def _columns(self, words: Buffer) -> Buffer:
        """The weights' words in the order [strip][tap][plane][step][filter]."""
        job, k, layer, width = self.job, self.k, self.layer, self.width
        columns = job.work.reserve(u32, layer.filter_pitch * self.column_words)
        for context in job.phase(self.column_words / 4, layer.filter_pitch):
            for block in context.share(layer.filter_pitch // k.lanes):
                first = block * k.lanes
                filters = [k.min(first + lane, layer.filters - 1) for lane in range(k.lanes)]
                rows = [words.at(n * layer.window.taps * self.tap_pitch) for n in filters]
                strip = columns.at(first // width * width * self.column_words + first % width)
                for start in k.range(0, self.column_words, k.lanes):
                    vectors = transposed(k, [row.load(start, k.lanes) for row in rows])
                    for step, vector in enumerate(vectors):
                        strip[(start + step) * width] = vector
        return columns

    def _multiply(
        self, context: Context, x: Buffer, first: Any, seen: Buffer, strip: Buffer, result: Buffer
    ) -> None:
        """One tile's sums at one output. Each plane of the input meets each of the weights."""
        k, layer, dot, width = self.k, self.layer, self.dot, self.width
        samples = [
            x.at(k.min(first + line, self.job.samples - 1) * self.x.form.places * self.x_pitch)
            for line in range(dots.tile_lines(dot, width))
        ]
        worths = [a * b for a, b in itertools.product(*self.worths)]
        for number in k.range(len(worths)):
            x_plane, weight_plane = number // len(self.worths[1]), number % len(self.worths[1])
            tile, terms = dots.Tile(k, dot, width), k.variable(0, i32)
            for tap in k.range(layer.window.taps):
                with k.when(seen[tap].differs(OUTSIDE)):
                    start = seen[tap].to(k.index) * self.x_pitch + x_plane * self.steps
                    columns = strip.at((tap * self.tap_pitch + weight_plane * self.steps) * width)
                    self._walk(tile, [sample.at(start) for sample in samples], columns)
                    terms += layer.channels
            worth: Any = worths[0]
            if len(worths) > 1:
                worth = context.constant(np.array(worths, np.float32))[number]
            for line, start, vector in tile.results():
                at = result.at(line * width + start)
                if isinstance(dot, dots.Signs):
                    vector = k.multiply_add(vector, -2 * worth, terms.to(f32) * worth)
                if len(worths) > 1:
                    vector += k.select(number > 0, at.load(0, k.lanes), 0)
                at[0] = vector

    def _walk(self, tile: dots.Tile, lines: list[Buffer], columns: Buffer) -> None:
        for first, count in self.k.in_turns(self.steps, self.dot.unroll):
            steps = [first + step for step in range(count)]
            tile.add([([line.at(n) for line in lines], columns.at(n * self.width)) for n in steps])
