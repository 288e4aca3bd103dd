"""Image files, and folders of them with one subfolder a class."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from signbit.data.dataset import SPLIT_NAMES, Labelled, Loaders, Wanted, listed
from signbit.data.layout import image_shape
from signbit.data.storage import visible
from signbit.errors import SignbitError, require
from signbit.files import reading

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")
SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
# Photos that cannot be decoded count as images, so that they are refused and never left out unseen.
SUFFIXES |= {".heic", ".heif", ".avif"}
MAX_PIXELS = 80_000_000
DEFAULT_SIDE = 64  # the longer side of a sample, at most, when no shape is asked for


def read_image(path: str | os.PathLike[str], shape: tuple[int, int, int]) -> np.ndarray:
    """An image as uint8 of `shape`: (1 or 3, height, width). Training and `predict` both call it.

    It is turned upright, brought to 8 bits, laid over white, converted to grey or RGB, and
    stretched with Pillow's bilinear filter.
    """
    channels, height, width = shape
    with _opened(Path(path)) as image:
        ImageOps.exif_transpose(image, in_place=True)
        require(image.mode not in ("I", "F"), "its pixels have 32 bits. Save it with 8 or 16")
        if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB")
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    return pixels.reshape(height, width, channels).transpose(2, 0, 1)


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """Images that are decoded only when sliced, so that memory does not grow with their number."""

    paths: Sequence[Path]
    sample: tuple[int, int, int]
    dtype = np.dtype(np.uint8)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.paths), *self.sample)

    def __getitem__(self, rows: slice) -> np.ndarray:
        # Few threads, because each holds a whole photo.
        with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
            return np.stack(
                list(pool.map(partial(read_image, shape=self.sample), self.paths[rows]))
            )


def find(path: Path, wanted: Wanted) -> Loaders:
    """The splits of a folder of images."""
    splits = _splits(path) if path.is_dir() else {}
    if not splits:
        return {}
    require(not wanted.columns, f"{path} holds images, but the model takes a table.")
    if wanted.shape:
        shape = image_shape(wanted.shape)
    else:
        training = splits.get("train") or next(iter(splits.values()))
        shape = _typical_shape([file for files in training.values() for file in files])
    return {split: partial(_load, classes, shape) for split, classes in splits.items()}


def images_under(folder: Path, parents: tuple[Path, ...] = ()) -> list[Path]:
    """The images in a folder and below it, in order. Links are followed, except in loops."""
    target, found = folder.resolve(), []
    for entry in [] if target in parents else visible(folder):
        if entry.is_dir():
            found += images_under(entry, (*parents, target))
        elif entry.suffix.lower() in SUFFIXES:
            found.append(entry)
    return found


def _splits(root: Path) -> dict[str, dict[str, list[Path]]]:
    """Each split's files by class."""
    splits, others = {}, {}
    for folder in filter(Path.is_dir, visible(root)):
        split = SPLIT_NAMES.get(folder.name.lower())
        # A folder called "train" with no classes in it may be pictures of trains.
        if split and (classes := _classes(folder)):
            require(split not in splits, f"{root} has two folders of {split} data. Keep one.")
            splits[split] = classes
        elif files := images_under(folder):
            others[folder.name] = files
    if not splits:
        return {"all": others} if others else {}
    # A test folder of loose images has no labels, and is for `predict`.
    strays = [name for name in others if SPLIT_NAMES.get(name.lower()) != "test"]
    require(
        not strays,
        f"{root} is divided into splits, but {listed(strays)} beside them also holds images. "
        "Put each image under SPLIT/CLASS/, or move it away.",
    )
    return splits


def _classes(folder: Path) -> dict[str, list[Path]]:
    subfolders = filter(Path.is_dir, visible(folder))
    return {each.name: files for each in subfolders if (files := images_under(each))}


def _load(classes: dict[str, list[Path]], shape: tuple[int, int, int]) -> Labelled:
    paths = [file for files in classes.values() for file in files]
    labels = np.repeat(list(classes), [len(files) for files in classes.values()])
    return Labelled.of(ImageFiles(paths, shape), labels)


def _typical_shape(paths: Sequence[Path]) -> tuple[int, int, int]:
    """Grey if every image is, and the median upright size, shrunk to `DEFAULT_SIDE`."""
    sizes, channels = np.empty((len(paths), 2)), 1
    for index, path in enumerate(paths):
        with _opened(path) as image:
            is_turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            sizes[index] = image.size if is_turned else image.size[::-1]
            if image.mode == "P" or Image.getmodebase(image.mode) != "L":
                channels = 3
    size = np.median(sizes, axis=0)
    height, width = np.maximum(1, size * min(1, DEFAULT_SIDE / size.max())).round()
    return channels, int(height), int(width)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"it is past the limit of {MAX_PIXELS:,} pixels. Scale it down"
    # Pillow raises almost any type on a damaged file.
    with reading(path, Exception):
        try:
            with Image.open(path, formats=FORMATS) as image:
                require(image.width * image.height <= MAX_PIXELS, too_large)
                yield image
        except UnidentifiedImageError:
            raise SignbitError(f"it is not an image in {', '.join(FORMATS)} format") from None
        except Image.DecompressionBombError:
            raise SignbitError(too_large) from None
