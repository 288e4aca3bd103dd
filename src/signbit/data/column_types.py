"""Telling a table's columns of numbers from those of categories, dates and free text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import Enum
from itertools import islice

from signbit.data.decimals import readings
from signbit.data.labels import FEW_VALUES, is_missing, plain
from signbit.data.table_file import TableFile

MAX_CATEGORIES = 100  # of one column. Its rarer texts count as missing.
_PAGE_ROWS = 1000
_GAP_WORDS = {"na", "none", "missing", "unknown"}  # among categories, these are categories

_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-zä]{0,6}\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d\d){1,2}|\d{4}-\d\d|\d\d?/\d{4}"
    rf"|\d\d?[-. ]+{_MONTH}(?:[-, ]+\d{{2,4}})?|{_MONTH}[- ]\d{{1,4}}(?:,? \d{{4}})?"
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m|z|utc|[-+]\d\d:?\d\d)?"
_DATE = re.compile(rf"(?:[a-z]+day, )?(?:{_DAY})(?:[t, ]+{_TIME})?|{_TIME}", re.IGNORECASE)
_IDENTIFIER = re.compile(r"(?i:index|unnamed: [\d.]+|(.*[ _.])?id)|.*[a-z]I[dD]")
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?[^\d\s]{1,5}")


class Holds(Enum):
    """What a column holds, in the words of a note."""

    NUMBERS = "numbers"
    CATEGORIES = "categories"
    DATES = "dates"
    FREE_TEXT = "free text"


def texts_in(table: TableFile, columns: Sequence[int]) -> dict[int, Counter[str]]:
    """For each of the `columns` that has more than numbers and gaps, the cells that it has."""
    worded: set[int] = set()
    rows = (cells for _, cells in table.body())
    while page := list(islice(rows, _PAGE_ROWS)):
        rest = set(columns) - worded
        worded |= {at for at in rest if not _are_numbers({cells[at] for cells in page})}
    if not worded:
        return {}
    counts: dict[int, Counter[str]] = {at: Counter() for at in sorted(worded)}
    for _, cells in table.body():
        for at, count in counts.items():
            count[cells[at]] += 1
    return {
        at: Counter({text: n for text, n in count.items() if not is_missing(text)})
        for at, count in counts.items()
    }


def kind_of(counts: Counter[str]) -> Holds:
    """Numbers with a few words among them stay numbers, so that those words are refused."""
    filled = Counter({text: n for text, n in counts.items() if not is_gap(text)})
    words = Counter({text: n for text, n in filled.items() if not readings(text)})
    cells, numbers = filled.total(), len(filled) - len(words)

    def mostly(pattern: re.Pattern[str]) -> bool:
        return 2 * sum(n for text, n in words.items() if pattern.fullmatch(text)) > cells

    if mostly(_DATE):
        return Holds.DATES
    if 2 * words.total() < cells:
        # Such as 2, 3, 4 and "5 or more", or tickets of which some have letters.
        are_codes = numbers <= FEW_VALUES or len(words) > FEW_VALUES
        if not are_codes or words.total() < max(3, cells / 10):
            return Holds.NUMBERS
    if len(words) > FEW_VALUES and mostly(_WITH_UNIT):
        return Holds.NUMBERS
    distinct = len(set(map(spelling_key, counts)))
    return Holds.FREE_TEXT if distinct > max(5, counts.total() / 2) else Holds.CATEGORIES


def categories_of(counts: Counter[str]) -> tuple[str, ...]:
    """The commonest texts, each in its commonest spelling, sorted."""
    spellings: dict[str, str] = {}
    totals: Counter[str] = Counter()
    for text, count in counts.most_common():
        key = spelling_key(text)
        spellings.setdefault(key, unicodedata.normalize("NFC", text))
        totals[key] += count
    return tuple(sorted(spellings[key] for key, _ in totals.most_common(MAX_CATEGORIES)))


def spelling_key(text: str) -> str:
    """Equal for all the spellings of a category. Letters and genotypes differ by case alone."""
    if len(set(key := plain(text))) <= 1:
        return unicodedata.normalize("NFC", text)
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", key)


def is_gap(cell: str) -> bool:
    """Whether a cell among numbers says that there is none."""
    return is_missing(cell) or cell.lower() in _GAP_WORDS


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def is_identifier(name: str) -> bool:
    """Whether a column of this name only tells rows apart. pandas leaves its index unnamed."""
    return not name or _IDENTIFIER.fullmatch(name) is not None


def _are_numbers(cells: Iterable[str]) -> bool:
    with suppress(ValueError):  # the quick way, for the usual column
        return bool(list(map(float, cells)))
    return all(readings(cell) or is_gap(cell) for cell in cells)
