"""Reading a file so that refusals name it, and writing one so that a crash loses nothing."""

import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from signbit.errors import SignbitError, needs_memory

_TO_NPZ = "save its samples and labels with numpy.savez('data.npz', x=x, y=y)"
_TO_ONNX = "convert it to ONNX: python -m tf2onnx.convert --output model.onnx"
# Formats that people bring and signbit does not read: what each is, and how to convert it.
_FOREIGN = {
    (".h5", ".hdf5"): f"an HDF5 file. If it is a Keras model, {_TO_ONNX} --keras FILE. "
    f"If it is data, open it with h5py and {_TO_NPZ}",
    (".keras",): f"a Keras model. To use it as a model, {_TO_ONNX} --keras FILE",
    (".pt", ".pth", ".ckpt"): "a PyTorch file. Give a run's model.safetensors, or make a model "
    f"from your network with signbit.freeze. If it is data, {_TO_NPZ}",
    (".xlsb", ".xls", ".numbers"): "a spreadsheet. "
    "To use it as data, save it as .xlsx or CSV UTF-8",
    (".parquet", ".feather"): "a Parquet or Arrow table. "
    "To use it as data, read it with pandas and save it with to_csv",
    (".pkl", ".pickle"): f"a pickle, which can run code. If it is data, {_TO_NPZ}",
    (".zip", ".7z", ".rar", ".tar", ".gz"): "an archive. Unpack it first",
}


def refuse_foreign(path: Path) -> None:
    """Name a file for what it is, if its suffix is that of another program's format."""
    for suffixes, advice in _FOREIGN.items():
        if path.suffix.lower() in suffixes:
            raise SignbitError(f"it is {advice}")


@contextmanager
def reading(path: str | os.PathLike[str], *damage: type[Exception]) -> Iterator[None]:
    """Name `path` in every refusal. `damage` is what a parser raises on a malformed file."""
    failures: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error, *damage)
    try:
        with needs_memory("Close other programs, or use a smaller file."):
            yield
    except SignbitError as error:
        raise SignbitError(f"cannot read {path}: {str(error).rstrip('.')}.") from None
    except failures as error:
        cause = getattr(error, "strerror", None) or f"it is truncated or damaged ({error})"
        raise SignbitError(f"cannot read {path}: {cause}.") from error


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a scratch file that takes the place of `path` once the block ends without error."""
    path = Path(path)
    scratch = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with scratch.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise SignbitError(f"cannot write {path}: {error.strerror or error}.") from error
    finally:
        if scratch.exists():  # `missing_ok` would still raise in a folder that cannot be written
            scratch.unlink()


def cache_folder() -> Path:
    """Where downloads and compiled code are kept."""
    folder = os.environ.get("SIGNBIT_CACHE") or platformdirs.user_cache_dir("signbit")
    return Path(os.path.expanduser(folder))  # noqa: PTH111 (`Path`'s own fails with no home)
