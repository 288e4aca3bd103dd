import csv

import numpy as np
import pytest

from signbit import SignbitError, data
from signbit.data import ReadOptions, column_types, table

ROWS = 60


def write(path, **columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=False)])
    return path


@pytest.fixture
def read(tmp_path):
    """A table with a column `c` of these cells, repeated, and one ordinary feature after it."""

    def write_and_read(cells, **options):
        path = write(tmp_path / "a.csv", c=cells * ROWS, a=[0.5] * ROWS, label="xy" * ROWS)
        return data.read(path, options=ReadOptions(**options))

    return write_and_read


def test_text_becomes_a_flag_for_each_category(read):
    dataset = read(["red", "Blue", "RED. ", "red", "", "n/a"])
    assert dataset.columns == ("c=Blue", "c=red", "a") and not dataset.notes
    assert dataset.train.x[:6, :2].tolist() == [[0, 1], [1, 0], [0, 1], [0, 1], [0, 0], [0, 0]]


def test_a_letter_is_one_category_however_its_accent_is_stored(read):
    dataset = read(["e\N{COMBINING ACUTE ACCENT}", "é", "e"])
    assert dataset.train.x[:3, :2].tolist() == [[0, 1], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    "cells", [["A", "a"], ["2", "3", "4", "5more"], ["FALSE", "TRUE"], ["none", "some"]]
)
def test_letters_codes_and_words_for_nothing_are_categories(read, cells):
    assert read(cells).table[0].categories == tuple(cells)


@pytest.mark.parametrize("gap", ["", "NA", "nan", "?", "-", "None", "#DIV/0!", "unknown"])
def test_a_missing_number_is_the_median_with_a_flag(read, gap):
    dataset = read(["1.5", "70", gap, "2"])
    assert dataset.columns == ("c", "c is missing", "a")
    assert dataset.train.x[:4, :2].tolist() == [[1.5, 0], [70, 0], [2, 1], [2, 0]]


def test_money_and_shares_are_numbers(read):
    cells = ["$1,200.50", "-\u00a33", "4 \u20ac", "12.5%"]
    assert read(cells).train.x[:4, 0].tolist() == [1200.5, -3, 4, 0.125]


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        *[
            ([text], " (dates)")
            for text in (
                *("2024-02-01", "2024-02-01T08:30:00Z", "01/02/2024", "1.2.24", "2/1/2024 8:30 PM"),
                *("1-Feb-24", "Feb 1, 2024", "1 February 2024", "08:30:15", "2024-02"),
            )
        ],
        ([f"Customer {n} called back" for n in range(ROWS)], " (free text)"),
        ([f"PC {n}" if n % 5 < 2 else str(3000 + 7 * n) for n in range(ROWS)], " (free text)"),
        ([""], ""),
    ],
)
def test_dates_free_text_and_empty_columns_are_left_out_and_named(read, cells, reason):
    dataset = read(cells)
    assert dataset.columns == ("a",) and dataset.notes == (f"left out column 'c'{reason}",)


def test_dates_can_be_kept_as_categories(read):
    assert read(["2024-02", "2024-03"], keep=["c"]).columns == ("c=2024-02", "c=2024-03", "a")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([*map(str, range(0, 90, 3)), "1O"], "row 32, column 'c': '1O'"),
        ([f"{n}.5 kg" for n in range(ROWS)], "row 2, column 'c': '0.5 kg'"),
    ],
)
def test_mistyped_numbers_do_not_turn_a_column_into_text(read, cells, cause):
    with pytest.raises(SignbitError, match=cause):
        read(cells)


def test_limits(read, monkeypatch):
    monkeypatch.setattr(column_types, "MAX_CATEGORIES", 2)
    dataset = read(["xx", "yy", "rare", "xx", "yy"])
    assert dataset.columns == ("c=xx", "c=yy", "a")
    assert dataset.notes == ("column 'c': took 'rare' as missing",)
    monkeypatch.setattr(table, "MAX_INPUTS", 2)
    with pytest.raises(SignbitError, match="3 inputs, past the limit of 2"):
        read(["xx", "yy"])


def test_other_splits_are_encoded_as_the_training_split_was(tmp_path):
    write(tmp_path / "train.csv", c=["red", "blue", "red"], a=[1, 5, 9], label="xyx")
    write(tmp_path / "test.csv", a=["", 2], label="xy", c=["RED", "pink"])
    dataset = data.read(tmp_path)
    np.testing.assert_array_equal(dataset.test.x, [[0, 1, 5], [0, 0, 2]])
    assert dataset.notes == (
        "column 'c': took 'pink' as missing",
        "column 'a': took missing cells as 5",
    )
