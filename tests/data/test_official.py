import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from data_files import (
    cifar_batches,
    idx_bytes,
    random_images,
    write_archive,
    write_files,
    write_idx,
)

from signbit import SignbitError, data
from signbit.data import cifar, storage

DIGITS = tuple("0123456789")
X, Y = random_images(30, 28, 28), np.arange(30) % 10
COLOUR = random_images(30, 3, 32, 32)
IMAGES = "train-images-idx3-ubyte"


@pytest.mark.parametrize("zipped", [False, True])
def test_idx_files_give_their_pixels_and_labels(tmp_path, zipped):
    dataset = data.official("mnist", write_idx(tmp_path, X, Y, zipped=zipped))
    assert dataset.classes == DIGITS and dataset.validation is None
    for split in (dataset.train, dataset.test):
        assert (split.x.dtype, split.y.dtype) == (np.uint8, np.int64)
        assert np.array_equal(split.x, X[:, None]) and np.array_equal(split.y, Y)


def test_idx_files_as_browsers_archivers_and_torchvision_leave_them(tmp_path):
    raw = write_idx(tmp_path / "raw", X, Y)
    (raw / IMAGES).rename(raw / f"{IMAGES}.gz")
    (raw / "t10k-labels-idx1-ubyte").rename(raw / "t10k-labels.idx1-ubyte")
    assert np.array_equal(data.read(tmp_path).train.x[:, 0], X)


def test_real_mnist(shared):
    dataset = data.read(shared / "data/mnist")
    assert dataset.classes == DIGITS and dataset.train.x.shape == (60_000, 1, 28, 28)
    assert dataset.test.y[:5].tolist() == [7, 2, 1, 0, 4]
    assert dataset.train.x.mean() == pytest.approx(0.1307 * 255, abs=0.02)


def test_real_fashion_mnist_gets_its_names_whatever_it_is_asked_for_as(missing):
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        missing("Debian's dataset-fashion-mnist")
    dataset = data.official("mnist", folder)
    assert [dataset.classes[y] for y in dataset.test.y[:3]] == ["Ankle boot", "Pullover", "Trouser"]


