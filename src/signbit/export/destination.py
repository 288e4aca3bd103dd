"""Putting exported files in their folder, without replacing anyone's own work."""

from collections.abc import Mapping
from pathlib import Path

from signbit.errors import SignbitError, require
from signbit.files import reading, replacing

_HEAD_BYTES = 256
# What an earlier export starts with: a comment, or the field of an ONNX file that names its maker.
_MARKS = (b"exported by signbit", b"\x12\x07signbit")
# A compiler's output can be made again. A model file has no mark, as it may be the only copy.
_COMPILED = (".o", ".wasm")


def write_files(folder: Path, contents: Mapping[str, bytes], overwrite: bool) -> tuple[Path, ...]:
    """Write each file under its name. If one is in the way, none is written."""
    files = {folder / name: content for name, content in contents.items()}
    for path, content in files.items():
        require(
            overwrite or _is_replaceable(path, content),
            f"{path} exists, and is not an earlier export that can be made again. "
            "Choose another --name or --out, or replace it with --overwrite.",
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SignbitError(f"cannot make the folder {folder}: {error.strerror}.") from error
    for path, content in files.items():
        with replacing(path) as file:
            file.write(content)
    return tuple(files)


def _is_replaceable(path: Path, content: bytes) -> bool:
    with reading(path):
        if path.suffix in _COMPILED or not path.exists():
            return True
        found = path.read_bytes()
    if found == content:
        return True
    return path.suffix != ".safetensors" and any(mark in found[:_HEAD_BYTES] for mark in _MARKS)
