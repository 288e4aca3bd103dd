"""Numbers as spreadsheets write them: 1234.5, 1,234.5, 1.234,5, 1 234,5, $1,200 or 12%."""

import re

_SPACES = (
    " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
)
_MINUS = "\N{MINUS SIGN}"
_CURRENCY = re.compile(rf"^([-+{_MINUS}]?)[$€£¥₹][{_SPACES}]?|[{_SPACES}]?[$€£¥₹]$")


class StoredNumber(str):
    """The text of a number that a workbook stores as a number, whatever its decimal mark."""


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)"
    return re.compile(rf"[-+{_MINUS}]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {
    mark: str.maketrans({**dict.fromkeys(".," + _SPACES), mark: ".", _MINUS: "-"}) for mark in ".,"
}


def readings(cell: str) -> dict[str, float]:
    """A cell's value under each decimal mark that makes it a number."""
    if isinstance(cell, StoredNumber):
        return dict.fromkeys(_PATTERNS, float(cell))
    cell, divisor = _CURRENCY.sub(r"\1", cell), 1
    if cell.endswith("%"):  # a share, as a workbook stores it
        cell, divisor = cell[:-1].rstrip(), 100
    return {
        mark: float(cell.translate(_PLAIN[mark])) / divisor
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(cell)
    }
