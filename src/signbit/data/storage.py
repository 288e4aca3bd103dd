"""Reading untrusted files and holding samples, both within bounds."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from signbit.data.dataset import Samples
from signbit.errors import SignbitError, require
from signbit.files import reading

MAX_BYTES = 2**36  # in one array
MEMORY_BYTES = 2**28  # a larger array is kept on disk
MAX_INFLATION = 200  # of an array larger than that; MNIST inflates 5 times, and zeros 1,000 times
CHUNK_BYTES = 2**24
_HIDDEN = (".", "__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def check_inflation(size: int, path: Path) -> None:
    """Refuse a decompression bomb from the size that it declares, before unpacking any of it."""
    require(size <= MAX_BYTES, f"it declares {size:,} bytes, past the limit of {MAX_BYTES:,}")
    require(
        size <= max(MEMORY_BYTES, MAX_INFLATION * path.stat().st_size),
        f"it declares {size:,} bytes, past the limit of {MAX_INFLATION} times its own size. "
        "If that is right, store it uncompressed",
    )


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order, without those that file managers and archivers leave."""
    with reading(folder):
        entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    return [entry for entry in entries if not entry.name.startswith(_HIDDEN)]


def chunks(x: Samples, result_bytes: int = 0) -> Iterator[np.ndarray]:
    """`x` in order, in pieces of bounded size, even if each sample gives `result_bytes`."""
    sample_bytes = max(math.prod(x.shape[1:]) * x.dtype.itemsize, result_bytes)
    rows = min(4096, max(1, CHUNK_BYTES // sample_bytes))
    for start in range(0, x.shape[0], rows):
        yield x[start : start + rows]


def gathered(parts: Iterable[np.ndarray], shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Chunks joined into one array. A large one is mapped from a file that has no name."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    require(size <= MAX_BYTES, f"data of shape {shape} is past the limit of {MAX_BYTES:,} bytes.")
    if size > MEMORY_BYTES:
        return spooled(parts, shape[1:], dtype)
    array, start = np.empty(shape, dtype), 0
    for part in parts:
        array[start : start + len(part)] = part
        start += len(part)
    return array


def spooled(parts: Iterable[np.ndarray], sample: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """The same through a file, for which the number of samples need not be known beforehand."""
    try:
        with tempfile.TemporaryFile() as file:
            for part in parts:
                file.write(np.ascontiguousarray(part, dtype).data)
                require(
                    file.tell() <= MAX_BYTES, f"the data is past the limit of {MAX_BYTES:,} bytes."
                )
            file.flush()
            values = np.memmap(file, dtype, "r") if file.tell() else np.empty(0, dtype)
            return values.reshape(-1, *sample)
    except OSError as error:
        raise SignbitError(
            f"cannot keep the samples in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with room."
        ) from error
