"""Putting exported files in their folder, without replacing anyone's own work.

A hidden record beside the files has a checksum of each. A file that still matches it holds nothing
that an export cannot make again.
"""

import hashlib
from pathlib import Path

from signbit.errors import SignbitError, require
from signbit.files import reading, replacing

# By path within a folder. None marks a file that an earlier export must not leave behind.
Contents = dict[str, str | bytes | None]


def write_files(folder: Path, name: str, files: Contents, overwrite: bool) -> tuple[Path, ...]:
    """Write the files into `folder`. If one is in the way, nothing changes."""
    contents = {place: x.encode() if isinstance(x, str) else x for place, x in files.items()}
    record = folder / f".{name}.signbit"
    entries = set((_read(record) or b"").splitlines())
    for place, content in list(contents.items()):
        found = _read(folder / place)
        if found is not None and _entry(place, found) in entries:
            entries.remove(_entry(place, found))
        elif content is None:
            del contents[place]  # it is not there, or not ours to remove
        else:
            require(
                overwrite or found in (None, content),
                f"{folder / place} exists, and is not an unchanged file of an earlier export. "
                "Choose another --name or --out, or replace it with --overwrite.",
            )
    for place, content in contents.items():
        _write(folder / place, content)
        if content is not None and not place.endswith(".safetensors"):  # it may be the only copy
            entries.add(_entry(place, content))
            _write(record, b"".join(entry + b"\n" for entry in sorted(entries)))
    return tuple(folder / place for place, content in contents.items() if content is not None)


def _entry(place: str, content: bytes) -> bytes:
    """A line as `sha256sum` prints it."""
    return f"{hashlib.sha256(content).hexdigest()}  {place}".encode()


def _read(path: Path) -> bytes | None:
    with reading(path):
        return path.read_bytes() if path.exists() else None


def _write(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink(missing_ok=True)
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SignbitError(f"cannot make the folder {path.parent}: {error.strerror}.") from error
    with replacing(path) as file:
        file.write(content)
