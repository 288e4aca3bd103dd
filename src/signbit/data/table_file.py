"""The header and rows of a CSV file or a sheet. Rows are numbered as a spreadsheet shows them."""

import statistics
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice, pairwise
from pathlib import Path

from signbit.data import csv_file, edge_impulse, spreadsheet
from signbit.data.dataset import folded, listed
from signbit.data.decimals import readings
from signbit.errors import require

SUFFIXES = csv_file.SUFFIXES + spreadsheet.SUFFIXES + edge_impulse.SUFFIXES
_HEADER_ROWS = 50  # the header is among the first so many rows that are not blank

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Source:
    """A sheet, or a CSV file as one delimiter would divide it."""

    records: Callable[[int | None], Iterator[list[str]]]  # those below a header's row, or all
    sheet: str = ""
    delimiter: str = ""

    def rows(self, header_row: int | None = None) -> Iterator[Row]:
        """The rows that are not blank, without their last empty cells."""
        for number, cells in enumerate(self.records(header_row), (header_row or 0) + 1):
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells

    @cached_property
    def start(self) -> list[Row]:
        return list(islice(self.rows(), _HEADER_ROWS))

    @cached_property
    def divided(self) -> list[Row]:
        """The first rows that have several cells."""
        return [row for row in self.start if sum(map(bool, row[1])) > 1]

    def header_with(self, keys: set[str]) -> Row | None:
        """The first row of several cells that has these names."""
        for (_, above), row in pairwise([(0, []), *self.start]):
            if row in self.divided and keys <= set(map(folded, cells := row[1])):
                # Else it is a row of data, with a label that equals a name.
                return row if len(above) < len(cells) or not any(map(readings, cells)) else None
        return None

    def likely_header(self) -> Row:
        """The first row that is as wide as most, and so is no title."""
        rows = self.divided or self.start
        width = statistics.mode(len(cells) for _, cells in rows)
        return next(row for row in rows if len(row[1]) >= width)


@dataclass(frozen=True)
class TableFile:
    path: Path
    source: Source
    header_row: int
    names: list[str]

    @staticmethod
    def at(path: Path, expected: Iterable[str], sheet: str | None = None) -> "TableFile":
        """The table whose header has the `expected` names. If none has, `column` will say so."""
        sources, keys = _sources(path, sheet), set(map(folded, expected))
        require(sources, "it is empty")
        found = [(each, row) for each in sources if keys and (row := each.header_with(keys))]
        if not found:
            by_rows = sorted(sources, key=lambda each: -len(each.divided))
            likely = [each for each in by_rows if each.divided] or by_rows
            found = [(each, each.likely_header()) for each in likely]
        sheets = [each.sheet for each, _ in found if each.sheet]
        require(len(sheets) < 2, f"it has tables on {listed(sheets)}. Choose one with --sheet")
        source, (number, cells) = found[0]
        return TableFile(path, source, number, [unicodedata.normalize("NFC", x) for x in cells])

    def numbered_if_headless(self, expected: Sequence[str]) -> "TableFile":
        """A first row of numbers is data, in columns named 1, 2, 3..., unless it is `expected`."""
        places = [str(at + 1) for at in range(len(self.names))]
        is_expected = expected and all(map(self.has, expected))
        # A row such as 2, 0.5, 7 has the name of a place only by chance.
        is_chance = set(expected) <= set(places) and not all(map(str.isdecimal, self.names))
        if self._has_words or (is_expected and not is_chance):
            return self
        return replace(self, header_row=self.header_row - 1, names=places)

    def has(self, name: str) -> bool:
        return folded(name) in self._positions

    def column(self, name: str) -> int:
        """Where a column is. Letter case matters only between names that differ in nothing else."""
        alike = self._positions.get(folded(name), [])
        found = [at for at in alike if self.names[at] == name] or alike
        require(found, f"it has no column {name!r}, only {listed(self.names)}")
        require(len(found) == 1, f"it has {len(found)} columns named {name!r}. Rename all but one")
        return found[0]

    def body(self) -> Iterator[Row]:
        """The rows below the header, each at least as long as it."""
        # An unnamed first column is the index that pandas and R write.
        unnamed = [at for at, name in enumerate(self.names) if at and not name]
        for number, cells in self.source.rows(self.header_row):
            cells += [""] * (len(self.names) - len(cells))
            for at in (*unnamed, *range(len(self.names), len(cells))):
                require(
                    not cells[at],
                    f"row {number}, column {at + 1}: {cells[at]!r:.60} has no header above it. "
                    "Name the column, or put quotes round a value that holds the delimiter",
                )
            # Joined files repeat their header, but data may equal one of numbers.
            if cells[: len(self.names)] != self.names or not self._has_words:
                yield number, cells

    def cells(self, column: int) -> Iterator[str]:
        """One column of the `body`."""
        return (cells[column] for _, cells in self.body())

    def place(self, row: int, column: int) -> str:
        return f"row {row}, column {self.names[column]!r}"

    @cached_property
    def _has_words(self) -> bool:
        """Whether the header is more than numbers."""
        return not all(map(readings, self.names))

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            positions.setdefault(folded(name), []).append(at)
        return positions


def _sources(path: Path, sheet: str | None) -> list[Source]:
    """Every way to read the file that finds a row."""
    if path.suffix.lower() in spreadsheet.SUFFIXES:
        sheets = spreadsheet.sheets(path, sheet)
        every = [Source(partial(spreadsheet.rows, each), sheet=each.name) for each in sheets]
    elif path.suffix.lower() in edge_impulse.SUFFIXES:
        every = [Source(partial(edge_impulse.rows, edge_impulse.table(path)), delimiter=",")]
    else:
        every = [Source(partial(csv_file.rows, path, x), delimiter=x) for x in csv_file.DELIMITERS]
    return [source for source in every if source.start]
