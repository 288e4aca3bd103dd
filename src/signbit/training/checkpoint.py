"""The checkpoint file: tensors and plain values in torch's format, read without running code."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from signbit.errors import SignbitError, is_out_of_memory, require
from signbit.files import replacing

FILE_NAME = "checkpoint.pt"
VERSION = 1


def save(contents: dict[str, Any], path: Path) -> None:
    """Write a checkpoint. The one before stays whole until this one is complete."""
    with replacing(path) as file:
        try:
            torch.save({"signbit_checkpoint": VERSION, **contents}, file)
        except RuntimeError as error:
            # After a failed write torch trips over closing its archive, which hides the cause.
            raise error.__context__ or error from None


def require_unchanged(changes: list[str]) -> None:
    """Refuse to resume if there are any `changes` since the checkpoint was written."""
    require(
        not changes,
        f"cannot resume: {'; '.join(changes)}. Run it as before, or choose another --out.",
    )


def load(path: Path) -> dict[str, Any]:
    """A checkpoint's contents, on the CPU wherever they were written."""
    try:
        with zipfile.ZipFile(path) as archive:
            # Torch writes a checksum for each tensor but never looks at them.
            require(archive.testzip() is None, "a checksum is wrong")
        contents = torch.load(path, map_location="cpu", weights_only=True)
        version = contents["signbit_checkpoint"]
    except Exception as error:  # torch's reader raises whatever the damage leads it to
        if is_out_of_memory(error):
            raise
        raise SignbitError(
            f"{path} is damaged, or is not a signbit checkpoint. Restore it from a copy, "
            "or start again with --overwrite."
        ) from error
    require(
        version == VERSION,
        f"{path} is a checkpoint of version {version}, and this signbit reads version {VERSION}. "
        "Use the signbit that wrote it.",
    )
    return contents
