"""Folders of images, with one subfolder a class."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from signbit.data import folders
from signbit.data.dataset import NORMAL, Labelled, Loaders, Wanted
from signbit.data.layout import image_shape
from signbit.data.pixels import Decoder, opened
from signbit.errors import SignbitError, require

SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif", ".hif", ".avif"}
DEFAULT_SIDE = 64  # the longer side of a sample, at most, when no shape is asked for

Shape = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """Images that are decoded only when sliced, so that memory does not grow with their number."""

    paths: Sequence[Path]
    sample: Shape
    decoder: Decoder
    dtype = np.dtype(np.uint8)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.paths), *self.sample)

    def __getitem__(self, rows: slice) -> np.ndarray:
        # Few threads, because each holds a whole photo.
        with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
            read = partial(self.decoder.read, shape=self.sample)
            return np.stack(list(pool.map(read, self.paths[rows])))


def find(path: Path, wanted: Wanted) -> Loaders:
    """The splits of a folder of images."""
    splits = folders.splits(path, _is_image, "image") if path.is_dir() else {}
    if not splits and wanted.task == "anomaly" and path.is_dir() and (loose := images_under(path)):
        splits = {"all": {NORMAL: loose}}
    if not splits:
        return {}
    require(not wanted.columns, f"{path} holds images, but the model takes a table.")

    @cache
    def shape() -> Shape:
        if wanted.shape:
            return image_shape(wanted.shape)
        training = splits.get("train") or next(iter(splits.values()))
        return _typical_shape([file for files in training.values() for file in files])

    notes = folders.left_out(path, folders.files_of(splits))
    load = partial(_load, shape, Decoder(wanted.options.bits), notes)
    return {split: partial(load, classes) for split, classes in splits.items()}


def images_under(folder: Path) -> list[Path]:
    """The images in a folder and below it, in order."""
    return folders.samples_under(folder, _is_image)


def _is_image(path: Path) -> bool:
    """By its name, so that a damaged image is refused, or else by its content."""
    if path.suffix.lower() in SUFFIXES:
        return True
    if path.is_file():
        with suppress(SignbitError), opened(path):
            return True
    return False


def _load(
    shape: Callable[[], Shape],
    decoder: Decoder,
    notes: tuple[str, ...],
    classes: dict[str, list[Path]],
) -> Labelled:
    paths = [file for files in classes.values() for file in files]
    labels = np.repeat(list(classes), [len(files) for files in classes.values()])
    return Labelled.of(ImageFiles(paths, shape(), decoder), labels, notes)


def _typical_shape(paths: Sequence[Path]) -> Shape:
    """Grey if every image is, and the median upright size, shrunk to `DEFAULT_SIDE`."""
    sizes, channels = np.empty((len(paths), 2)), 1
    for index, path in enumerate(paths):
        with opened(path) as image:
            is_turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            sizes[index] = image.size if is_turned else image.size[::-1]
            if image.mode == "P" or Image.getmodebase(image.mode) != "L":
                channels = 3
    size = np.median(sizes, axis=0)
    height, width = np.maximum(1, size * min(1, DEFAULT_SIDE / size.max())).round()
    return channels, int(height), int(width)
