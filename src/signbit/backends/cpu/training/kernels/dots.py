"""The inner loop of all three products, and the ways in which it can multiply.

A *tile* is the totals of a few *lines* by a strip of neighbouring *columns*. At each step, a line
gives one 32-bit word, or a table. Each column gives a word in its own lane. A word holds one float,
two 16-bit numbers, 32 signs, or the choices of two entries in the line's table.
"""

from collections.abc import Sequence
from typing import Any

from signbit.backends.cpu.training.kernels.operand import Form, Operand
from signbit.backends.cpu.training.kernels.vectors import COLUMNS
from signbit.backends.cpu.training.launcher import GROUP
from signbit.compiler.codegen import Buffer, Builder, Target, Type, Value
from signbit.compiler.codegen.ir import f32, i16, i32, u8, u32
from signbit.compiler.kernels.counters import counter_for

Step = tuple[Sequence[Buffer], Buffer]  # where each line's word lies, and where the columns' do


class Dot:
    """Floats times floats."""

    element: Type = f32  # of a term
    terms = 1  # in a step
    together = 1  # steps that are added up before they join a total
    unroll = 4  # the most steps in a loop's body
    limit = 0  # the largest whole number that a gradient is rounded to, if it is rounded
    table_words = 0
    cycles = 0.5  # roughly, for one line and one step of 16 columns

    def __init__(self, target: Target) -> None:
        self.target = target

    @property
    def steps(self) -> int:
        """For the terms of a group."""
        return GROUP // self.terms

    def registers(self) -> int:
        """How many can hold totals."""
        return self.target.registers // 2

    def column_words(
        self, operand: Operand, first_row: Any, place: Any, channel: Any, lanes: int
    ) -> list[Value]:
        """A group of rows as the terms of 16 columns: a vector of words for each step."""
        rows = range(GROUP)
        return [operand.levels(first_row + n, place, channel, lanes).view(u32) for n in rows]

    def line(self, word: Buffer) -> Value:
        return word[0].broadcast(self.target.lanes)

    def start(self, k: Builder) -> Any:
        return k.variable(0, (f32 if self.element == f32 else i32).vector(k.lanes))

    def accumulate(self, total: Any, lines: list[Value], columns: list[Value]) -> None:
        total.set(total.k.multiply_add(lines[0].view(f32), columns[0].view(f32), total))

    def settle(self, total: Any) -> None:
        """End a turn of the loop."""

    def finish(self, total: Any) -> Value:
        return total.get().to(f32)


class Shorts(Dot):
    """Two products of 16-bit numbers a lane."""

    element, terms = i16, 2
    limit = 2**14 - 1  # so that 512 products with bytes fit a total

    def column_words(
        self, operand: Operand, first_row: Any, place: Any, channel: Any, lanes: int
    ) -> list[Value]:
        floats = super().column_words(operand, first_row, place, channel, lanes)
        return paired([levels.view(f32).to(i32) for levels in floats])

    def accumulate(self, total: Any, lines: list[Value], columns: list[Value]) -> None:
        total += total.k.special("dot2", total.type, lines[0].view(i16), columns[0].view(i16))


