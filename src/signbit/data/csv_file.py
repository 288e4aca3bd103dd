"""The header and rows of a CSV file. Rows are numbered as a spreadsheet shows them."""

import csv
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path

from signbit.data.dataset import folded, listed
from signbit.data.decimals import readings
from signbit.errors import SignbitError, require

_HEADER_ROWS = 50  # the header is among the first so many rows that are not blank

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class CsvFile:
    path: Path
    delimiter: str
    header_row: int
    names: list[str]

    @staticmethod
    def at(path: Path, expected: Iterable[str]) -> "CsvFile":
        """The header is the first row of several cells that has the `expected` names."""
        keys = set(map(folded, expected))
        for delimiter in "\t;,":
            start = [(0, []), *islice(_rows(path, delimiter), _HEADER_ROWS)]
            for (_, above), (number, cells) in pairwise(start):
                if sum(map(bool, cells)) > 1 and keys <= set(map(folded, cells)):
                    if len(above) >= len(cells) and any(map(readings, cells)):
                        break  # a row of data, with a label that equals a name
                    return CsvFile._below(path, delimiter, number, cells)
        if keys:  # `column` will say which name is lacking
            return CsvFile.at(path, ())
        require(start[1:], "it is empty")
        return CsvFile._below(path, "\t", *next(_rows(path, "\t")))

    @staticmethod
    def _below(path: Path, delimiter: str, row: int, cells: list[str]) -> "CsvFile":
        return CsvFile(path, delimiter, row, [unicodedata.normalize("NFC", cell) for cell in cells])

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
        for number, cells in _rows(self.path, self.delimiter, self.header_row):
            cells += [""] * (len(self.names) - len(cells))
            for at in (*unnamed, *range(len(self.names), len(cells))):
                require(
                    not cells[at],
                    f"row {number}, column {at + 1}: {cells[at]!r:.60} has no header above it. "
                    "Name the column, or put quotes round a value that holds the delimiter",
                )
            yield number, cells

    def place(self, row: int, column: int) -> str:
        return f"row {row}, column {self.names[column]!r}"

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            positions.setdefault(folded(name), []).append(at)
        return positions


def _rows(path: Path, delimiter: str, header_row: int | None = None) -> Iterator[Row]:
    """The rows that are not blank, without their last empty cells. Below a header, quotes count."""
    number, strict = header_row or 0, header_row is not None
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            for _ in islice(csv.reader(file, delimiter=delimiter, skipinitialspace=True), number):
                pass
            for record in csv.reader(
                file, delimiter=delimiter, skipinitialspace=True, strict=strict
            ):
                number, cells = number + 1, list(map(str.strip, record))
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield number, cells
        except UnicodeDecodeError:
            raise SignbitError("it is not UTF-8 text. Save it as 'CSV UTF-8'") from None
        except csv.Error as error:
            # While the delimiter is unknown, a wrong one may make a cell of a whole long row.
            require(not strict, f"row {number + 1} is malformed ({error}). Check its quotes")
