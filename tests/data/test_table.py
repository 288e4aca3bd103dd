import numpy as np
import pytest

from signbit import SignbitError, data
from signbit.columns import Column
from signbit.data import ReadOptions, table
from signbit.data.dataset import Wanted

CLEAN = "length,width,kind\n1.5,-2,cat\n1250.25,0.125,dog\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, label="kind", encoding="utf-8", **options):
        (tmp_path / "a.CSV").write_bytes(text.encode(encoding))
        return data.read(tmp_path / "a.CSV", label, options=ReadOptions(**options))

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        'Pets, by "size", weight, age, and kind\nkind,,\n\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        ",length,width,Kind\n0,1.5,-2,cat\n1,1250.25,0.125,dog",
        '"kind","length","width"\n"cat","1.5","\u22122"\n"dog","1,250.25","1.25E-01"\n',
        "length;width;kind\n1,5;-2;cat\n1.250,25;,125;dog\n",
        "length;width;kind\n1,5;-2;cat\n1\u202f250,25;0,125;dog\n",
    ],
)
def test_tables_as_spreadsheets_save_them(read, text):
    dataset = read(text)
    assert dataset.columns == ("length", "width") and dataset.classes == ("cat", "dog")
    assert dataset.train.x.dtype == "float32" and dataset.train.y.tolist() == [0, 1]
    assert dataset.train.x.tolist() == [[1.5, -2], [1250.25, 0.125]]


def test_labels(read):
    assert read("a,label\n1,10\n2,2.0\n3,2\n", None).classes == ("2", "10")
    assert read(labelled('"x, y"', "None", "#1")).classes == ("#1", "None", "x, y")
    assert read(labelled("+", "-")).classes == ("+", "-")


def labelled(*labels):
    return "a,kind\n" + "".join(f"0.5,{label}\n" for label in labels)


@pytest.mark.parametrize("other", ["No", "NO", "no.", "no\0", "\uff4eo"])
def test_a_class_takes_its_commonest_spelling(read, other):
    dataset = read(labelled(other, "yes", "no", "no"))
    assert dataset.classes == ("no", "yes") and dataset.train.y.tolist() == [0, 1, 0, 0]
    assert dataset.notes == (f"read label {other!r} as 'no'",)


@pytest.mark.parametrize(("upper", "lower"), [("A", "a"), ("Aa", "aa")])
def test_letters_and_genotypes_that_differ_in_case_need_an_option(read, upper, lower):
    text = labelled(upper, lower, "b")
    with pytest.raises(SignbitError, match=r"row 3.*--case"):
        read(text)
    assert read(text, case="keep").classes == (upper, lower, "b")
    assert read(text, case="ignore").classes == (upper, "b")


@pytest.mark.parametrize(
    "gap", ["", "-", "--", "\u2014", "?", ".", "<NA>", "nan", "#N/A", "#DIV/0!", "#NAME?", "#WERT!"]
)
def test_what_stands_for_a_gap_is_no_class(read, gap):
    with pytest.raises(SignbitError, match="row 4, column 'kind': the label is missing"):
        read(labelled("cat", "dog", gap))


def test_a_label_that_equals_its_column_s_name_is_no_header(read):
    rows = "".join(f"{n},{n / 4},30,{'fraud' if n % 3 == 1 else 'legit'}\n" for n in range(100))
    dataset = read(",amount,age,Fraud\n" + rows, "Fraud")
    assert dataset.columns == ("amount", "age")
    assert dataset.train.x.tolist() == [[n / 4, 30] for n in range(100)]
    with pytest.raises(SignbitError, match="no column 'fraud', only '', 'amount'"):
        read(",amount,age,Class\n" + rows, "fraud")


@pytest.mark.parametrize("delimiter", ["\t", ";"])
def test_a_point_that_may_group_thousands_needs_an_option(read, delimiter):
    text = "a,kind\n1.200,x\n950,y\n12.500,x\n".replace(",", delimiter)
    with pytest.raises(SignbitError, match=r"'1.200' could be.*--decimal"):
        read(text)
    assert read(text, decimal="comma").train.x.ravel().tolist() == [1200, 950, 12500]
    assert read(text, decimal="point").train.x.ravel() == pytest.approx([1.2, 950, 12.5])
    with pytest.raises(SignbitError, match="--decimal must be one of point, comma"):
        read(text, decimal="dot")


