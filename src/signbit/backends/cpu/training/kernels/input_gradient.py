"""The gradient of a layer's input. Lines are samples, columns are channels, and terms are filters.

The kernel sweeps over a group's outputs, and each tap adds to the totals of the position that it
saw. Only positions that a later output will see again have totals, in a ring that stays in cache.
Threads share out the input's positions, and each visits every output that sees one of its own.
"""

from typing import Any

import numpy as np

from signbit.backends.cpu.training.kernels import dots, vectors
from signbit.backends.cpu.training.kernels.layer import Layer
from signbit.backends.cpu.training.kernels.norm import SumsGradient
from signbit.backends.cpu.training.kernels.operand import Operand
from signbit.backends.cpu.training.kernels.sheets import Columns, Sheets, most_sheets
from signbit.backends.cpu.training.kernels.statistics import Statistics
from signbit.backends.cpu.training.kernels.vectors import COLUMNS, columns
from signbit.backends.cpu.training.launcher import GROUP, Job
from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.codegen.ir import f32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import fill_zeros
from signbit.sizes import ceil_div


class InputGradient:
    def __init__(
        self, job: Job, layer: Layer, x: Operand, weights: Operand, gradient: SumsGradient
    ) -> None:
        self.job, self.k, self.layer, self.x, self.gradient = job, job.k, layer, x, gradient
        self.learned_terms = 2 if layer.shifts else 0  # the scale's gradient and the shift's
        self.dot = dots.backward_dot(job.k.target, weights.form)
        self.columns = Columns(job, self.dot, weights, layer.filter_pitch // GROUP, by_place=True)
        # The sheets at one time are those of a few outputs, or some of those of one.
        self.blocks, most = layer.filter_pitch // COLUMNS, most_sheets(self.dot)
        self.span = min(max(1, most // self.blocks), layer.outputs)
        self.chunk = ceil_div(self.blocks, ceil_div(self.blocks, most))
        self.finished, reached = _progress(layer)
        ends = np.minimum(np.arange(layer.outputs) + self.span, layer.outputs)
        self.slots = max(1, int((reached[ends] - self.finished[:-1]).max()))
        everywhere = np.arange(layer.positions + 1)
        # The outputs that see the positions from `low` up to `high` are `firsts[low]:stops[high]`.
        self.firsts = np.searchsorted(reached[1:], everywhere, "right").astype(np.uint32)
        self.stops = np.searchsorted(self.finished, everywhere).astype(np.uint32)

    def write(self, for_x: Buffer, for_scale: Buffer, for_shift: Buffer) -> None:
        job, k, layer = self.job, self.k, self.layer
        steps = layer.window.taps * layer.channel_pitch / COLUMNS * self.dot.steps
        phase = job.phase(layer.outputs * self.blocks * (steps + 10), job.samples)
        self.learned = Statistics(job, phase, layer.channels, self.learned_terms)
        self.result = for_x
        for context in phase:
            self.learned.clear(context)
            self.sheets = Sheets(context, self.dot, by_filter=False)
            self.ring = context.reserve(f32, self.slots * GROUP * layer.channel_pitch)
            fill_zeros(self.ring, self.slots * GROUP * layer.channel_pitch)
            each, parts = layer.positions, context.parts
            start, stop = (job.groups * each * (context.part + end) // parts for end in (0, 1))
            for group in k.range(start // each, ceil_div(stop, each)):
                low = k.max(start, group * each) - group * each
                self._sweep(context, group, low, k.min(stop - group * each, each))
        if not layer.shifts:
            return
        for _ in job.phase():
            for channel, lanes in columns(k, layer.channels):
                of_scale, of_shift = self.learned.totals(channel)
                vectors.store(for_shift, channel, of_shift.to(f32), lanes)
                if layer.input_rounding and layer.input_rounding.rule == "nearest":
                    vectors.store(for_scale, channel, of_scale.to(f32), lanes)

    def _sweep(self, context: Context, group: Any, low: Value, high: Value) -> None:
        """The gradient of a group's positions from `low` up to `high`."""
        k, span = self.k, self.span
        stop = context.constant(self.stops)[high].to(k.index)
        first = k.min(context.constant(self.firsts)[low].to(k.index), stop)
        finished, done = context.constant(self.finished), k.variable(low)
        for output in k.range(first, stop + span, span):
            ready = k.max(done, k.min(finished[k.min(output, stop)].to(k.index), high))
            for position in k.range(done, ready):
                self._finish(context, group, position)
            done.set(ready)
            with k.when(output < stop):
                for block in k.range(0, self.blocks, self.chunk):
                    self._add(context, group, output, k.min(stop - output, span), block, low, high)

    def _add(
        self, context: Context, group: Any, first: Any, count: Any, block: Any, low: Any, high: Any
    ) -> None:
        """Add what `count` outputs give, through the filters of one chunk."""
        k, layer, taps = self.k, self.layer, self.layer.window.taps
        blocks: Any = self.chunk
        if self.blocks % self.chunk:
            blocks = k.min(self.blocks - block, self.chunk)
        sheets = (
            (output * blocks + n, self._sheet(group, first + output, block + n))
            for output in k.range(count)
            for n in k.range(blocks)
        )
        self.sheets.fill(count * blocks, sheets)
        places = context.constant(layer.places())
        for output in k.range(count):
            for tap in k.range(taps):
                place = places[(first + output) * taps + tap].to(k.index)
                # A place below `low` wraps round, and so fails this too.
                with k.when(place - low < high - low):
                    self._multiply(self._totals(place), tap, output * blocks, block, blocks)

    def _sheet(self, group: Any, output: Any, block: Any) -> list[Value]:
        return self.gradient.sheet(group, output, block * COLUMNS, ahead=self.span + 1)

    def _multiply(self, totals: Buffer, tap: Any, sheet: Any, block: Any, blocks: Any) -> None:
        k, width, pitch = self.k, self.columns.width, self.layer.channel_pitch
        height = dots.tile_lines(self.dot, width)
        for strip in k.range(0, pitch, width):
            for first in k.range(0, GROUP, height):
                tile, lines = dots.Tile(k, self.dot, width), [first + n for n in range(height)]
                for number in k.range(blocks):
                    steps = []
                    for half in range(2):
                        words = self.columns.at(strip, 2 * (block + number) + half, tap)
                        entries = [2 * line + half for line in lines]
                        steps += self.sheets.steps(sheet + number, entries, words, width)
                    tile.add(steps)
                tile.add_into(totals.at(first * pitch + strip), pitch, self.sheets.units(lines))

    def _totals(self, position: Value) -> Buffer:
        return self.ring.at(position % self.slots * GROUP * self.layer.channel_pitch)

    def _finish(self, context: Context, group: Any, position: Value) -> None:
        """Pass a position's totals back through the rounding, and free its slot."""
        k, layer, totals = self.k, self.layer, self._totals(position)
        count = k.min(self.job.samples - group * GROUP, GROUP)
        for channel, lanes in columns(k, layer.channels):
            learned = [k.variable(0, f32.vector(COLUMNS)) for _ in range(self.learned_terms)]
            for line in k.range(count):
                sample = group * GROUP + line
                where = sample, position, channel, lanes
                total = totals.load(line * layer.channel_pitch + channel, COLUMNS)
                self.x.prefetch(self.result, sample, position + self.span + 1, channel)
                for_x, *terms = self.x.pass_gradient(total, *where)
                if layer.shortcut == "input":
                    for_x += self.gradient.of_norm(sample * layer.positions + position, channel)
                self.x.store_like(self.result, for_x, *where)
                for held, term in zip(learned, terms, strict=False):
                    held += term
            self.learned.include(context, channel, [*learned])
        fill_zeros(totals, GROUP * layer.channel_pitch)


def _progress(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """After each number of outputs: how many first positions are complete, and how many begun."""
    places = layer.places().astype(np.int64)
    is_inside = places < layer.positions
    lowest = np.append(np.where(is_inside, places, layer.positions).min(1), layer.positions)
    highest = np.insert(np.where(is_inside, places + 1, 0).max(1), 0, 0)
    finished = np.minimum.accumulate(lowest[::-1])[::-1]
    return finished.astype(np.uint32), np.maximum.accumulate(highest)
