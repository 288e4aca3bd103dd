"""Sum tables whose entries are vectors of 16 floats, in as many tables as the cache holds.

A row's choice is stored ready to use, as its entry's offset in bytes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from signbit.backends.cpu.training.kernels.choices import Choices
from signbit.backends.cpu.training.kernels.vectors import COLUMNS
from signbit.compiler.codegen import Buffer, Builder, Value
from signbit.compiler.codegen.ir import f32, u8, u16
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.planes import transposed
from signbit.sizes import ceil_div

_ENTRY_BYTES = 4 * COLUMNS
_CACHE_BYTES = 24 * 1024
_MOST_TABLES = 12
_ROWS_UNROLLED = 4


@dataclass(frozen=True)
class Pass:
    group: int
    tables: int

    @staticmethod
    def fastest(terms: int, rows: int) -> "Pass":
        """The pass that adds up `terms` terms for `rows` rows with the fewest loads and stores."""

        def cost(choice: Pass) -> int:
            building = 2 * choice.tables * (2**choice.group + 8)
            return ceil_div(terms, choice.terms) * (building + rows * (choice.tables + 2))

        choices = [Pass(g, tables) for g in range(1, 8) for tables in range(1, _MOST_TABLES + 1)]
        return min((choice for choice in choices if choice.bytes <= _CACHE_BYTES), key=cost)

    @property
    def terms(self) -> int:
        return self.group * self.tables

    @property
    def bytes(self) -> int:
        return self.tables * 2**self.group * _ENTRY_BYTES

    @property
    def choices(self) -> Choices:
        return Choices(
            u16, tuple(_ENTRY_BYTES << member for member in range(self.group)), self.tables
        )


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
                offsets = choices.at(block * self.each.choices.block_pitch + first)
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
