"""Sum tables of one register each: the 16 signed sums of four floats.

A permutation looks up 16 rows at once, so the lanes are the binary operand's channels and totals
need no transposing. A pass holds four tables for each of four *lines*, a line being a position or
a filter. A row's four choices are the low nibbles of a word's bytes. A permutation ignores all
higher bits, so loading the words one byte further on brings up the next table's choices.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from signbit.backends.cpu.training.kernels.choices import Choices
from signbit.backends.cpu.training.kernels.vectors import COLUMNS, load_mask
from signbit.compiler.codegen import Buffer, Builder, Value
from signbit.compiler.codegen.ir import f32, u8, u32
from signbit.compiler.kernels.context import Context
from signbit.sizes import ceil_div

LINES = GROUP = TABLES = 4
TERMS = GROUP * TABLES


@dataclass(frozen=True)
class Pass:
    last_tables: int  # the last pass may need fewer
    most_terms: int  # a power of two, so that few batch sizes need code of their own

    choices = Choices(u32, tuple(1 << 8 * t + m for t in range(TABLES) for m in range(GROUP)), 1)

    @staticmethod
    def fastest(terms: int, rows: int) -> "Pass":
        last_tables = (ceil_div(terms, GROUP) - 1) % TABLES + 1
        return Pass(last_tables, max(TERMS, 2 ** (terms - 1).bit_length()))

    def each(self, k: Builder, terms: Any) -> Iterator[tuple[Any, int]]:
        """Loop over the passes: each one's number, and how many tables it has."""
        whole = ceil_div(terms, TERMS) - (self.last_tables < TABLES)
        for number in k.range(whole):
            yield number, TABLES
        if self.last_tables < TABLES:
            yield whole, self.last_tables


class Tables:
    """One pass's tables."""

    def __init__(self, context: Context, count: int, lines: list[Buffer], term_pitch: int) -> None:
        """Tabulate `count` groups of each line's terms."""
        k = self.k = context.k
        signs = [tuple(entry >> member & 1 or -1 for entry in range(16)) for member in range(GROUP)]
        self.lines: list[list[Value]] = [[] for _ in range(LINES)]
        for terms, tables in zip(lines, self.lines, strict=True):
            for first in range(0, count * GROUP, GROUP):
                table = k.constant(signs[0], f32.vector(COLUMNS)) * terms[first * term_pitch]
                for member in range(1, GROUP):
                    vector = k.constant(signs[member], table.type)
                    table = k.multiply_add(vector, terms[(first + member) * term_pitch], table)
                tables.append(table)
        # Multiplying by a one that LLVM cannot see lets the multipliers do half of the adding.
        self.one = context.constant(np.ones(1, np.float32))[0].broadcast(COLUMNS)

    def add_to(self, totals: list[Buffer], choices: Buffer, blocks: Any) -> None:
        """Add each row's entries to each line's totals, for some blocks of rows."""
        k, count = self.k, len(self.lines[0])
        for start in k.range(0, blocks * COLUMNS, COLUMNS):
            octets = choices.at(start).view(u8)
            indices = [octets.load(table, 4 * COLUMNS).view(u32) for table in range(count)]
            before = [line.load(start, COLUMNS) for line in totals]
            for line, tables, total in zip(totals, self.lines, before, strict=True):
                entries = [
                    k.special("permute", table.type, table, index)
                    for table, index in zip(tables, indices, strict=True)
                ]
                pairs = zip(entries[::2], entries[1::2], strict=False)
                sums = [k.multiply_add(a, self.one, b) for a, b in pairs]
                unpaired = entries[2 * len(sums) :]
                line[start] = sum(sums + unpaired) + total


def clear(totals: Buffer, blocks: Any) -> None:
    k = totals.address.k
    for start in k.range(0, blocks * COLUMNS, COLUMNS):
        totals[start] = k.constant(0, f32.vector(COLUMNS))


def apply_mask(row: Buffer, mask: Buffer, first_block: Any, blocks: Any) -> None:
    """Zero the totals of one position's channels where the gradient does not pass."""
    k = row.address.k
    for start in k.range(first_block * COLUMNS, (first_block + blocks) * COLUMNS, COLUMNS):
        row[start] = k.select(load_mask(mask, start, COLUMNS), row.load(start, COLUMNS), 0)
