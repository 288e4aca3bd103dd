"""CIFAR-10's binary version: its folder, that folder's parent, or the archive."""

import gzip
import io
import itertools
import tarfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from signbit.data.dataset import Labelled, Loaders, Wanted
from signbit.errors import require
from signbit.files import reading

ARCHIVE = "cifar-10-binary.tar.gz"
FOLDER = "cifar-10-batches-bin"
FILES = {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]}
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

_RECORD = np.dtype([("label", np.uint8), ("image", np.uint8, (3, 32, 32))])
_MAX_BYTES = 200_000_000  # the whole data set has 184 million
_MAX_MEMBERS = 100


def find(path: Path, wanted: Wanted) -> Loaders:
    """The splits of CIFAR-10, if `path` holds it."""
    for folder in (path, path / FOLDER):
        if any((folder / name).is_file() for names in FILES.values() for name in names):
            return {split: partial(_from_folder, folder, names) for split, names in FILES.items()}
    for archive in (path, path / ARCHIVE):
        if archive.name.lower().endswith((".tar.gz", ".tgz")) and archive.is_file():
            return {split: partial(_from_archive, archive, names) for split, names in FILES.items()}
    require(
        not any(
            (folder / "test_batch").exists() for folder in (path, path / "cifar-10-batches-py")
        ),
        f"{path} holds CIFAR-10's Python version, whose pickles can run code. Use {ARCHIVE}.",
    )
    return {}


def _from_folder(folder: Path, names: Sequence[str]) -> Labelled:
    batches = []
    for name in names:
        with reading(folder / name), (folder / name).open("rb") as file:
            batches.append(_records(_bounded(file), name))
    return _joined(batches)


def _from_archive(path: Path, names: Sequence[str]) -> Labelled:
    batches = {}
    # tarfile lets ValueError and others through from malformed extended headers.
    with reading(path, tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError):
        # Unpacking it whole checks gzip's checksum, which tarfile would stop short of.
        with gzip.open(path) as file:
            content = _bounded(file)
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
            for member in itertools.islice(archive, _MAX_MEMBERS):
                name = PurePosixPath(member.name).name
                if name in names and member.isfile() and not member.issparse():
                    stored = memoryview(content)[member.offset_data :][: member.size]
                    require(len(stored) == member.size, f"{name} is truncated")
                    batches[name] = _records(stored, name)
        for name in names:
            require(
                name in batches,
                f"it lacks {name}. The one archive that is read is {ARCHIVE}: unpack any other",
            )
    return _joined([batches[name] for name in names])


def _bounded(file: io.BufferedIOBase) -> bytes:
    content = file.read(_MAX_BYTES + 1)
    require(len(content) <= _MAX_BYTES, f"it holds more than the limit of {_MAX_BYTES:,} bytes")
    return content


def _records(content: bytes | memoryview, name: str) -> np.ndarray:
    require(
        content and len(content) % _RECORD.itemsize == 0,
        f"{name} is truncated or damaged: its {len(content):,} bytes are not a whole number of "
        f"{_RECORD.itemsize:,}-byte records",
    )
    records = np.frombuffer(content, _RECORD)
    highest = records["label"].max()
    require(highest < len(CLASSES), f"{name} is damaged: it has label {highest}, past 9")
    return records


def _joined(batches: Sequence[np.ndarray]) -> Labelled:
    x, y = (np.concatenate([batch[field] for batch in batches]) for field in ("image", "label"))
    return Labelled(x, y, CLASSES)