@pytest.mark.parametrize(("clear", "doubtful"), [("train", "test"), ("test", "train")])
def test_the_splits_share_a_decimal_mark(tmp_path, clear, doubtful):
    (tmp_path / f"{clear}.csv").write_text('a,kind\n"1,5",x\n2,y\n')
    (tmp_path / f"{doubtful}.csv").write_text("a,kind\n1.200,x\n950,y\n")
    together = getattr(data.read(tmp_path, "kind"), doubtful)
    alone = data.read(tmp_path / f"{doubtful}.csv", "kind").train
    assert together.x.tolist() == alone.x.tolist() == [[1200], [950]]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", [f"A{n}" for n in range(30)]),
        ("Unnamed: 0", [n % 15 for n in range(30)]),
        ("PatientId", range(0, 3000, 100)),
        ("Nr", range(1001, 1031)),
        ("line", [n for n in range(33) if n % 11]),
        ("#", np.random.default_rng(0).permutation(30)),
    ],
)
def test_row_numbers_and_identifiers_are_not_features(read, name, values):
    rows = [f"{n % 7},{value},{n // 15}\n" for n, value in enumerate(values)]
    dataset = read(f"acid,{name},kind\n" + "".join(rows))
    assert dataset.train.x.tolist() == [[n % 7] for n in range(30)]
    assert dataset.columns == ("acid",) and dataset.notes == (f"left out column {name!r}",)


def test_columns_can_be_kept_and_ignored(read):
    text = "id,year,note,kind\n" + "".join(f"7,{1990 + n},hi,{n % 2}\n" for n in range(30))
    assert read(text, keep=["ID", "year"], ignore=["note"]).columns == ("id", "year")
    with pytest.raises(SignbitError, match="--keep"):
        read(text, ignore=["note"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Title\n\n" + CLEAN + "3,x,cat\n", "row 6, column 'width': 'x' is not a number"),
        (CLEAN + "3\n", "row 4, column 'kind': the label is missing"),
        (CLEAN + "1251.75,-1.875,Total\n", "row 4, column 'kind': 'Total' looks like a summary"),
        *[
            (CLEAN + f"{cell},4,cat\n", f"row 4, column 'length': '{cell}' is not a number")
            for cell in ("tall", "inf", "1_000", "1.2.3")
        ],
        (CLEAN + "1e39,4,cat\n", "too large"),
        (CLEAN + '"3,5",4,cat\n', "row 4, column 'length': '3,5' does not use '.'"),
        (CLEAN + "3,5,4,cat\n", "row 4, column 4: 'cat' has no header"),
        (CLEAN + '3,4,"cat\n5,6,dog\n', "row 4 is malformed"),
        ("a;kind\n1.234;x\n5;y\n", "row 2, column 'a': '1.234' could be"),
        ('a,kind\n"1,234",x\n5,y\n', "row 2, column 'a': '1,234' could be"),
        ("a,a,kind\n1,2,x\n", "2 columns named 'a'"),
        ("a,b,type\n1,2,x\n", "no column 'kind', only 'a', 'b', 'type'"),
        ("a,kind\n", "no rows"),
        ("\n\n", "empty"),
    ],
)
def test_refusals_name_the_row_and_column(read, text, cause):
    with pytest.raises(SignbitError, match=cause):
        read(text)


def test_the_label_column_must_be_known_and_the_text_utf_8(read):
    with pytest.raises(SignbitError, match=r"--label.*'length', 'width', 'kind'"):
        read(CLEAN, None)
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(SignbitError, match="CSV UTF-8"):
            read(CLEAN.replace("cat", "f\u00e9lin"), encoding=encoding)


def test_a_file_for_each_split_is_matched_by_column_name(tmp_path):
    (tmp_path / "train.csv").write_text(CLEAN)
    (tmp_path / "test.csv").write_text("kind;width;note;length\nDOG;7;hello;8\n")
    test = data.read(tmp_path, "kind").test
    assert test.x.tolist() == [[8, 7]] and test.y.tolist() == [1]


@pytest.mark.parametrize("header", ["", "0,1,2\n", "1,2,3\n"])
def test_a_row_that_equals_the_numbers_of_the_columns_is_kept(read, header):
    dataset = read(f"{header}3,0.5,2\n0,1,2\n1,2,3\n", "2" if header == "0,1,2\n" else "3")
    assert dataset.train.x.tolist() == [[3, 0.5], [0, 1], [1, 2]] and dataset.classes == ("2", "3")


@pytest.mark.parametrize("first", [[1, 7, 8], [2, 0.5, 3]])
def test_a_model_takes_a_table_with_no_header_whatever_its_first_row(tmp_path, first):
    np.savetxt(path := tmp_path / "a.csv", [first, [4, 5, 6]], "%g", ",")
    x, rows, _ = table.read_samples(path, Wanted(columns=tuple(map(Column, "123"))))
    assert x.tolist() == [first, [4, 5, 6]] and rows == [1, 2]


@pytest.mark.parametrize("other", ["train.tsv", "training.csv"])
def test_two_files_for_one_split_are_refused(tmp_path, other):
    for name in ("train.csv", other):
        (tmp_path / name).write_text(CLEAN)
    with pytest.raises(SignbitError, match=rf"both train\.csv and {other}"):
        data.read(tmp_path, "kind")


def test_an_option_takes_one_name_without_a_list(read):
    assert read("a,b,ab,kind\n1,2,3,x\n4,5,6,y\n", ignore="ab").columns == ("a", "b")
