import pytest

from signbit import SignbitError, data

CLEAN = "length,width,kind\n1.5,-2,cat\n1250.25,0.125,dog\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, label="kind", encoding="utf-8"):
        (tmp_path / "a.CSV").write_bytes(text.encode(encoding))
        return data.read(tmp_path / "a.CSV", label)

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
    assert read('a,kind\n1,"x, y"\n2,None\n3,a\n4,A\n').classes == ("A", "None", "a", "x, y")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Title\n\n" + CLEAN + "3,,cat\n", "row 6, column 'width': the value is missing"),
        (CLEAN + "3\n", "row 4, column 'width': the value is missing"),
        (CLEAN + "3,4,\n", "row 4, column 'kind': the label is missing"),
        (CLEAN + "3,4,#N/A\n", "row 4, column 'kind': the label is missing"),
        *[
            (CLEAN + f"3,4,{label}\n", "row 4, column 'kind': .* is spelt 'cat'")
            for label in ("Cat", "cat.", "cat\0", "\uff43at")
        ],
        (CLEAN + "1251.75,-1.875,Total\n", "row 4, column 'kind': 'Total' looks like a summary"),
        *[
            (CLEAN + f"{cell},4,cat\n", f"row 4, column 'length': '{cell}' is not a number")
            for cell in ("tall", "nan", "inf", "1_000", "3%", "1.2.3")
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
    (tmp_path / "test.csv").write_text("kind;width;note;length\ndog;7;hello;8\n")
    test = data.read(tmp_path, "kind").test
    assert test.x.tolist() == [[8, 7]] and test.y.tolist() == [1]
