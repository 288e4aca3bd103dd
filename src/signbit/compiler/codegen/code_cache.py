"""Machine code kept on disk, so that the next process need not compile it again.

A file is a checksum and then an object file. It holds no weights. The cache only saves time, so
whatever goes wrong with it, the code is compiled.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from signbit.files import cache_folder

MAX_BYTES = 2**26


def cached(key: bytes, compile: Callable[[], bytes]) -> bytes:
    """The code that `compile` gives. The key must hold all that it depends on."""
    path = cache_folder() / "signbit-code" / hashlib.sha256(key).hexdigest()
    with suppress(OSError):
        if (code := _read(path)) is not None:
            return code
    code = compile()
    with suppress(OSError):
        _write(path, code)
    return code


def _sealed(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest() + code


def _read(path: Path) -> bytes | None:
    with path.open("rb") as file:
        # This code will run, so nobody else may have been able to write it.
        status = os.fstat(file.fileno())
        if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            return None
        content = file.read()
    with suppress(OSError):
        os.utime(path)  # so that it is the last to go
    code = content[hashlib.sha256().digest_size :]
    return code if content == _sealed(path, code) else None


def _write(path: Path, code: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(_sealed(path, code))
    Path(file.name).replace(path)
    kept = 0
    for entry in sorted(os.scandir(path.parent), key=lambda entry: -entry.stat().st_mtime):
        kept += entry.stat().st_size
        if kept > MAX_BYTES:
            Path(entry).unlink()
