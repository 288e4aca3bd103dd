"""Tables: which columns are features and labels, and the values in them."""

import csv
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import compress
from pathlib import Path

import numpy as np

from signbit.data.csv_file import CsvFile
from signbit.data.dataset import SPLIT_NAMES, Labelled, Loaders, Wanted, folded, listed
from signbit.data.decimals import readings
from signbit.data.labels import labelled
from signbit.data.options import DECIMAL_MARKS
from signbit.data.storage import visible
from signbit.errors import SignbitError, require
from signbit.files import reading

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_LARGEST = float(np.finfo(np.float32).max)
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean"}
_IDENTIFIER = re.compile(r"(?i:index|unnamed: [\d.]+|(.*[ _.])?id)|.*[a-z]I[dD]|")
_COUNTED_ROWS = 20  # in fewer, a feature's values may be consecutive by chance
_NO_FEATURES = "it has no features besides row numbers and identifiers. To use one, pass --keep"


def find(path: Path, wanted: Wanted) -> Loaders:
    """A table, as one split."""
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return {}
    with reading(path, csv.Error):
        table = CsvFile.at(path, wanted.columns or [wanted.label or "label"])
        return {"all": partial(_load, table, _label_column(table, wanted), wanted)}


def read_samples(path: Path, wanted: Wanted) -> tuple[np.ndarray, Sequence[int]]:
    """The features that a model takes, and the number of each one's row."""
    with reading(path, csv.Error):
        table = CsvFile.at(path, wanted.columns)
        if not wanted.columns and all(map(readings, table.names)):  # numbers alone: no header
            names = [str(at + 1) for at in range(len(table.names))]
            table = replace(table, header_row=table.header_row - 1, names=names)
        x, rows = _values(table, _features(table, wanted, None), wanted)
        _refuse_summary(table, 0, [cells[0] for _, cells in table.body()], rows)
        return x, rows


def _load(table: CsvFile, label: int, wanted: Wanted) -> Labelled:
    with reading(table.path, csv.Error):
        features = _features(table, wanted, label)
        x, rows = _values(table, features, wanted)
        if not (wanted.columns or wanted.shape):  # nothing has fixed the features yet
            kept = set(map(table.column, wanted.options.keep))
            used = [at in kept or not _counts_rows(x[:, i]) for i, at in enumerate(features)]
            require(any(used), _NO_FEATURES)
            x, features = x if all(used) else x[:, used], list(compress(features, used))
        texts = [cells[label] for _, cells in table.body()]
        _refuse_summary(table, label, texts, rows)
        data = labelled(x, texts, wanted, lambda index: table.place(rows[index], label))
    columns = tuple(table.names[at] for at in features)
    unused = sorted({*range(len(table.names))} - {label, *features})
    shown = ", ".join(f"column {table.names[at] or at + 1!r}" for at in unused)
    notes = (f"left out {shown}",) if unused and not wanted.columns else ()
    return replace(data, columns=columns, notes=notes + data.notes)


def _label_column(table: CsvFile, wanted: Wanted) -> int:
    """The one asked for, or the only one that the model does not take, or "label"."""
    if wanted.label:
        return table.column(wanted.label)
    taken = set(map(folded, (*wanted.columns, *wanted.options.ignore)))
    spare = [name for name in table.names if name and folded(name) not in taken]
    spare = [name for name in spare if not _IDENTIFIER.fullmatch(name)] or spare
    is_clear = wanted.columns and len(spare) == 1
    require(
        is_clear or "label" in map(folded, spare),
        f"name the column of labels with --label. It has {listed(table.names)}",
    )
    return table.column(spare[0] if is_clear else "label")


def _features(table: CsvFile, wanted: Wanted, label: int | None) -> list[int]:
    """The model's columns by name, or else all but the labels and identifiers."""
    if wanted.columns:
        found = list(map(table.column, wanted.columns))
        require(label not in found, f"its labels, {wanted.label!r}, are an input of the model")
        return found
    kept = set(map(table.column, wanted.options.keep))
    unwanted = {label, *map(table.column, wanted.options.ignore)}
    found = [
        table.column(name)
        for at, name in enumerate(table.names)
        if at not in unwanted and (at in kept or not _IDENTIFIER.fullmatch(name))
    ]
    require(found, _NO_FEATURES)
    return found


