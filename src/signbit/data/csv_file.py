"""The rows of a CSV file."""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from signbit.errors import SignbitError, require

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
DELIMITERS = "\t;,"


def rows(path: Path, delimiter: str, header_row: int | None) -> Iterator[list[str]]:
    """The rows below a header, where quotes must be right, or else every row."""
    number, strict = header_row or 0, header_row is not None
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = partial(csv.reader, file, delimiter=delimiter, skipinitialspace=True)
        try:
            for _ in islice(reader(), number):  # a title above the header may have stray quotes
                pass
            for record in reader(strict=strict):
                number += 1
                yield list(map(str.strip, record))
        except UnicodeDecodeError:
            raise SignbitError("it is not UTF-8 text. Save it as 'CSV UTF-8'") from None
        except csv.Error as error:
            # While the delimiter is unknown, a wrong one may make a cell of a whole long row.
            require(not strict, f"row {number + 1} is malformed ({error}). Check its quotes")
