import sys
from datetime import date

import pytest
from workbooks import ods_parts, write_parts, write_workbook, xlsx_parts

from signbit import SignbitError, data
from signbit.data import ReadOptions, spreadsheet

ROWS = [
    ["Pets"],
    [],
    ["seen", "length", "coat", "kind"],
    [date(2024, 2, 1), 1.234, "short", "cat"],
    [date(2024, 2, 2), None, "long", 7],
    [date(2024, 2, 3), "2,5", "short", "cat"],
]


@pytest.fixture(params=["a.xlsx", "a.ods"])
def path(request, tmp_path):
    return tmp_path / request.param


def test_a_workbook_gives_what_its_csv_file_would(path):
    write_workbook(path, Notes=[["by", "Ann"]], Empty=[], Pets=ROWS)
    dataset = data.read(path, "kind")
    assert dataset.columns == ("length", "length is missing", "coat=long", "coat=short")
    assert dataset.classes == ("7", "cat") and dataset.notes == ("left out column 'seen' (dates)",)
    # A stored number has no decimal mark, whichever the numbers typed as text have.
    assert dataset.train.x[[0, 2], 0] == pytest.approx([1.234, 2.5])
    assert dataset.train.x[:, 1:].tolist() == [[0, 0, 1], [1, 1, 0], [0, 0, 1]]


def test_several_tables_need_a_choice(path):
    write_workbook(path, Old=ROWS, New=ROWS[:-1])
    with pytest.raises(SignbitError, match=r"'Old', 'New'.*--sheet"):
        data.read(path, "kind")
    assert len(data.read(path, "kind", options=ReadOptions(sheet="new")).train) == 2
    with pytest.raises(SignbitError, match="no sheet 'x', only 'Old', 'New'"):
        data.read(path, "kind", options=ReadOptions(sheet="x"))


def test_a_refusal_names_the_row_that_the_sheet_shows(path):
    write_workbook(path, Pets=[*ROWS, [None, "tall", "long", "cat"]])
    with pytest.raises(SignbitError, match="row 7, column 'length': 'tall'"):
        data.read(path, "kind")


def test_damage_is_refused(path):
    whole = write_workbook(path, Pets=ROWS).read_bytes()
    at = whole.index(b"PK\1\2") + 6  # the version of ZIP that it needs
    for content in (whole[:-30], whole[:at] + b"\x7f" + whole[at + 1 :], b"a,kind\n1,x\n", b""):
        path.write_bytes(content)
        with pytest.raises(SignbitError, match="not a workbook"):
            data.read(path, "kind")


@pytest.mark.parametrize(("limit", "value"), [("MAX_CELLS", 23), ("MAX_UNPACKED_BYTES", 500)])
def test_limits(path, monkeypatch, limit, value):
    monkeypatch.setattr(spreadsheet, limit, value)
    with pytest.raises(SignbitError, match=f"past the limit of {value}"):
        data.read(write_workbook(path, Pets=ROWS), "kind")


REPEATED = (
    '<table:table-row table:number-rows-repeated="{}">'
    '<table:table-cell table:number-columns-repeated="{}" '
)
FIRST_CELL = "<table:table-row><table:table-cell "


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit a process's memory")
@pytest.mark.parametrize(
    ("name", "sheets", "edits"),
    [
        ("a.xlsx", 1, {"<c><v>7": '<c r="XFD1048576"><v>7'}),
        ("a.xlsx", 1, {"<c><v>7": '<c r="CA1000000"><v>7'}),
        ("a.xlsx", 30, {"<c><v>7": '<c r="D1000000"><v>7'}),
        ("a.ods", 1, {FIRST_CELL: REPEATED.format(99999, 9999)}),
        ("a.ods", 1, {FIRST_CELL: REPEATED.format(1000, 100), "seen": "x" * 30_000}),
    ],
)
def test_a_small_file_that_would_take_gigabytes_is_never_loaded(
    tmp_path, monkeypatch, name, sheets, edits
):
    make = xlsx_parts if name == "a.xlsx" else ods_parts
    parts = make({f"Pets {number}": ROWS for number in range(sheets)})
    for old, new in edits.items():
        parts = {file: text.replace(old, new) for file, text in parts.items()}
    monkeypatch.setattr(spreadsheet, "_sheet", None)
    with pytest.raises(SignbitError, match="limit"):
        data.read(write_parts(tmp_path / name, parts), "kind")
