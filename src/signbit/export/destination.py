"""Putting exported files in their folder, without replacing anyone's own work.

A hidden record beside the files has a checksum of each. A file that still matches it holds nothing
that an export cannot make again.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from signbit.errors import SignbitError, require
from signbit.files import reading, replacing


def write_files(
    folder: Path, name: str, contents: Mapping[str, bytes], overwrite: bool
) -> tuple[Path, ...]:
    """Write each content under `name` and its ending. If a file is in the way, none is written."""
    files = {folder / (name + ending): content for ending, content in contents.items()}
    record = folder / f".{name}.signbit"
    entries = set((_read(record) or b"").splitlines())
    for path, content in files.items():
        if (found := _read(path)) is not None:
            require(
                overwrite or found == content or _entry(path, found) in entries,
                f"{path} exists, and is not an unchanged file of an earlier export. "
                "Choose another --name or --out, or replace it with --overwrite.",
            )
            entries.discard(_entry(path, found))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SignbitError(f"cannot make the folder {folder}: {error.strerror}.") from error
    for path, content in files.items():
        _write(path, content)
        if path.suffix != ".safetensors":  # a model file may be the only copy
            entries.add(_entry(path, content))
            _write(record, b"".join(entry + b"\n" for entry in sorted(entries)))
    return tuple(files)


def _entry(path: Path, content: bytes) -> bytes:
    """A line as `sha256sum` prints it."""
    return f"{hashlib.sha256(content).hexdigest()}  {path.name}".encode()


def _read(path: Path) -> bytes | None:
    with reading(path):
        return path.read_bytes() if path.exists() else None


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
