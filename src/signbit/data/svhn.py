"""SVHN's cropped digits, in MATLAB files. "extra" joins the training split if it is there."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from signbit.data.dataset import DIGITS, Labelled, Loaders, Wanted
from signbit.data.storage import check_inflation, chunks, gathered
from signbit.errors import needs_extra, require
from signbit.files import reading

TRAIN, EXTRA, TEST = "train_32x32.mat", "extra_32x32.mat", "test_32x32.mat"


def find(path: Path, wanted: Wanted) -> Loaders:
    """The splits of SVHN in a folder, or one of its files."""
    if path.suffix.lower() == ".mat" and path.is_file():
        return {"all": partial(_load, [path])}
    if not any((path / name).is_file() for name in (TRAIN, EXTRA, TEST)):
        return {}
    training = [path / TRAIN, path / EXTRA] if (path / EXTRA).is_file() else [path / TRAIN]
    return {"train": partial(_load, training), "test": partial(_load, [path / TEST])}


def _load(paths: Sequence[Path]) -> Labelled:
    labels = list(map(_labels, paths))
    y = np.concatenate(labels)
    require(len(y), f"{paths[0]} holds no samples.")
    images = (chunk for pair in zip(paths, labels, strict=True) for chunk in chunks(_images(*pair)))
    return Labelled(gathered(images, (len(y), 3, 32, 32), np.uint8), y, DIGITS)


def _labels(path: Path) -> np.ndarray:
    with _variable(path, "y") as y:
        require(np.isin(y, range(1, 11)).all(), "it has labels outside 1 to 10")
        return y.ravel().astype(np.int64) % 10  # digit 0 is labelled 10


def _images(path: Path, labels: np.ndarray) -> np.ndarray:
    shape = (32, 32, 3, len(labels))
    with _variable(path, "X") as x:
        require(
            x.dtype == np.uint8 and x.shape == shape,
            f"X should be uint8 of shape {shape}, but is {x.dtype} of {x.shape}",
        )
        return x.transpose(3, 2, 0, 1)


@contextmanager
def _variable(path: Path, name: str) -> Iterator[np.ndarray]:
    with needs_extra("train", "reading SVHN"):
        import scipy.io
    # SciPy raises almost any type on a damaged file.
    with reading(path, Exception), path.open("rb") as file:
        shapes = {found: shape for found, shape, _ in scipy.io.whosmat(file)}
        require(name in shapes, f"it is not an SVHN file: it has no variable {name}")
        check_inflation(math.prod(shapes[name]), path)
        yield scipy.io.loadmat(file, variable_names=[name])[name]
