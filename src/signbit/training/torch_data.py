"""A torch `Dataset` or `DataLoader` of samples and labels, read once into arrays."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils import data as torch_data

from signbit.data import Dataset, Split
from signbit.data.labels import target_names
from signbit.data.storage import spooled
from signbit.errors import SignbitError, require

TorchData = torch_data.Dataset | torch_data.DataLoader
_NOTE = "read once, so any random transform was drawn once"


def from_torch(source: TorchData, seed: int) -> Dataset:
    """Whole labels are classes, with the source's `classes` as names. Real ones are targets."""
    labels: list[np.ndarray] = []

    def samples(first: np.ndarray, rest: Iterator[tuple[np.ndarray, ...]]) -> Iterator[np.ndarray]:
        for x, y in rest:
            require(
                (x.shape[1:], x.dtype) == (first.shape[1:], first.dtype),
                f"one sample is {first.dtype} of shape {first.shape[1:]}, and another {x.dtype} "
                f"of shape {x.shape[1:]}. Give them all one type and size, as by resizing.",
            )
            labels.append(y)
            yield x

    # A run can resume only if it reads the same again.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        batches = _batches(source)
        first = next(batches, None)
        if first is None:
            raise SignbitError("the data set is empty.")
        parts = samples(first[0], itertools.chain([first], batches))
        x = spooled(parts, first[0].shape[1:], first[0].dtype)
    y = np.concatenate(labels)
    if y.dtype.kind == "f":
        y = y.reshape(len(y), -1).astype(np.float32)
        names = target_names(y.shape[1])
        return Dataset(Split(x, y), None, None, names, notes=(_NOTE,), task="regression")
    require(y.size == len(y), f"a label must be one class, but has shape {y.shape[1:]}.")
    if not (classes := _class_names(source)):
        found, y = np.unique(y, return_inverse=True)
        classes = tuple(map(str, found.tolist()))
    return Dataset(Split(x, y.ravel().astype(np.int64)), None, None, classes, notes=(_NOTE,))


def _batches(source: TorchData) -> Iterator[tuple[np.ndarray, ...]]:
    is_batched = isinstance(source, torch_data.DataLoader) and source.batch_sampler is not None
    items: Any = source
    if not isinstance(source, torch_data.DataLoader | torch_data.IterableDataset):
        items = map(source.__getitem__, range(len(items)))
    for item in items:
        require(
            isinstance(item, tuple | list) and len(item) == 2,
            f"each item must be a sample and its label, not a {type(item).__name__} like this. "
            "Have the data set return (x, y).",
        )
        x, y = (_array(part) if is_batched else _array(part)[None] for part in item)
        require(x.dtype.kind in "buif", f"a sample must hold numbers, not {x.dtype}.")
        yield x if x.dtype == np.uint8 else x.astype(np.float32), y


def _array(value: Any) -> np.ndarray:
    if isinstance(value, Image.Image):
        is_grey = value.mode == "L" or value.mode.startswith(("I", "F"))  # RGB would clip at 255
        pixels = np.asarray(value if is_grey else value.convert("RGB"))
        return np.moveaxis(np.atleast_3d(pixels), 2, 0)
    if isinstance(value, torch.Tensor):
        return (value.float() if value.is_floating_point() else value).numpy(force=True)
    return np.asarray(value)


def _class_names(source: Any) -> tuple[str, ...]:
    """As torchvision's data sets have them, through any loader or subset."""
    while not hasattr(source, "classes") and hasattr(source, "dataset"):
        source = source.dataset
    return tuple(map(str, getattr(source, "classes", ())))
