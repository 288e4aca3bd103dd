"""The gradient of a layer's weights. Lines are filters, columns channels, and terms samples.

Threads share out the filters. Where all the totals fit in cache, they share out the outputs
instead, so that each reads only its own part of the sums' gradient.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from signbit.backends.cpu.training.kernels import dots
from signbit.backends.cpu.training.kernels.layer import OUTSIDE, Layer
from signbit.backends.cpu.training.kernels.norm import SumsGradient
from signbit.backends.cpu.training.kernels.operand import Operand
from signbit.backends.cpu.training.kernels.sheets import Columns, Sheets, most_sheets
from signbit.backends.cpu.training.kernels.vectors import COLUMNS, columns
from signbit.backends.cpu.training.launcher import GAP_BYTES, GROUP, Job
from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.codegen.ir import f32, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import fill_zeros
from signbit.sizes import ceil_div, round_up

_CACHED_TOTALS = 80 * 1024  # floats
_MOST_UNFOLDED_CHANNELS = 8


class WeightGradient:
    def __init__(
        self, job: Job, layer: Layer, x: Operand, weights: Operand, gradient: SumsGradient
    ) -> None:
        self.job, self.k, self.layer, self.x, self.weights = job, job.k, layer, x, weights
        self.gradient, target, taps = gradient, job.k.target, layer.window.taps
        # A few channels would leave most lanes idle, so then a window's taps lie side by side.
        self.is_unfolded = layer.channels <= _MOST_UNFOLDED_CHANNELS and not x.form.bits
        self.tap_pitch = layer.channels if self.is_unfolded else layer.channel_pitch
        self.pitch = round_up(taps * self.tap_pitch, COLUMNS)  # of a filter's totals
        if self.is_unfolded:
            self.dot, self.width = dots.Dot(target), dots.strip_width(target, self.pitch)
        else:
            self.dot = dots.backward_dot(target, x.form)
            self.columns = Columns(job, self.dot, x, job.groups, by_place=False)
            self.width = self.columns.width
        # The sheets at one time, a *chunk*, are some outputs of one group or all of a few groups.
        most = most_sheets(self.dot)
        self.chunks_a_group = ceil_div(layer.outputs, most)
        self.chunk_outputs = ceil_div(layer.outputs, self.chunks_a_group)
        self.chunk_groups = max(1, most // layer.outputs)

    def write(self, result: Buffer) -> None:
        job, k, layer = self.job, self.k, self.layer
        blocks, size = layer.filter_pitch // COLUMNS, layer.filter_pitch * self.pitch
        chunks = ceil_div(job.groups, self.chunk_groups) * self.chunks_a_group
        steps = self.pitch / COLUMNS * self.dot.steps
        phase = job.phase(layer.outputs * blocks * (steps + 10), job.samples)
        if size > _CACHED_TOTALS or layer.outputs == 1:
            for context in phase:
                add, totals = self._adder(context), context.reserve(f32, COLUMNS * self.pitch)
                for block in context.share(blocks):
                    fill_zeros(totals, COLUMNS * self.pitch)
                    for chunk in k.range(chunks):
                        add(chunk, [(block, totals)])
                    for line in k.range(k.min(layer.filters - block * COLUMNS, COLUMNS)):
                        row = totals.at(line * self.pitch)
                        self._finish(result, block * COLUMNS + line, row, 1, 0)
            return
        pitch = size + GAP_BYTES // f32.bytes
        shares = job.work.reserve(f32, pitch, job.threads)
        for context in phase:
            add, totals = self._adder(context), shares.at(context.part * pitch)
            fill_zeros(totals, size)
            for chunk in context.share(chunks):
                add(chunk, ((n, totals.at(n * COLUMNS * self.pitch)) for n in k.range(blocks)))
        for context in job.phase(size / 4):
            for filter in context.share(layer.filters):
                self._finish(result, filter, shares.at(filter * self.pitch), phase.parts, pitch)

    def _adder(self, context: Context) -> Callable[[Any, Iterable[tuple[Any, Buffer]]], None]:
        """What adds one chunk to the totals of some blocks of 16 filters."""
        k, layer = self.k, self.layer
        sheets, places = Sheets(context, self.dot, by_filter=True), context.constant(layer.places())
        if self.is_unfolded:
            size = most_sheets(self.dot) * GROUP * self.pitch
            self.windows = context.reserve(f32, size + COLUMNS)
            fill_zeros(self.windows, size + COLUMNS)

        def add(chunk: Any, blocks: Iterable[tuple[Any, Buffer]]) -> None:
            group = chunk // self.chunks_a_group * self.chunk_groups
            output = chunk % self.chunks_a_group * self.chunk_outputs
            groups, outputs = 1, self.chunk_outputs
            if self.chunk_groups > 1:
                groups = k.min(self.job.groups - group, self.chunk_groups)
            if layer.outputs % outputs:
                outputs = k.min(layer.outputs - output, outputs)
            seen = places.at(output * layer.window.taps)
            if self.is_unfolded:
                self._unfold(group, groups * outputs, seen)
            for block, totals in blocks:
                sheets.fill(groups * outputs, self._sheets(group, groups, output, outputs, block))
                self._multiply(sheets, totals, group, groups, outputs, seen)

        return add

    def _sheets(
        self, group: Any, groups: Any, output: Any, outputs: Any, block: Any
    ) -> Iterator[tuple[Any, list[Value]]]:
        for later in self.k.range(groups):
            for further in self.k.range(outputs):
                where = group + later, output + further, block * COLUMNS
                sheet = self.gradient.sheet(*where, ahead=self.chunk_outputs)
                yield later * self.chunk_outputs + further, sheet

    def _multiply(
        self, sheets: Sheets, totals: Buffer, group: Any, groups: Any, outputs: Any, seen: Buffer
    ) -> None:
        k, height = self.k, dots.tile_lines(self.dot, self.width)
        for start in k.range(0, self.pitch, self.width):
            for first in k.range(0, COLUMNS, height):
                tile, lines = dots.Tile(k, self.dot, self.width), [first + n for n in range(height)]
                if self.is_unfolded:
                    for number in k.range(groups * outputs):
                        words = self.windows.view(u32).at(number * GROUP * self.pitch + start)
                        tile.add(sheets.steps(number, lines, words, self.pitch))
                else:
                    for number, words in self._terms(start, group, groups, outputs, seen):
                        tile.add(sheets.steps(number, lines, words, self.width))
                row = totals.at(first * self.pitch + start)
                tile.add_into(row, self.pitch, sheets.units(lines))

    def _terms(
        self, start: Any, group: Any, groups: Any, outputs: Any, seen: Buffer
    ) -> Iterator[tuple[Any, Buffer]]:
        """Loop over the sheets at which a strip's tap sees the input, each with its columns."""
        k, taps = self.k, self.layer.window.taps
        tap, strip = start // self.tap_pitch, start % self.tap_pitch
        for later in k.range(groups):
            for output in k.range(outputs):
                place = seen[output * taps + tap]
                with k.when(place.differs(OUTSIDE)):
                    words = self.columns.at(strip, group + later, place.to(k.index))
                    yield later * self.chunk_outputs + output, words

    def _unfold(self, group: Any, count: Any, seen: Buffer) -> None:
        """Copy each sheet's windows, in the order [sheet][sample][tap][channel]."""
        k, channels, taps = self.k, self.layer.channels, self.layer.window.taps
        # A wider store is quicker, and the next tap writes over what is too much.
        lanes = range(1 << (channels - 1).bit_length())
        for number in k.range(count):
            first = (group + number // self.chunk_outputs) * GROUP
            for tap in k.range(taps):
                place = seen[number % self.chunk_outputs * taps + tap]
                is_inside = place.differs(OUTSIDE)
                place = k.select(is_inside, place, 0).to(k.index)
                for line in range(GROUP):
                    levels = self.x.levels(first + line, place, 0, channels).shuffle(lanes)
                    start = (number * GROUP + line) * self.pitch + tap * channels
                    self.windows[start] = k.select(is_inside, levels, 0)

    def _finish(
        self, result: Buffer, filter: Any, totals: Buffer, shares: Value | int, share_pitch: int
    ) -> None:
        """Add up a filter's shares of the totals, and pass them back through the rounding."""
        k = self.k
        for tap in k.range(self.layer.window.taps):
            for channel, lanes in columns(k, self.layer.channels):
                first = totals.at(tap * self.tap_pitch + channel)
                total = k.variable(first.load(0, COLUMNS))
                for share in k.range(1, shares):
                    total += first.load(share * share_pitch, COLUMNS)
                where = filter, tap, channel, lanes
                gradient = self.weights.pass_gradient(total.get(), *where)[0]
                self.weights.store_like(result, gradient, *where)
