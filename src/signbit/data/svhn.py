"""SVHN's cropped digits, in MATLAB files. "extra" joins the training split if it is there."""

import math
from collections.abc import Iterator, Sequence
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
    with needs_extra("train", "reading SVHN"):
        import scipy.io

    def variable(path: Path, name: str, sample: tuple[int, ...]) -> np.ndarray:
        # SciPy raises almost any type on a damaged file.
        with reading(path, Exception), path.open("rb") as file:
            shapes = {found: shape for found, shape, _ in scipy.io.whosmat(file)}
            require(name in shapes, f"it is not an SVHN file: it has no variable {name}")
            check_inflation(math.prod(shapes[name]), path)
            array = scipy.io.loadmat(file, variable_names=[name])[name]
            if not sample:
                require(np.isin(array, range(1, 11)).all(), "it has labels outside 1 to 10")
                return array.ravel().astype(np.int64) % 10  # digit 0 is labelled 10
            require(
                array.dtype == np.uint8 and array.shape == sample,
                f"X should be uint8 of shape {sample}, but is {array.dtype} of {array.shape}",
            )
            return array

    labels = [variable(path, "y", ()) for path in paths]

    def images() -> Iterator[np.ndarray]:
        for path, y in zip(paths, labels, strict=True):
            yield from chunks(variable(path, "X", (32, 32, 3, len(y))).transpose(3, 2, 0, 1))

    y = np.concatenate(labels)
    require(len(y), f"{paths[0]} holds no samples.")
    return Labelled(gathered(images(), (len(y), 3, 32, 32), np.uint8), y, DIGITS)
