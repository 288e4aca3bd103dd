"""Tables: which columns are features, and the inputs and labels that the cells give."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from signbit.columns import Column, input_names
from signbit.data.column_types import (
    Holds,
    categories_of,
    is_identifier,
    kind_of,
    spelling_key,
    texts_in,
)
from signbit.data.dataset import Labelled, Loaders, Wanted, folded, listed
from signbit.data.decimals import readings
from signbit.data.labels import FEW_VALUES, are_measurements, is_missing, labelled
from signbit.data.table_file import SUFFIXES, TableFile
from signbit.data.table_labels import label_columns
from signbit.data.table_numbers import numbers_in
from signbit.errors import SignbitError, require
from signbit.files import reading

MAX_INPUTS = 100_000  # that one row gives
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean"}
_COUNTED_ROWS = 20  # in fewer, a feature's values may be consecutive by chance
_NO_FEATURES = (
    "it has no features besides identifiers, dates and free text. To use one, pass --keep"
)

Numbers = dict[int, np.ndarray]  # by column


def find(path: Path, wanted: Wanted) -> Loaders:
    """A table, as one split."""
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return {}
    with reading(path, csv.Error):
        table = _opened(path, wanted, wanted.labels or ["label"])
        labels = label_columns(table, wanted)
        return {"all": partial(_load, table, labels, wanted)}


def read_samples(path: Path, wanted: Wanted) -> tuple[np.ndarray, Sequence[int], list[str]]:
    """The inputs that a model takes, the number of each one's row, and notes on odd cells."""
    with reading(path, csv.Error):
        table = _opened(path, wanted, ())
        rows = _row_numbers(table)
        columns, numbers, _ = _features(table, wanted, labels=[], targets=[])
        x, notes = _inputs(table, columns, numbers, rows)
        return x, rows, notes


def column_names(path: Path, wanted: Wanted) -> list[str]:
    """The names in the header, or with no header 1, 2, 3..."""
    with reading(path, csv.Error):
        return _opened(path, wanted, ()).names


def numeric_names(path: Path, wanted: Wanted) -> list[str]:
    """Those of the features that hold numbers."""
    with reading(path, csv.Error):
        table = _opened(path, wanted, ())
        columns, _ = _typed_columns(table, wanted, list(map(table.column, wanted.labels)))
        names = [column.name for column in columns.values() if not column.categories]
        require(names, "it has no column of numbers")
        return names


def _opened(path: Path, wanted: Wanted, labels: Sequence[str]) -> TableFile:
    expected = [column.name for column in wanted.columns] or labels
    return TableFile.at(path, expected, wanted.options.sheet).numbered_if_headless(expected)


def _load(table: TableFile, labels: list[int], wanted: Wanted) -> Labelled:
    with reading(table.path, csv.Error):
        rows = _row_numbers(table)
        texts = list(table.cells(labels[0])) if labels else []
        targets = labels if len(labels) > 1 or _may_be_measured(texts, wanted) else []
        columns, numbers, reasons = _features(table, wanted, labels, targets)
        x, notes = _inputs(table, columns, numbers, rows)
        for at in targets:
            _refuse_gaps(table, at, numbers[at], rows, "label")
        if len(targets) > 1 or (targets and are_measurements(numbers[targets[0]], wanted, True)):
            y = np.stack([numbers[at] for at in targets], 1)
            data = Labelled(x, y, tuple(table.names[at] for at in targets))
        elif labels:
            data = labelled(x, texts, wanted, lambda index: table.place(rows[index], labels[0]))
        else:
            data = Labelled.normal(x)
    unused = sorted({*range(len(table.names))} - {*labels, *columns})
    if unused and not wanted.columns:
        shown = (f"column {table.names[at] or at + 1!r}{reasons.get(at, '')}" for at in unused)
        notes.insert(0, f"left out {', '.join(shown)}")
    return replace(data, columns=tuple(columns.values()), notes=(*notes, *data.notes))


def _features(
    table: TableFile, wanted: Wanted, labels: list[int], targets: list[int]
) -> tuple[dict[int, Column], Numbers, dict[int, str]]:
    """The features' columns, their numbers and the `targets`', and why others were left out."""

    def numbers_of(columns: dict[int, Column]) -> Numbers:
        numeric = [at for at, column in columns.items() if not column.categories]
        return numbers_in(table, numeric + targets, wanted)

    if wanted.columns or wanted.shape:  # a model or the training split has fixed them
        columns = _fixed_columns(table, wanted, labels)
        return columns, numbers_of(columns), {}
    columns, reasons = _typed_columns(table, wanted, labels)
    numbers = numbers_of(columns)
    columns = _informative(table, columns, numbers, wanted)
    require(columns, _NO_FEATURES)
    return columns, numbers, reasons


