"""Readers of data sets. They return NumPy arrays and never import torch."""

import os
from pathlib import Path

from signbit.data import idx
from signbit.data.dataset import Dataset, Split

__all__ = ["Dataset", "Split", "official", "read"]


def read(
    path: str | os.PathLike[str], label: str | None = None, shape: tuple[int, ...] | None = None
) -> Dataset:
    """The data set at `path`."""
    return idx.read(Path(path))


def official(name: str, path: str | os.PathLike[str] | None = None) -> Dataset:
    """One of "mnist", "fashion-mnist", "cifar10" and "svhn"."""
    return read(path or name)