def _refuse_summary(table: CsvFile, column: int, texts: list[str], rows: Sequence[int]) -> None:
    *above, last = texts
    require(
        folded(last) not in _SUMMARIES or last in above or not above,
        f"{table.place(rows[-1], column)}: {last!r} looks like a summary of the rows above. "
        "Delete the row",
    )


def _counts_rows(column: np.ndarray) -> bool:
    """Whether these are row numbers, though rows may have been sorted or some deleted."""
    steps = np.diff(np.sort(column.astype(np.float64)))
    return len(column) >= _COUNTED_ROWS and steps.min() == 1 == np.median(steps)


def _values(table: CsvFile, columns: list[int], wanted: Wanted) -> tuple[np.ndarray, Sequence[int]]:
    # Where commas separate the cells, a point is a decimal point, unless it was not in training.
    usual = DECIMAL_MARKS.get(wanted.usual_decimal or "")
    is_plain_csv = table.delimiter == "," and usual != ","
    if table.delimiter == usual:  # the file suggests one mark and the model the other
        usual = None

    @cache
    def mark() -> str | None:
        given = DECIMAL_MARKS.get(wanted.options.decimal or "")
        return given or next(_marks_shown(table, columns), usual)

    values, rows = array("f"), array("q")
    for number, cells in table.body():
        rows.append(number)
        if plain := _plain_numbers([cells[at] for at in columns], mark):
            values.extend(plain)
            continue
        for at in columns:
            try:
                values.append(_number(cells[at], mark(), is_plain_csv))
            except SignbitError as error:
                raise SignbitError(f"{table.place(number, at)}: {error}") from None
    require(rows, "it has no rows below its header")
    return np.frombuffer(values, np.float32).reshape(len(rows), -1), rows


def _marks_shown(table: CsvFile, columns: list[int]) -> Iterator[str]:
    """The decimal mark of each number that has one reading, here and then in the other splits."""
    names, folder = [table.names[at] for at in columns], table.path.parent
    others = filter(_is_split, visible(folder)) if _is_split(table.path) else ()
    for path in dict.fromkeys((table.path, *others)):
        with suppress(SignbitError):  # it is raised when that file's turn comes
            source = table if path == table.path else CsvFile.at(path, names)
            places = list(map(source.column, names))
            for _, cells in source.body():
                found = (readings(cells[at]) for at in places if not cells[at].isdecimal())
                yield from (mark for values in found if len(values) == 1 for mark in values)


def _is_split(path: Path) -> bool:
    return path.stem.lower() in SPLIT_NAMES and path.suffix.lower() in SUFFIXES


def _plain_numbers(cells: list[str], mark: Callable[[], str | None]) -> list[float] | None:
    """The quick way to read a row, for the usual one that `float` reads rightly."""
    with suppress(ValueError):
        values, text = list(map(float, cells)), "".join(cells)
        if sum(map(abs, values)) <= _LARGEST and "_" not in text:
            return values if "." not in text or mark() == "." else None
    return None


def _number(cell: str, mark: str | None, is_plain_csv: bool) -> float:
    require(cell, "the value is missing. Fill it in or delete the row")
    values = readings(cell)
    require(values, f"{cell!r:.60} is not a number. Correct it, or --ignore the column")
    require(
        mark or len(set(values.values())) == 1 or (is_plain_csv and "," not in cell),
        f"{cell!r:.60} could be a fraction or a count of thousands. "
        "Pass --decimal point or --decimal comma",
    )
    mark = mark or "."
    require(mark in values, f"{cell!r:.60} does not use {mark!r} for decimals, as the table does")
    require(abs(values[mark]) <= _LARGEST, f"{cell!r:.60} is too large for float32")
    return values[mark]