def _may_be_measured(labels: list[str], wanted: Wanted) -> bool:
    """Whether labels are to be read as numbers, though a few may be mistyped."""
    if wanted.task:
        return wanted.task == "regression"
    distinct = set(labels)
    numbers = [values for values in map(readings, distinct) if values]
    has_fractions = any(value % 1 for values in numbers for value in values.values())
    are_all = len(numbers) == sum(not is_missing(text) for text in distinct)
    is_varied = len(numbers) > FEW_VALUES or (are_all and len(numbers) > FEW_VALUES // 2)
    return 2 * len(numbers) > len(distinct) and (has_fractions or is_varied)


def _candidates(table: TableFile, wanted: Wanted, labels: list[int]) -> list[int]:
    """All but the labels and identifiers."""
    kept = set(map(table.column, wanted.options.keep))
    unwanted = {*labels, *map(table.column, wanted.options.ignore)}
    found = [
        table.column(name)
        for at, name in enumerate(table.names)
        if at not in unwanted and (at in kept or not is_identifier(name))
    ]
    require(found, _NO_FEATURES)
    return found


def _fixed_columns(table: TableFile, wanted: Wanted, labels: list[int]) -> dict[int, Column]:
    """A model's columns by name, or if it has no names, every candidate as plain numbers."""
    if not wanted.columns:
        return {at: Column(table.names[at]) for at in _candidates(table, wanted, labels)}
    columns = {table.column(column.name): column for column in wanted.columns}
    both = [table.names[at] for at in labels if at in columns]
    require(not both, f"its labels, {listed(both)}, are an input of the model")
    return columns


def _typed_columns(
    table: TableFile, wanted: Wanted, labels: list[int]
) -> tuple[dict[int, Column], dict[int, str]]:
    """The candidates that hold numbers or categories, and what each of the others holds."""
    candidates = _candidates(table, wanted, labels)
    texts, kept = texts_in(table, candidates), set(map(table.column, wanted.options.keep))
    columns, reasons = {}, {}
    for at in candidates:
        kind = kind_of(texts[at]) if at in texts else Holds.NUMBERS
        if kind is Holds.NUMBERS:
            columns[at] = Column(table.names[at])
        elif kind is Holds.CATEGORIES or at in kept:
            columns[at] = Column(table.names[at], categories_of(texts[at]))
        else:
            reasons[at] = f" ({kind.value})"
    return columns, reasons


def _informative(
    table: TableFile, columns: dict[int, Column], numbers: Numbers, wanted: Wanted
) -> dict[int, Column]:
    """The columns that are neither empty nor row numbers, with what stands for a missing number."""
    kept, found = set(map(table.column, wanted.options.keep)), {}
    for at, column in columns.items():
        if column.categories:
            found[at] = column
            continue
        gaps = np.isnan(numbers[at])
        if not gaps.all() and (at in kept or not _counts_rows(numbers[at])):
            median = np.quantile(numbers[at][~gaps], 0.5, method="nearest")
            fill = float(str(median))  # as it was typed: 0.1, and not 0.10000000149
            found[at] = replace(column, fill=fill, has_gaps=bool(gaps.any()))
    return found


def _inputs(
    table: TableFile, columns: dict[int, Column], numbers: Numbers, rows: Sequence[int]
) -> tuple[np.ndarray, list[str]]:
    """The model's inputs for each row, and notes on cells of a kind that it has not learnt from."""
    count = len(input_names(columns.values()))
    require(count <= MAX_INPUTS, f"a row gives {count:,} inputs, past the limit of {MAX_INPUTS:,}")
    x, start, notes = np.empty((len(rows), count), np.float32), 0, []
    indices, unknown = _category_indices(table, columns, len(rows))
    for at, column in columns.items():
        cells = indices[at] if column.categories else numbers[at]
        if unknown.get(at):
            texts = [text for text, _ in unknown[at].most_common()]
            notes.append(f"column {column.name!r}: took {listed(texts, 3)} as missing")
        elif not column.categories and column.fill is None:
            _refuse_gaps(table, at, cells, rows, "value")
        elif not (column.categories or column.has_gaps) and np.isnan(cells).any():
            notes.append(f"column {column.name!r}: took missing cells as {column.fill:g}")
        x[:, start : start + len(column.inputs)] = column.encoded(cells)
        start += len(column.inputs)
    return x, notes


def _category_indices(
    table: TableFile, columns: dict[int, Column], rows: int
) -> tuple[Numbers, dict[int, Counter[str]]]:
    """For each column of categories, each cell's index or NaN, and the texts that have none."""
    known = {
        at: {spelling_key(name): index for index, name in enumerate(column.categories)}
        for at, column in columns.items()
        if column.categories
    }
    if not known:
        return {}, {}
    indices = {at: np.full(rows, np.nan, np.float32) for at in known}
    unknown: dict[int, Counter[str]] = {at: Counter() for at in known}
    key_of = cache(spelling_key)
    for row, (_, cells) in enumerate(table.body()):
        for at, positions in known.items():
            if (index := positions.get(key_of(cells[at]))) is not None:
                indices[at][row] = index
            elif not is_missing(cells[at]):
                unknown[at][cells[at]] += 1
    return indices, unknown


def _refuse_gaps(
    table: TableFile, column: int, values: np.ndarray, rows: Sequence[int], what: str
) -> None:
    if (gaps := np.isnan(values)).any():
        place = table.place(rows[gaps.argmax()], column)
        raise SignbitError(f"{place}: the {what} is missing. Fill it in or delete the row")


def _row_numbers(table: TableFile) -> list[int]:
    """The number of each row of data. A last row that sums up the others is refused."""
    rows, last = [], []
    for number, cells in table.body():
        rows.append(number)
        last = cells
    require(rows, "it has no rows below its header")
    for at, cell in enumerate(last):
        if len(rows) > 1 and folded(cell).rstrip(":") in _SUMMARIES:
            require(
                sum(other == cell for other in table.cells(at)) > 1,
                f"{table.place(rows[-1], at)}: {cell!r} looks like a summary of the rows above. "
                "Delete the row",
            )
    return rows


def _counts_rows(column: np.ndarray) -> bool:
    """Whether these are row numbers, though rows may have been sorted or some deleted."""
    steps = np.diff(np.sort(column.astype(np.float64)))
    return len(column) >= _COUNTED_ROWS and steps.min() == 1 == np.median(steps)