class SumTables(Shorts):
    """16-bit numbers times levels of one or two bits, with no multiplication.

    A line's table holds every sum that a few of its terms can give, so one look-up stands for that
    many products. Two such tables are interleaved in a vector, and each half of a column's word
    picks from its own: the low half from that of the even terms.
    """

    def __init__(self, target: Target, form: Form) -> None:
        super().__init__(target)
        assert form.grid
        self.grid, self.bits = form.grid, form.bits
        self.terms = self.terms_for(target, form)
        # A look-up and a widening add share a pipe, so entries are first added in 16 bits.
        self.together, self.table_words = max(2, self.steps), target.lanes
        self.limit = (2**15 - 1) // (self.together * self.terms // 2 * form.grid.bound)

    @staticmethod
    def terms_for(target: Target, form: Form) -> int:
        """How many one look-up covers. A table has 32 entries, or 8 where only bytes are picked."""
        choice_bits = 4 if "permute" in target.special else 2 if "lookup" in target.special else 0
        return 2 * (choice_bits // form.bits) if form.bits else 0

    def table(self, words: list[Value]) -> Value:
        """The table of one step's terms, which come in pairs."""
        k, lanes, grid = words[0].k, 2 * self.target.lanes, self.grid
        table: Any = 0
        for pair, word in enumerate(words):
            codes = [lane // 2 >> pair * self.bits & 2**self.bits - 1 for lane in range(lanes)]
            levels = k.constant(tuple(grid.low + grid.step * n for n in codes), i16.vector(lanes))
            table += word.broadcast(self.target.lanes).view(i16) * levels
        return table.view(u32)

    def column_words(
        self, operand: Operand, first_row: Any, place: Any, channel: Any, lanes: int
    ) -> list[Value]:
        # An entry's choice is its number, or the numbers of its two bytes.
        first, entry = (0, 1) if "permute" in self.target.special else (0x0100, 0x0202)
        k, words = operand.k, []
        for start in range(0, GROUP, self.terms):
            word = k.constant(first | first + entry << 16, u32.vector(COLUMNS))
            for term in range(self.terms):
                codes = operand.code_bits(first_row + start + term, place, channel)
                for bit, is_set in enumerate(codes, start=term // 2 * self.bits):
                    word = k.select(is_set, word | 2 * entry << bit + term % 2 * 16, word)
            words.append(word)
        return words

    def line(self, word: Buffer) -> Value:
        return word.load(0, self.target.lanes)

    def accumulate(self, total: Any, lines: list[Value], columns: list[Value]) -> None:
        k = total.k
        name, element = ("permute", i16) if "permute" in self.target.special else ("lookup", u8)
        entries: Any = 0
        for table, choices in zip(lines, columns, strict=True):
            table, choices = table.view(element), choices.view(element)
            entries += k.special(name, table.type, table, choices).view(i16)
        if "dot2" in self.target.special:
            total += k.special("dot2", total.type, entries, k.constant(1, entries.type))
        else:
            total += k.special("add_signed_pairs", total.type, entries)


class Signs(Dot):
    """Bits times bits. A total counts the signs that differ."""

    element, terms = u32, 32

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._counter = counter_for(target)
        self.unroll, self.cycles = self._counter.unroll, (self._counter.instructions + 1) / 4

    def registers(self) -> int:
        lines, vectors = self._counter.tile(self.target)
        return lines * vectors

    def start(self, k: Builder) -> Any:
        return self._counter(k)

    def accumulate(self, total: Any, lines: list[Value], columns: list[Value]) -> None:
        total.add(lines[0] ^ columns[0])

    def settle(self, total: Any) -> None:
        total.settle()

    def finish(self, total: Any) -> Value:
        return total.total().to(f32)


def forward_dot(target: Target, x: Form, weights: Form) -> Dot:
    """The quickest whose sums are exact wherever float32's would be."""
    if x.bits and weights.bits:
        return Signs(target)
    if x.grid and weights.grid and "dot2" in target.special:
        bound = x.grid.bound * weights.grid.bound * weights.channels * weights.positions
        return Shorts(target) if bound < 2**31 else Dot(target)
    return Dot(target)


def backward_dot(target: Target, levels: Form) -> Dot:
    """The quickest for a gradient times these."""
    if SumTables.terms_for(target, levels) > Shorts.terms:
        return SumTables(target, levels)
    return Shorts(target) if levels.grid and "dot2" in target.special else Dot(target)


def paired(terms: list[Value]) -> list[Value]:
    """The low halves of each two vectors, as one vector of words."""
    words = [term.view(u32) for term in terms]
    return [low & 0xFFFF | high << 16 for low, high in zip(words[::2], words[1::2], strict=True)]


def strip_width(target: Target, columns: int) -> int:
    """For so many columns, which are a multiple of `COLUMNS`."""
    return 2 * COLUMNS if target.lanes == COLUMNS and columns % (2 * COLUMNS) == 0 else COLUMNS


def tile_lines(dot: Dot, width: int) -> int:
    """As many as the registers allow, and a divisor of a group."""
    most = max(1, dot.registers() * dot.target.lanes // width)
    return min(GROUP, 1 << most.bit_length() - 1)


class Tile:
    """Totals in registers, which start at zero."""

    def __init__(self, k: Builder, dot: Dot, width: int) -> None:
        self.k, self.dot, self._starts = k, dot, range(0, width, k.lanes)
        self._totals = [[dot.start(k) for _ in self._starts] for _ in range(tile_lines(dot, width))]

    def add(self, steps: list[Step]) -> None:
        """One turn of a loop."""
        dot = self.dot
        for first in range(0, len(steps), dot.together):
            lines, strips = zip(*steps[first : first + dot.together], strict=True)
            loaded = [[strip.load(at, self.k.lanes) for strip in strips] for at in self._starts]
            for number, totals in enumerate(self._totals):
                words = [dot.line(of_step[number]) for of_step in lines]
                for total, columns in zip(totals, loaded, strict=True):
                    dot.accumulate(total, words, columns)
        for totals in self._totals:
            for total in totals:
                dot.settle(total)

    def results(self) -> list[tuple[int, int, Value]]:
        """Each vector of totals as floats, after its line and its first column."""
        return [
            (line, start, self.dot.finish(total))
            for line, totals in enumerate(self._totals)
            for start, total in zip(self._starts, totals, strict=True)
        ]

    def add_into(self, totals: Buffer, line_pitch: int, scales: list[Value] | None) -> None:
        """Add each line to floats in memory, times its scale."""
        for line, start, vector in self.results():
            at = totals.at(line * line_pitch + start)
            before = at.load(0, self.k.lanes)
            at[0] = self.k.multiply_add(vector, scales[line], before) if scales else before + vector
