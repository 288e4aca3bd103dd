import zipfile

import numpy as np
import pytest
from data_files import random_images

from signbit import SignbitError, data
from signbit.data import ReadOptions, arrays, storage

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
Y = np.array([0, 1, 2, 2, 1, 0])


@pytest.fixture
def read(tmp_path):
    def save_and_read(label=None, kind="", layout=None, **members):
        np.savez_compressed(tmp_path / "a.npz", **members)
        return data.read(tmp_path / "a.npz", label, kind=kind, options=ReadOptions(layout=layout))

    return save_and_read


@pytest.mark.parametrize(
    ("sample", "dtype", "arrange", "result"),
    [
        ((3, 8, 9), "u1", lambda x: x, "u1"),
        ((8, 9, 3), "u1", lambda x: x.transpose(0, 3, 1, 2), "u1"),
        ((8, 9, 1), ">f8", lambda x: x.transpose(0, 3, 1, 2), "f4"),
        ((3, 8, 9), "i8", lambda x: x, "u1"),
        ((28, 20), "u1", lambda x: x[:, None], "u1"),
        ((28, 28), "f4", lambda x: x[:, None], "f4"),
        ((28, 28), "i8", lambda x: x[:, None], "u1"),
        ((6, 128), "f2", lambda x: x, "f4"),
        ((128, 6), "i2", lambda x: x.transpose(0, 2, 1), "f4"),
        ((5,), "i8", lambda x: x, "f4"),
        ((), "f8", lambda x: x[:, None], "f4"),
    ],
)
def test_samples_come_out_channels_first(read, sample, dtype, arrange, result):
    x = random_images(6, *sample).astype(dtype)
    split = read(x=np.asfortranarray(x), y=Y).train
    assert split.x.dtype == result and split.x.flags.c_contiguous
    assert np.array_equal(split.x, arrange(x))


@pytest.mark.parametrize(
    ("kind", "layout", "sample", "arrange"),
    [
        ("images", None, (28, 20), lambda x: x[:, None]),
        ("images", None, (128, 44), lambda x: x[:, None]),
        ("images", None, (8, 8), lambda x: x[:, None]),
        ("images", None, (32, 32, 5), lambda x: x.transpose(0, 3, 1, 2)),
        ("images", None, (8, 8, 20), lambda x: x.transpose(0, 3, 1, 2)),
        ("images", None, (20, 8, 8), lambda x: x),
        ("images", None, (5, 20, 30), lambda x: x),
        ("images", "NCHW", (32, 32, 5), lambda x: x),
        ("series", None, (128, 44), lambda x: x.transpose(0, 2, 1)),
        ("series", None, (50,), lambda x: x[:, None]),
        ("series", "NCL", (128, 44), lambda x: x),
        ("series", "NLC", (16, 16), lambda x: x.transpose(0, 2, 1)),
    ],
)
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_the_kind_of_data_decides_the_layout_unless_one_is_given(
    read, kind, layout, sample, arrange, dtype
):
    x = random_images(6, *sample).astype(dtype)
    dataset = read(None, kind, layout, x_train=x, y_train=Y, x_test=x, y_test=Y)
    assert np.array_equal(dataset.train.x, arrange(x))
    assert np.array_equal(dataset.test.x, arrange(x))


def test_a_layout_in_doubt_or_of_another_rank_is_refused(read):
    with pytest.raises(SignbitError, match="--layout NCL or NLC"):
        read(None, "series", x=np.ones((6, 16, 16)), y=Y)
    with pytest.raises(SignbitError, match="not NHWC"):
        read(None, "images", "NHWC", x=np.ones((6, 16, 16)), y=Y)


def test_booleans_are_black_and_white_in_images_and_flags_elsewhere(read):
    x = random_images(6, 1, 5, 7) > 127
    pixels = read(x=x, y=Y).train.x
    assert pixels.dtype == np.uint8 and np.array_equal(pixels, np.where(x, 255, 0))
    assert np.array_equal(read(x=X > 0, y=Y).train.x, X > 0)


def test_wide_pixels_are_not_wrapped_into_bytes(read):
    x = random_images(6, 1, 4, 4).astype(np.int32)
    assert read(x_train=x, y_train=Y, x_test=x + 300, y_test=Y).test.x.min() >= 300


@pytest.mark.parametrize(
    "names",
    [("x", "y"), ("X_train", "Y_train"), ("train_images", "train_labels"), ("data", "target")],
)
def test_usual_names(read, names):
    assert np.array_equal(read(**dict(zip(names, (X, Y), strict=True))).train.x, X)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (Y[:, None], "012"),
        (Y.astype(float), "012"),
        (np.eye(3)[Y], "012"),
        (np.array([-1, 5, 10])[Y], ["-1", "5", "10"]),
        (np.array(["a", "b", "c"])[Y], "abc"),
        (np.array([b"a", b"b", b"c"])[Y], "abc"),
    ],
)
def test_forms_of_labels(read, labels, classes):
    dataset = read(x=X, y=labels)
    assert dataset.classes == tuple(classes) and np.array_equal(dataset.train.y, Y)