def flip_checksum(content):
    zipped = bytearray(gzip.compress(content))
    zipped[-8] ^= 1
    return bytes(zipped)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "truncated"),
        (idx_bytes(X)[:-1], "fewer than the 23,520 bytes"),
        (idx_bytes(X) + b"\0", "more than the 23,520 bytes"),
        (gzip.compress(idx_bytes(X))[:-20], "truncated"),
        (flip_checksum(idx_bytes(X)), "CRC"),
        (b"<html>404 Not Found</html>", "not an IDX file"),
        (idx_bytes(Y), "not an IDX file"),
        (idx_bytes(X[:0]), "empty"),
        (idx_bytes(X[1:]), "29 images"),
        (struct.pack(">4I", 0x803, *[2**32 - 1] * 3), "past the limit"),
        (gzip.compress(struct.pack(">4I", 0x803, 10**6, 28, 28)), "200 times its own size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_idx_file_is_refused_by_name(tmp_path, content, cause):
    (write_idx(tmp_path, X, Y) / IMAGES).write_bytes(content)
    with pytest.raises(SignbitError, match=f"{IMAGES}.*{cause}"):
        data.read(tmp_path)


def test_a_bomb_behind_an_honest_header_is_not_unpacked(tmp_path):
    # Its end is cut off, so a reader that went that far would call it truncated.
    bomb = gzip.compress(idx_bytes(X) + bytes(2**24))[:-9]
    (write_idx(tmp_path, X, Y) / IMAGES).write_bytes(bomb)
    with pytest.raises(SignbitError, match="more than"):
        data.read(tmp_path)


def test_a_missing_file_is_named(tmp_path):
    (write_idx(tmp_path, X, Y) / IMAGES).unlink()
    with pytest.raises(SignbitError, match=f"lacks {IMAGES}"):
        data.read(tmp_path)


@pytest.mark.parametrize("form", ["folder", "parent", "archive", "archive's folder"])
def test_cifar_in_each_form(tmp_path, form):
    batches = cifar_batches(COLOUR, Y)
    if "archive" in form:
        path = write_archive(tmp_path / cifar.ARCHIVE, batches)
    else:
        path = write_files(tmp_path / cifar.FOLDER, batches)
    dataset = data.official("cifar10", path if form in ("folder", "archive") else tmp_path)
    assert np.array_equal(np.concatenate([dataset.train.x, dataset.test.x]), COLOUR)
    assert np.array_equal(np.concatenate([dataset.train.y, dataset.test.y]), Y)
    assert len(dataset.test) == 5 and dataset.classes[::9] == ("airplane", "truck")


@pytest.mark.parametrize("write", [write_files, write_archive])
@pytest.mark.parametrize(
    "content",
    [b"", bytes(3072), b"\x0a" + bytes(3072), None],
    ids=["empty", "short", "label", "missing"],
)
def test_a_damaged_or_missing_cifar_batch_is_named(tmp_path, write, content):
    batches = cifar_batches(COLOUR, Y) | {"data_batch_3.bin": content}
    path = write(tmp_path / "c.tar.gz", {k: v for k, v in batches.items() if v is not None})
    with pytest.raises(SignbitError, match=r"data_batch_3\.bin"):
        data.read(path)


def test_a_truncated_or_oversized_archive_is_refused(tmp_path, monkeypatch):
    path = write_archive(tmp_path / cifar.ARCHIVE, cifar_batches(COLOUR, Y))
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(SignbitError, match="truncated"):
        data.read(path)
    monkeypatch.setattr(cifar, "_MAX_BYTES", 50_000)
    with pytest.raises(SignbitError, match="limit of 50,000 bytes"):
        data.read(path)


def test_cifar_s_pickles_are_refused(tmp_path):
    with pytest.raises(SignbitError, match="Python version"):
        data.read(write_files(tmp_path, {"test_batch": b""}))


def write_svhn(path, x, y):
    variables = {"X": x.transpose(2, 3, 1, 0), "y": np.where(y == 0, 10, y)[:, None]}
    scipy.io.savemat(path, variables, do_compression=True)


@pytest.mark.parametrize("on_disk", [False, True])
def test_svhn_joins_extra_to_train_and_calls_ten_zero(tmp_path, monkeypatch, on_disk):
    if on_disk:
        monkeypatch.setattr(storage, "MEMORY_BYTES", 1000)
    for name, rows in (("train", slice(10)), ("extra", slice(10, 25)), ("test", slice(25, 30))):
        write_svhn(tmp_path / f"{name}_32x32.mat", COLOUR[rows], Y[rows])
    dataset = data.official("svhn", tmp_path)
    assert dataset.classes == DIGITS and dataset.train.x.dtype == np.uint8
    assert isinstance(dataset.train.x, np.memmap) == on_disk
    assert np.array_equal(dataset.train.x, COLOUR[:25]) and np.array_equal(dataset.train.y, Y[:25])
    assert np.array_equal(dataset.test.x, COLOUR[25:])
    (tmp_path / "extra_32x32.mat").unlink()
    assert len(data.read(tmp_path).train) == 10


def test_damaged_svhn_is_refused(tmp_path):
    path = tmp_path / "train_32x32.mat"
    for x, y, cause in [
        (COLOUR, Y + 5, "outside 1 to 10"),
        (COLOUR / 255, Y, "should be uint8"),
        (COLOUR[1:], Y, r"\(32, 32, 3, 30\)"),
    ]:
        write_svhn(path, x, y)
        with pytest.raises(SignbitError, match=cause):
            data.read(tmp_path)
    for length in (0, 100, 5000):
        write_svhn(path, COLOUR, Y)
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(SignbitError, match=r"train_32x32\.mat"):
            data.read(tmp_path)


def test_paths_and_names_that_hold_nothing(tmp_path):
    with pytest.raises(SignbitError, match="no such file"):
        data.read(tmp_path / "nowhere")
    with pytest.raises(SignbitError, match="holds no data"):
        data.read(tmp_path)
    with pytest.raises(SignbitError, match="'cifar10'"):
        data.official("cifar", tmp_path)
