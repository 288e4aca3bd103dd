"""Sum tables: floats times +1/-1, with loads and adds alone.

Take a *group* of g vectors of floats and tabulate their 2^g signed sums. A row of the binary
operand picks one entry with its g bits, so one load and add stand for g multiply-adds in each lane.
A *pass* builds as many tables as the first-level cache holds, then visits every row once. All sums
are ordinary float32 additions.

A row's choice is stored ready to use, as its entry's offset in bytes. The offsets lie in the order
[pass][position][block of 16 rows][table][row].
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from signbit.codegen import Buffer, Target, Value
from signbit.codegen.ir import f32, u8, u16
from signbit.kernels.context import Context, ceil_div
from signbit.kernels.layout import Layout
from signbit.kernels.training.vectors import COLUMNS, load_mask

_ENTRY_BYTES = 4 * COLUMNS
_MOST_TABLES = 12
_ROWS_UNROLLED = 4


@dataclass(frozen=True)
class Pass:
    group: int
    tables: int

    @staticmethod
    def fastest(target: Target, terms: int, rows: int) -> "Pass":
        """The pass that adds up `terms` terms for `rows` rows with the fewest loads and stores."""
        cache_bytes = 36 * 1024 if target.lanes == 16 else 24 * 1024

        def cost(choice: Pass) -> int:
            building = 2 * choice.tables * (2**choice.group + 8)
            return ceil_div(terms, choice.terms) * (building + rows * (choice.tables + 2))

        choices = [Pass(g, tables) for g in range(1, 8) for tables in range(1, _MOST_TABLES + 1)]
        return min((choice for choice in choices if choice.bytes <= cache_bytes), key=cost)

    @property
    def terms(self) -> int:
        return self.group * self.tables

    @property
    def bytes(self) -> int:
        return self.tables * 2**self.group * _ENTRY_BYTES

    @property
    def block_pitch(self) -> int:
        return self.tables * COLUMNS


def write_choices(
    context: Context, shape: tuple[Pass, Layout], bits: Buffer, choices: Buffer, terms: Value
) -> None:
    """Turn bits shaped [term][position][row] into each row's choices. Borders are positions too."""
    k, (each, layout) = context.k, shape
    positions, blocks = layout.sample_pitch // layout.pitch, ceil_div(layout.channels, COLUMNS)
    for index in context.share(ceil_div(terms, each.terms) * positions):
        position = bits.at(index % positions * layout.pitch)
        for table in k.range(each.tables):
            first = index // positions * each.terms + table * each.group
            # A term past the last has a zero operand, so its bit may be anything.
            members = [
                position.at(k.min(first + member, terms - 1) * layout.sample_pitch)
                for member in range(each.group)
            ]
            for block in k.range(blocks):
                offsets: Any = 0
                for member, words in enumerate(members):
                    is_set = load_mask(words, block * COLUMNS, COLUMNS)
                    offsets |= k.select(is_set, _ENTRY_BYTES << member, 0, u16)
                choices[(index * blocks + block) * each.block_pitch + table * COLUMNS] = offsets


class Tables:
    """One pass's tables."""

    def __init__(self, context: Context, each: Pass) -> None:
        self.k, self.each = context.k, each
        self.entries = context.reserve(f32, each.bytes // 4)
        self.table_pitch = 2**each.group * COLUMNS

    def build(self, operand: Callable[[Any], Value]) -> None:
        """Tabulate the signed sums of `operand(0)`, `operand(1)` and so on."""
        group = self.each.group
        for table in self.k.range(self.each.tables):
            vectors = [operand(table * group + member) for member in range(group)]
            entries = self.entries.at(table * self.table_pitch)
            lows = _signed_sums(vectors[: ceil_div(group, 2)])
            for index, high in enumerate(_signed_sums(vectors[ceil_div(group, 2) :])):
                for offset, low in enumerate(lows, start=index * len(lows)):
                    entries[offset * COLUMNS] = low + high

    def add_to(self, totals: Buffer, choices: Buffer, blocks: Any) -> None:
        """Add each row's entries to its vector of totals, for some blocks of rows."""
        k = self.k
        tables = [self.entries.at(n * self.table_pitch).view(u8) for n in range(self.each.tables)]
        for block in k.range(blocks):
            for first in k.range(0, COLUMNS, _ROWS_UNROLLED):
                offsets = choices.at(block * self.each.block_pitch + first)
                rows = totals.at((block * COLUMNS + first) * COLUMNS)
                for row in range(_ROWS_UNROLLED):
                    entries = [
                        table.at(offsets[n * COLUMNS + row].to(k.index)).view(f32).load(0, COLUMNS)
                        for n, table in enumerate(tables)
                    ]
                    rows[row * COLUMNS] = sum(entries) + rows.load(row * COLUMNS, COLUMNS)


def _signed_sums(vectors: list[Value]) -> list[Any]:
    """Entry i adds the vectors whose bits are set in i, and subtracts the others."""
    sums: list[Any] = [0]
    for vector in vectors:
        sums = [total - vector for total in sums] + [total + vector for total in sums]
    return sums
