"""The gradient of a layer's sums, as the lines of a backward product.

A *sheet* is the gradient of 16 filters for a group of 8 samples at one output. That is 16 *entries*
of 8 terms: each filter's samples, or each sample's two groups of filters. A few sheets at a time
are prepared in the first-level cache, and then meet every column.

For whole columns, the sheets are rounded to 12 to 15 bits with their signs, in units that suit the
largest among them. Totals are exact until they are scaled back and added to floats.
"""

from collections.abc import Iterable
from typing import Any

from signbit.backends.cpu.training.kernels import dots
from signbit.backends.cpu.training.kernels.operand import Operand
from signbit.backends.cpu.training.kernels.vectors import COLUMNS, columns, magnitude
from signbit.backends.cpu.training.launcher import GROUP, Job
from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.codegen.ir import f32, i16, i32, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.strips import reduce_lanes
from signbit.compiler.kernels.tail import ROUNDER
from signbit.sizes import round_up

_CACHE_BYTES = 16 * 1024
_MOST_SHEETS = 32
_LEAST_REACH = 1e-30  # whose reciprocal, times any limit, is still a float
_SHEET = GROUP * COLUMNS


def most_sheets(dot: dots.Dot) -> int:
    return min(_MOST_SHEETS, _CACHE_BYTES // (4 * COLUMNS * dot.steps * max(1, dot.table_words)))


class Sheets:
    """With `by_filter` the lines are filters, each with units of its own. Otherwise, samples."""

    def __init__(self, context: Context, dot: dots.Dot, by_filter: bool) -> None:
        self.k, self.dot, self._by_filter = context.k, dot, by_filter
        most = most_sheets(dot)
        self._floats = context.reserve(f32, most * _SHEET)
        self._words = context.reserve(u32, most * _SHEET // 2) if dot.limit else self._floats
        self._tables = context.reserve(u32, most * COLUMNS * dot.steps * dot.table_words)
        self._units = context.reserve(f32, COLUMNS)

    def fill(self, count: Any, sheets: Iterable[tuple[Any, list[Value]]]) -> None:
        """`sheets` is a loop that gives each of `count` sheets after its number."""
        k, dot = self.k, self.dot
        # As integers, magnitudes keep their order, and NaN is the largest.
        largest = k.variable(k.constant(_LEAST_REACH, f32.vector(COLUMNS)).view(i32))
        for number, sheet in sheets:
            for sample, vector in enumerate(sheet):
                self._floats[number * _SHEET + sample * COLUMNS] = vector
                largest.set(k.max(largest, magnitude(vector).view(i32)))
        if dot.limit:
            reach = (largest if self._by_filter else reduce_lanes(k.max, largest)).view(f32)
            self._units[0] = reach * (1 / dot.limit)
            self._round(count, dot.limit / reach)
        if isinstance(dot, dots.SumTables):
            for number in k.range(count):
                for first in k.range(0, COLUMNS, 4):
                    for entry in (first + offset for offset in range(4)):
                        self._tabulate(dot, number, entry)

    def steps(
        self, number: Any, entries: list[Any], columns: Buffer, width: int
    ) -> list[dots.Step]:
        """Those that multiply some entries of a sheet, one for each line, by a group of terms."""
        where = self._table if self.dot.table_words else self._word
        return [
            ([where(number, entry, step) for entry in entries], columns.at(step * width))
            for step in range(self.dot.steps)
        ]

    def units(self, lines: list[Any]) -> list[Value] | None:
        """What 1 stands for in each line's totals, if they are whole."""
        if not self.dot.limit:
            return None
        if self._by_filter:
            return [self._units[line] for line in lines]
        return [self._units[0]] * len(lines)

    def _round(self, count: Any, scale: Value) -> None:
        k = self.k
        for number in k.range(count):
            floats, words = self._floats.at(number * _SHEET), self._words.at(number * _SHEET // 2)
            whole = [
                k.multiply_add(floats.load(start, COLUMNS), scale, ROUNDER).view(i32)
                for start in range(0, _SHEET, COLUMNS)
            ]
            if self._by_filter:
                for pair, vector in enumerate(dots.paired(whole)):
                    words[pair * COLUMNS] = vector
            else:
                for sample, vector in enumerate(whole):
                    words.view(i16)[sample * COLUMNS] = vector.to(i16)

    def _word(self, number: Any, entry: Any, word: int) -> Buffer:
        length = GROUP // 2 if self.dot.limit else GROUP
        within = word * COLUMNS + entry if self._by_filter else entry * length + word
        return self._words.view(u32).at(number * COLUMNS * length).at(within)

    def _table(self, number: Any, entry: Any, step: int) -> Buffer:
        size = self.dot.steps * self.dot.table_words
        start = self._tables.at(number * COLUMNS * size)
        return start.at(entry * size + step * self.dot.table_words)

    def _tabulate(self, dot: dots.SumTables, number: Any, entry: Any) -> None:
        pairs = dot.terms // 2
        for step in range(dot.steps):
            words = [self._word(number, entry, step * pairs + pair)[0] for pair in range(pairs)]
            self._table(number, entry, step)[0] = dot.table(words)


class Columns:
    """An operand's levels as the columns of a backward product. Its rows are the terms."""

    def __init__(
        self, job: Job, dot: dots.Dot, operand: Operand, groups: Any, by_place: bool
    ) -> None:
        """Adds a phase. `by_place` puts a place's groups together, and not a group's places."""
        form, k = operand.form, job.k
        pitch = round_up(form.channels, COLUMNS)
        self.width = dots.strip_width(k.target, pitch)
        self._groups, self._places, self._by_place = groups, form.places, by_place
        self._steps = dot.steps
        self._words = job.work.reserve(u32, form.places * dot.steps * pitch, groups)
        for context in job.phase(form.places * pitch / 8, operand.rows):
            for index in context.share(groups * form.places):
                group, place = index // form.places, index % form.places
                for channel, lanes in columns(k, form.channels):
                    within = channel % self.width
                    words = self.at(channel - within, group, place).at(within)
                    vectors = dot.column_words(operand, group * GROUP, place, channel, lanes)
                    for step, vector in enumerate(vectors):
                        words[step * self.width] = vector

    def at(self, strip: Any, group: Any, place: Any) -> Buffer:
        """The words of the strip that starts at this channel."""
        index = place * self._groups + group if self._by_place else group * self._places + place
        start = strip * self._groups * self._places + index * self.width
        return self._words.at(start * self._steps)
