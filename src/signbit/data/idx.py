"""MNIST, Fashion-MNIST and other data in their four IDX files, gzipped or not."""

import gzip
import hashlib
import math
import struct
from functools import partial
from pathlib import Path

import numpy as np

from signbit.data.dataset import DIGITS, Labelled, Loaders, Wanted
from signbit.data.storage import check_inflation
from signbit.errors import SignbitError, require
from signbit.files import reading

FILES = {
    "train": ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
    "test": ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"),
}
GARMENTS = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
# The two data sets share file names and name no classes, so the SHA-256 of a split's labels tells
# them apart.
_KNOWN_LABELS = {
    "1feba77c54802fa5": DIGITS,
    "ddeff807876a9661": DIGITS,
    "657fbd221bfc9f41": GARMENTS,
    "3d0e6c6ea990b53b": GARMENTS,
}


def find(path: Path, wanted: Wanted) -> Loaders:
    """The splits of a folder of IDX files, or of its `raw` folder as torchvision leaves it."""
    for folder in (path, path / "raw"):
        if any(_located(folder, name) for names in FILES.values() for name in names):
            return {split: partial(_load, folder, *names) for split, names in FILES.items()}
    return {}


def read_array(path: Path, rank: int) -> np.ndarray:
    """The bytes of an IDX file that has `rank` axes."""
    with reading(path, struct.error), path.open("rb") as stored:
        # A browser may unpack a download and leave its name as it was.
        file = gzip.GzipFile(fileobj=stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored
        magic, *shape = struct.unpack(f">4s{rank}I", file.read(4 + 4 * rank))
        require(magic == bytes([0, 0, 8, rank]), f"it is not an IDX file of bytes in {rank} axes")
        size = math.prod(shape)
        require(size, f"it is empty, with shape {tuple(shape)}")
        check_inflation(size, path)
        content = bytearray()
        while len(content) <= size and (block := file.read(2**20)):
            content += block
        require(
            len(content) == size,
            f"it is truncated or damaged: it holds {'fewer' if len(content) < size else 'more'} "
            f"than the {size:,} bytes that it declares",
        )
    return np.frombuffer(content, np.uint8).reshape(shape)


def _located(folder: Path, name: str) -> Path | None:
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    return next((folder / each for each in spellings if (folder / each).is_file()), None)


def _load(folder: Path, images_name: str, labels_name: str) -> Labelled:
    def array(name: str, rank: int) -> np.ndarray:
        if path := _located(folder, name):
            return read_array(path, rank)
        raise SignbitError(f"{folder} lacks {name}. Put it there, gzipped or not.")

    labels, images = array(labels_name, 1), array(images_name, 3)
    require(
        len(images) == len(labels),
        f"{folder / images_name} has {len(images):,} images, but {labels_name} has "
        f"{len(labels):,} labels. Take both from the same data set.",
    )
    if classes := _KNOWN_LABELS.get(hashlib.sha256(labels.data).hexdigest()[:16]):
        return Labelled(images[:, None], labels, classes)
    return Labelled.of(images[:, None], labels)
