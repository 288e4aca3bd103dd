"""Writing a file so that a crash or a full disk leaves the earlier one whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from signbit.errors import SignbitError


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