def test_class_names_and_named_labels(read):
    assert read(x=X, y=Y, classes=["z", "a", "m"]).classes == ("z", "a", "m")
    assert read("person", x=X, y=Y, person=Y + 7).classes == ("7", "8", "9")
    dataset = read("who", x_train=X, who_train=Y + 1, x_test=X, who_test=3 - Y)
    assert np.array_equal(dataset.test.y, 2 - Y)


def test_a_split_with_few_classes_keeps_their_numbers(read):
    dataset = read(x_train=X, y_train=Y, x_val=X[:2], y_val=[2, 2], x_test=X)
    assert dataset.validation.y.tolist() == [2, 2] and dataset.test is None


def test_npy_files_side_by_side(tmp_path):
    for name, array in {
        "x_train": X,
        "y_train": Y,
        "x_test": -X,
        "y_test": Y,
        "a": 2 * X,
        "b": Y + 1,
    }.items():
        np.save(tmp_path / name, array)
    assert np.array_equal(data.read(tmp_path).test.x, -X)
    assert np.array_equal(data.read(tmp_path / "x_test.npy").train.x, -X)
    assert data.read(tmp_path / "a.npy", "b.npy").classes == ("1", "2", "3")
    with pytest.raises(SignbitError, match="--label"):
        data.read(tmp_path / "a.npy")


def test_another_file_s_labels_are_not_taken(tmp_path):
    for name, array in {"x": X, "y": Y, "other": -X}.items():
        np.save(tmp_path / name, array)
    with pytest.raises(SignbitError, match="--label"):
        data.read(tmp_path / "other.npy")


def test_a_large_member_is_mapped_from_disk(read, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 10)
    x = read(x=X, y=Y).train.x
    assert isinstance(x, np.memmap) and np.array_equal(x, X)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"foo": X, "bar": Y}, "'foo', 'bar'"),
        ({"x": X, "y": Y[1:]}, r"labels of shape \(5,\)"),
        ({"x": X[:0], "y": Y[:0]}, "no samples"),
        ({"x": np.where(X[4, 1] == X, np.nan, X), "y": Y}, r"x\[4, 1\] is nan"),
        ({"x": np.where(X[4, 1] == X, np.inf, X).astype("f2"), "y": Y}, r"x\[4, 1\] is inf"),
        ({"x": np.full((6, 2), 1e300), "y": Y}, r"1e\+300"),
        ({"x": X.astype(complex), "y": Y}, "real numbers"),
        ({"x": X, "y": np.where(Y == 1, np.nan, Y)}, r"y\[1\] is nan"),
        ({"x": X, "y": np.array(["a", "b", "nan"])[Y]}, r"y\[2\]: the label is missing"),
        ({"x": X, "y": np.ones((6, 3))}, "not one-hot"),
        ({"x": X, "y": Y.astype(object)}, "Python objects"),
        ({"x": X, "y": Y, "classes": ["a", "b"]}, "class names"),
        ({"x": X, "y": Y, "x_train": X, "y_train": Y, "train_x": -X}, "same thing"),
        ({"x": np.zeros((300, 2)), "y": np.arange(300)}, "measurements or classes"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, 1:], "y_test": Y}, r"shape \(3,\)"),
    ],
)
def test_refusals(read, members, cause):
    with pytest.raises(SignbitError, match=cause):
        read(**members)


def test_damaged_files_and_bombs(tmp_path, read, monkeypatch):
    read(x=X, y=Y)
    path = tmp_path / "a.npz"
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(SignbitError, match="damaged"):
        data.read(path)
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("x.npy", "y.npy"):
            with archive.open(name, "w") as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
                np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(SignbitError, match="damaged"):
        data.read(path)
    monkeypatch.setattr(storage, "MEMORY_BYTES", 1000)
    with pytest.raises(SignbitError, match="200 times"):
        read(x=np.zeros((6, 10**5)), y=Y)


@pytest.mark.parametrize("name", ["y", "classes"])
@pytest.mark.parametrize("code", [0xD800, 0x110000])
def test_text_that_is_not_unicode_is_refused(tmp_path, name, code):
    text = np.uint32([65, code]).view("U1")
    np.savez(tmp_path / "a.npz", **{"x": np.eye(2), "y": [0, 1], name: text})
    with pytest.raises(SignbitError, match="damaged"):
        data.read(tmp_path / "a.npz")


@pytest.mark.parametrize(("old", "new"), [(b"'<f8'", b"',f8'"), (b"'shape'", b"['sha']")])
def test_a_damaged_header_is_refused(tmp_path, old, new):
    np.save(path := tmp_path / "x.npy", np.eye(2))
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(SignbitError, match="damaged"):
        data.read(path, task="anomaly")
