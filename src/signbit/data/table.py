"""CSV tables as spreadsheets save them. Rows are numbered as a spreadsheet shows them."""

import csv
import itertools
import math
import re
import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from signbit.data import decimals
from signbit.data.dataset import Labelled, Loaders, Wanted, listed
from signbit.errors import SignbitError, require
from signbit.files import reading

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_HEADER_ROWS = 50  # the header is among the first so many rows that are not blank
_NO_LABEL = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"}
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean"}

Row = tuple[int, list[str]]


def find(path: Path, wanted: Wanted) -> Loaders:
    """A table, as one split."""
    is_table = path.suffix.lower() in SUFFIXES and path.is_file()
    return {"all": partial(_load, path, wanted)} if is_table else {}


def read_samples(path: Path, wanted: Wanted) -> tuple[np.ndarray, Sequence[int]]:
    """The features that a model takes, and the number of each one's row."""
    with reading(path, csv.Error):
        table = _Table.at(path, wanted, None)
        return table.values(table.features(wanted, None))


def _load(path: Path, wanted: Wanted) -> Labelled:
    with reading(path, csv.Error):
        table = _Table.at(path, wanted, wanted.label or "label")
        label = table.label_column(wanted)
        features = table.features(wanted, label)
        x, _ = table.values(features)
        return Labelled.of(x, table.labels(label), tuple(table.names[at] for at in features))


@dataclass(frozen=True)
class _Table:
    path: Path
    delimiter: str
    names: list[str]
    header_row: int

    @staticmethod
    def at(path: Path, wanted: Wanted, label: str | None) -> "_Table":
        """Find the header: the first row, under any delimiter, most like the one expected."""
        expected = {_key(name) for name in (*wanted.columns, label) if name}
        width = math.prod(wanted.shape) + bool(label) if wanted.shape else None

        def likeness(table: _Table) -> tuple[int, int]:
            named = [_key(name) for name in table.names if name]
            return len(expected.intersection(named)), min(len(named), width or len(named))

        candidates = (
            _Table(path, delimiter, list(map(_composed, cells)), number)
            for delimiter in "\t;,"
            for number, cells in itertools.islice(_rows(path, delimiter, False), _HEADER_ROWS)
        )
        table = max(candidates, key=likeness, default=None)
        if table is None:
            raise SignbitError("it is empty")
        if not (expected or any(name and not decimals.readings(name) for name in table.names)):
            names = [str(at + 1) for at in range(len(table.names))]  # numbers alone: no header
            return _Table(path, table.delimiter, names, 0)
        return table

    def column(self, name: str) -> int:
        """Where a column is. Letter case matters only between names that differ in nothing else."""
        alike = self._positions.get(_key(name), [])
        found = [at for at in alike if self.names[at] == name] or alike
        require(found, f"it has no column {name!r}, only {listed(self.names)}")
        require(len(found) == 1, f"it has {len(found)} columns named {name!r}. Rename all but one")
        return found[0]

    def label_column(self, wanted: Wanted) -> int:
        """The one asked for, or the only one that the model does not take, or "label"."""
        if wanted.label:
            return self.column(wanted.label)
        taken = {_key(name) for name in wanted.columns}
        spare = [name for name in self.names if name and _key(name) not in taken]
        require(
            len(spare) == 1 or "label" in map(_key, spare),
            f"name the column of labels with --label. It has {listed(self.names)}",
        )
        return self.column(spare[0] if len(spare) == 1 else "label")

    def features(self, wanted: Wanted, label: int | None) -> list[int]:
        """The model's columns by name, or else every named column but the labels."""
        if wanted.columns:
            found = [self.column(name) for name in wanted.columns]
            require(label not in found, f"its labels, {wanted.label!r}, are an input of the model")
            return found
        found = [self.column(name) for at, name in enumerate(self.names) if name and at != label]
        require(found, "it has no column of features")
        return found

    def values(self, columns: Sequence[int]) -> tuple[np.ndarray, Sequence[int]]:
        mark = decimals.decimal_mark(cells[at] for _, cells in self._body() for at in columns)
        reads_as_python = mark == "." or (mark is None and self.delimiter != ";")
        values, rows = array("f"), array("q")
        for number, cells in self._body():
            rows.append(number)
            if reads_as_python and (plain := _plain_numbers([cells[at] for at in columns])):
                values.extend(plain)
                continue
            for at in columns:
                try:
                    values.append(decimals.parse(cells[at], mark, self.delimiter))
                except SignbitError as error:
                    raise SignbitError(f"{self._place(number, at)}: {error}") from None
        require(rows, "it has no rows below its header")
        return np.frombuffer(values, np.float32).reshape(len(rows), -1), rows

    def labels(self, column: int) -> np.ndarray:
        labels: list[str] = []
        spellings: dict[str, str] = {}
        for number, cells in self._body():
            # 1.0 is class 1.
            label = re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", _composed(cells[column]))
            require(
                label not in _NO_LABEL,
                f"{self._place(number, column)}: the label is missing ({label!r}). "
                "Name its class or delete the row",
            )
            first = spellings.setdefault(_spelling_key(label), label)
            require(
                first == label,
                f"{self._place(number, column)}: {label!r} is spelt {first!r} above. Use one form",
            )
            labels.append(first)
        require(
            _key(label) not in _SUMMARIES or labels.count(label) > 1,
            f"{self._place(number, column)}: {label!r} looks like a summary of the rows above. "
            "Delete the row",
        )
        return np.array(labels, object)

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            positions.setdefault(_key(name), []).append(at)
        return positions

    def _body(self) -> Iterator[Row]:
        """The rows below the header, each at least as long as it."""
        # An unnamed first column is the index that pandas and R write.
        unnamed = [at for at, name in enumerate(self.names) if at and not name]
        for number, cells in _rows(self.path, self.delimiter, True, self.header_row):
            cells += [""] * (len(self.names) - len(cells))
            for at in (*unnamed, *range(len(self.names), len(cells))):
                require(
                    not cells[at],
                    f"row {number}, column {at + 1}: {cells[at]!r:.60} has no header above it. "
                    "Name the column, or put quotes round a value that holds the delimiter",
                )
            yield number, cells

    def _place(self, row: int, column: int) -> str:
        return f"row {row}, column {self.names[column]!r}"


