"""The numbers in a table's columns, whichever decimal mark it uses."""

import math
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from signbit.data.column_types import is_gap
from signbit.data.dataset import SPLIT_NAMES, Wanted
from signbit.data.decimals import readings
from signbit.data.options import DECIMAL_MARKS
from signbit.data.storage import visible
from signbit.data.table_file import SUFFIXES, TableFile
from signbit.errors import SignbitError, require

_LARGEST = float(np.finfo(np.float32).max)


def numbers_in(table: TableFile, columns: list[int], wanted: Wanted) -> dict[int, np.ndarray]:
    """Each column's values as float32, with NaN where one is missing."""
    # Where commas separate the cells, a point is a decimal point, unless it was not in training.
    usual = DECIMAL_MARKS.get(wanted.usual_decimal or "")
    is_plain_csv = table.source.delimiter == "," and usual != ","
    if table.source.delimiter == usual:  # the file suggests one mark and the model the other
        usual = None

    @cache
    def mark() -> str | None:
        given = DECIMAL_MARKS.get(wanted.options.decimal or "")
        return given or next(_marks_shown(table, columns), usual)

    values = array("f")
    for number, cells in table.body():
        if plain := _plain_numbers([cells[at] for at in columns], mark):
            values.extend(plain)
            continue
        for at in columns:
            try:
                values.append(_number(cells[at], mark(), is_plain_csv))
            except SignbitError as error:
                raise SignbitError(f"{table.place(number, at)}: {error}") from None
    every = np.frombuffer(values, np.float32)
    return {at: every[index :: len(columns)] for index, at in enumerate(columns)}


def _marks_shown(table: TableFile, columns: list[int]) -> Iterator[str]:
    """The decimal mark of each number that has one reading, here and then in the other splits."""
    names, folder = [table.names[at] for at in columns], table.path.parent
    others = filter(_is_split, visible(folder)) if _is_split(table.path) else ()
    for path in dict.fromkeys((table.path, *others)):
        with suppress(SignbitError):  # it is raised when that file's turn comes
            source = table if path == table.path else TableFile.at(path, names)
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
    values = readings(cell)
    if not values and is_gap(cell):
        return math.nan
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
