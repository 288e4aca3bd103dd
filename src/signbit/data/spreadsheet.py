"""The rows of a workbook's sheets, as text."""

import subprocess
import sys
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from signbit.data.dataset import folded, listed
from signbit.data.decimals import StoredNumber
from signbit.data.storage import MAX_INFLATION, MEMORY_BYTES
from signbit.errors import SignbitError, require

SUFFIXES = (".xlsx", ".xlsm", ".ods")
MAX_UNPACKED_BYTES = 2**30
MAX_CELLS = 20_000_000  # in the rectangle round a sheet's values
_REHEARSAL = """
import contextlib, resource, sys, python_calamine
limit, path, *numbers = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
with contextlib.suppress(ValueError):  # the system's own limit is lower
    resource.setrlimit(resource.RLIMIT_DATA, (int(limit), int(limit)))
book = python_calamine.load_workbook(path)
sheets = [book.get_sheet_by_index(int(number), load_merged_cells=False) for number in numbers]
"""


def sheets(path: Path, name: str | None) -> list[CalamineSheet]:
    """The sheet of this name, or else all that are visible."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        require(
            size <= MAX_UNPACKED_BYTES,
            f"it unpacks to {size:,} bytes, past the limit of {MAX_UNPACKED_BYTES:,}. "
            "Save its sheet as 'CSV UTF-8'",
        )
        _rehearse(path, sheets=[])  # opening an .ods file reads all of it
        with CalamineWorkbook.from_path(path) as book:
            names = _chosen(book, name)
            _rehearse(path, sheets=list(map(book.sheet_names.index, names)))
            return [_sheet(book, each) for each in names]
    except (zipfile.BadZipFile, NotImplementedError, ValueError, CalamineError) as error:
        raise SignbitError(
            f"it is damaged, too large, locked or not a workbook ({error})"
        ) from None


def rows(sheet: CalamineSheet, header_row: int | None) -> Iterator[list[str]]:
    """The rows below a header, or else every row."""
    every = sheet.iter_rows() if sheet.start else ()
    return (list(map(_text, row)) for row in islice(every, header_row, None))


def _rehearse(path: Path, sheets: list[int]) -> None:
    """Read these sheets in a process whose memory is limited, which only Linux can do.

    Calamine tells a sheet's size only after it has filled it. One stray cell, or a text that is
    repeated, can take gigabytes.
    """
    if sys.platform != "linux":
        return
    limit = MEMORY_BYTES + MAX_INFLATION * path.stat().st_size
    command = [sys.executable, "-P", "-c", _REHEARSAL, *map(str, (limit, path, *sheets))]
    child = subprocess.run(command, capture_output=True, text=True, errors="replace")
    require(
        child.returncode >= 0,  # else it was aborted
        f"reading it takes memory past the limit of {limit:,} bytes for a file of its size. "
        "Delete any stray cells, or save its sheet as 'CSV UTF-8'",
    )
    if child.returncode:
        raise CalamineError(child.stderr.strip().rpartition("\n")[2])


def _chosen(book: CalamineWorkbook, name: str | None) -> list[str]:
    every = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if name is None:
        return [sheet.name for sheet in every if sheet.visible == SheetVisibleEnum.Visible]
    found = [sheet.name for sheet in every if folded(sheet.name) == folded(name)]
    require(found, f"it has no sheet {name!r}, only {listed([sheet.name for sheet in every])}")
    return found


def _sheet(book: CalamineWorkbook, name: str) -> CalamineSheet:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    require(
        sheet.height * sheet.width <= MAX_CELLS,
        f"sheet {name!r} spans {sheet.height:,} rows and {sheet.width:,} columns, past the "
        f"limit of {MAX_CELLS:,} cells. Delete any stray cells, or save it as 'CSV UTF-8'",
    )
    return sheet


def _text(cell: object) -> str:
    if type(cell) in (int, float):
        return StoredNumber(repr(cell).removesuffix(".0"))
    return str(cell).strip()