def _rows(path: Path, delimiter: str, strict: bool, skip: int = 0) -> Iterator[Row]:
    """The rows that are not blank, with their numbers."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        records = partial(csv.reader, file, delimiter=delimiter, skipinitialspace=True)
        number = skip
        try:
            for _ in itertools.islice(records(), skip):  # a title may be any text
                pass
            for number, record in enumerate(records(strict=strict), skip + 1):
                if any(cells := list(map(str.strip, record))):
                    yield number, cells
        except UnicodeDecodeError:
            raise SignbitError("it is not UTF-8 text. Save it as 'CSV UTF-8'") from None
        except csv.Error as error:
            # While the delimiter is unknown, a wrong one may make a cell of a whole long row.
            require(not strict, f"row {number + 1} is malformed ({error}). Check its quotes")


def _plain_numbers(cells: list[str]) -> list[float] | None:
    """The quick way to read a row, for the usual one that `float` reads rightly."""
    with suppress(ValueError):
        values = list(map(float, cells))
        if sum(map(abs, values)) <= decimals.LARGEST and "_" not in "".join(cells):
            return values
    return None


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _key(name: str) -> str:
    """What is left of a name without its letter case, letter width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _spelling_key(label: str) -> str:
    """Equal for labels that must be one class, typed two ways. Codes such as aa and Aa differ."""
    return label if len(label) <= 2 else "".join(filter(str.isprintable, _key(label))).rstrip(".")
