"""Reading a file so that refusals name it, and writing one so that a crash loses nothing."""

import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from signbit.errors import SignbitError


@contextmanager
def reading(path: str | os.PathLike[str], *damage: type[Exception]) -> Iterator[None]:
    """Name `path` in every refusal. `damage` is what a parser raises on a malformed file."""
    failures: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error, *damage)
    try:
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
        if scratch.exists():
            scratch.unlink()
