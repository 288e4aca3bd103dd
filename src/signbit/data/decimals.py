"""Numbers as spreadsheets write them: 1234.5, 1,234.5, 1.234,5 or 1 234,5."""

import re
from collections.abc import Iterable

import numpy as np

from signbit.errors import require

LARGEST = float(np.finfo(np.float32).max)

_SPACES = (
    " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
)
_MINUS = "\N{MINUS SIGN}"


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)"
    return re.compile(rf"[-+{_MINUS}]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {
    mark: str.maketrans({**dict.fromkeys(".," + _SPACES), mark: ".", _MINUS: "-"}) for mark in ".,"
}


def readings(cell: str) -> dict[str, float]:
    """A cell's value under each decimal mark that makes it a number."""
    return {
        mark: float(cell.translate(_PLAIN[mark]))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(cell)
    }


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first number that can be read one way only."""
    for cell in cells:
        if ("." in cell or "," in cell) and len(values := readings(cell)) == 1:
            return next(iter(values))
    return None


def parse(cell: str, mark: str | None, delimiter: str) -> float:
    """A cell's value. `mark` is the table's decimal mark, if any of its numbers shows it."""
    require(cell, "the value is missing. Fill it in or delete the row")
    values = readings(cell)
    require(values, f"{cell!r:.60} is not a number. Correct it, or delete the row or the column")
    # Semicolons separate cells where the comma is the decimal mark, so there 1.234 is in doubt too.
    in_doubt = len(set(values.values())) > 1 and ("," in cell or delimiter == ";")
    require(
        mark or not in_doubt,
        f"{cell!r:.60} could be a fraction or a count of thousands. "
        "Save the table with decimal points, commas between cells and no thousands separators",
    )
    mark = mark or "."
    require(mark in values, f"{cell!r:.60} does not use {mark!r} for decimals, as other cells do")
    require(abs(values[mark]) <= LARGEST, f"{cell!r:.60} is too large for float32")
    return values[mark]
