"""Telling what kind of data a path holds, and reading it for training, testing or predicting."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from signbit.columns import Column, input_names
from signbit.data import (
    arrays,
    audio,
    cifar,
    downloads,
    folders,
    idx,
    images,
    normal,
    recordings,
    series,
    svhn,
    table,
)
from signbit.data.dataset import (
    SPLIT_NAMES,
    Dataset,
    Label,
    Labelled,
    Loaders,
    Samples,
    Split,
    Wanted,
    listed,
    ordered,
    positions,
)
from signbit.data.labels import measured
from signbit.data.layout import as_pixels, channels_first, fitted, image_shape
from signbit.data.options import DEFAULTS, ReadOptions
from signbit.data.pixels import Decoder
from signbit.data.storage import chunks, gathered, visible
from signbit.errors import SignbitError, require
from signbit.files import reading, refuse_foreign

_READERS = (idx, cifar, svhn, table, arrays, series, images, audio)


def read(
    path: str | os.PathLike[str],
    label: Label = None,
    shape: tuple[int, ...] | None = None,
    *,
    kind: str = "",
    task: str = "",
    rate: int = 0,
    columns: tuple[Column, ...] = (),
    options: ReadOptions = DEFAULTS,
) -> Dataset:
    """The data set at `path`, in any of the forms in docs/data.md, or an official one by name.

    >>> dataset = signbit.data.read("flowers.csv", label="species")

    `label` names a table's column of labels, or an array of them. `shape` is that of one sample:
    image files are resized to it, and arrays must fit it. By default it comes from the data.
    `kind`, "images" or "series", decides which axis of an array is which, and "series" also reads
    a folder of recordings. Without a `task`, labels that are measurements make it "regression", and
    others "classification". Sound is resampled to `rate`, and cut to clips of `shape` samples. A
    table is read by a trained model's `columns`, if they are given.
    """
    path = _located(path)
    wanted = Wanted(
        label,
        tuple(shape) if shape else None,
        columns,
        kind=kind,
        options=options,
        task=task,
        rate=rate,
    )
    loaders = _find(path, wanted)
    first = loaders.get("train") or loaders.get("all")
    if first is None:
        raise SignbitError(f"{path} has no training split, only {listed(list(loaders))}.")
    parts = {"train": (train := first())}
    task = "regression" if train.is_measured else task or "classification"
    if len(loaders) > 1 and not isinstance(train.x, images.ImageFiles):
        # The other splits may order their columns and spell their labels otherwise.
        known = replace(
            wanted, columns=train.columns, classes=train.classes, task=task, rate=train.rate
        )
        loaders = _find(path, replace(known, shape=train.x.shape[1:]) if train.columns else known)
    parts |= {name: loaders[name]() for name in ("validation", "test") if name in loaders}
    if task == "anomaly":
        found = normal.normal_in_training(parts, options.normal)
        parts = {name: normal.flagged(part, found) for name, part in parts.items()}
        options, classes = replace(options, normal=found), normal.CLASSES
    elif task == "regression":
        parts = {name: measured(part) for name, part in parts.items()}
        classes = parts["train"].classes
    else:
        classes = _shared_classes(path, parts)
    sample = wanted.shape or train.x.shape[1:]
    is_8_bit = all(_is_8_bit(part.x, sample) for part in parts.values())
    dtype = np.dtype(np.int16 if train.rate else np.uint8 if is_8_bit else np.float32)

    splits = {name: _split(part, classes, sample, dtype) for name, part in parts.items()}
    columns = train.columns if len(sample) == 1 else ()
    channels = train.columns if len(train.x.shape) == 3 else ()  # of recordings
    notes = tuple(dict.fromkeys(note for part in parts.values() for note in part.notes))
    if isinstance(train.x, images.ImageFiles):
        options = replace(options, bits=train.x.decoder.bits)
    return Dataset(
        splits["train"],
        splits.get("validation"),
        splits.get("test"),
        classes,
        columns=input_names(columns or channels),
        notes=notes,
        options=options,
        task=task,
        table=columns,
        label=wanted.labels[0] if columns and wanted.labels and task != "regression" else None,
        rate=train.rate,
    )


def check(
    path: str | os.PathLike[str], label: Label, kind: str, task: str, options: ReadOptions
) -> None:
    """Refuse what can be refused without loading or downloading any samples."""
    if not _is_official(path):
        _find(Path(path), Wanted(label, kind=kind, options=options, task=task))


def official(name: str, path: str | os.PathLike[str] | None = None) -> Dataset:
    """One of mnist, fashion-mnist, cifar10 and svhn, from `path` or else downloaded once."""
    names = list(downloads.SOURCES)
    require(name in names, f"there is no data set {name!r}, only {listed(names)}.")
    return read(downloads.fetch(name) if path is None else path)


def read_test(path: str | os.PathLike[str], wanted: Wanted) -> tuple[str, Labelled]:
    """The split to evaluate on, and its name. No other split is loaded."""
    loaders = _find(_located(path), wanted)
    name = next(name for name in ("test", "validation", "all", "train") if name in loaders)
    return name, loaders[name]()


def sample_files(path: Path, wanted: Wanted) -> tuple[list[Path], tuple[str, ...]]:
    """`path` itself, or if it is a folder, the files that a model takes and a note on the rest."""
    with reading(path):
        if not path.is_dir():
            return [path], ()
    if wanted.rate:
        files, noun = folders.samples_under(path, recordings.is_sound), "sound files"
    elif wanted.columns and series.is_wanted(wanted):
        files, noun = folders.samples_under(path, series.is_recording), "recordings"
    else:
        files, noun = images.images_under(path), "images"
    require(files, f"{path} holds no {noun}.")
    return files, folders.left_out(path, files)


def read_samples(
    path: Path, wanted: Wanted, decoder: Decoder, on_note: Callable[[str], None]
) -> tuple[np.ndarray, Sequence[int | None]]:
    """The samples in one file, and where each is: a table's row, an array's index, or None."""
    shape, suffix = wanted.shape or (), path.suffix.lower()
    if suffix in table.SUFFIXES:
        x, rows, notes = table.read_samples(path, wanted)
        for note in notes:
            on_note(f"{path}: {note}")
        return x, rows
    if suffix in (".npy", ".npz"):
        x = arrays.read_samples(path)
        is_single = x.size == np.prod(shape) and (x.ndim == 1 or len(x) > 1)
        x = x[None] if is_single else x
        with reading(path):
            x = channels_first(x, wanted.options.layout) if wanted.options.layout else x
        return x, [None] if is_single else range(len(x))
    with reading(path):
        refuse_foreign(path)
        require(not recordings.is_sound(path), "it is sound, which the model does not take")
        require(not wanted.columns, "the model takes a table, in a .csv, .xlsx or .ods file")
        size = image_shape(shape)
    return decoder.read(path, size)[None], [None]


def _is_official(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is only the name of an official data set."""
    return str(path) in downloads.SOURCES and not Path(path).exists()


def _located(path: str | os.PathLike[str]) -> Path:
    return downloads.fetch(str(path)) if _is_official(path) else Path(path)


def _find(path: Path, wanted: Wanted) -> Loaders:
    with reading(path):
        require(path.exists(), "there is no such file or folder")
    try:
        for reader in (audio,) if wanted.kind == "audio" else _READERS:
            if loaders := reader.find(path, wanted):
                return loaders
        loaders = _file_a_split(path, wanted) if path.is_dir() else {}
    except OSError as error:
        raise SignbitError(f"cannot read {error.filename}: {error.strerror}.") from error
    if not loaders:
        for file in visible(path) if path.is_dir() else [path]:
            with reading(file):
                refuse_foreign(file)
    require(
        loaders,
        f"{path} holds no data that signbit reads. Give a folder of images or sound files with one "
        "subfolder a class, a .csv, .xlsx, .ods, .npz or .npy file, or the folder of MNIST, "
        "CIFAR-10 or SVHN. The recipe `series` also takes a folder of a sensor's recordings.",
    )
    return loaders


def _file_a_split(folder: Path, wanted: Wanted) -> Loaders:
    """Splits in files such as train.csv and test.csv."""
    files: dict[str, Path] = {}
    for file in visible(folder):
        split = SPLIT_NAMES.get(file.stem.lower())
        if split and file.suffix.lower() in (".csv", ".tsv", ".xlsx", ".ods", ".npz"):
            first = files.setdefault(split, file)
            require(first == file, f"{folder} has both {first.name} and {file.name}. Keep one.")

    def load(file: Path) -> Labelled:
        return read_test(file, wanted)[1]

    return {split: partial(load, file) for split, file in files.items()}


def _shared_classes(path: Path, parts: dict[str, Labelled]) -> tuple[str, ...]:
    classes = parts["train"].classes
    if all(part.numbered for part in parts.values()):
        classes = ordered(name for part in parts.values() for name in part.classes)
    for split, part in parts.items():
        unknown = sorted(set(part.classes) - set(classes))
        require(
            not unknown,
            f"the {split} split of {path} has {listed(unknown)}, which the training split lacks. "
            f"Its classes are {listed(classes)}.",
        )
    if len(classes) == 1:
        # Unpacking an archive often puts one more folder round the classes'.
        inner = [each for each in visible(path) if each.name in classes] if path.is_dir() else []
        advice = f" If {inner[0]} holds the classes, give that." if inner else ""
        raise SignbitError(f"{path} has one class, {classes[0]!r}, and training needs two.{advice}")
    require(
        len(classes) <= max(100, len(parts["train"].y) // 2),
        f"{path} has {len(classes):,} different labels in {len(parts['train'].y):,} samples, so "
        "they look like measurements or identifiers. For measurements, pass --set task=regression.",
    )
    return classes


def _split(
    part: Labelled, classes: Sequence[str], sample: tuple[int, ...], dtype: np.dtype
) -> Split:
    x, y = part.x, part.y if part.is_measured else positions(part.classes, classes)[part.y]
    if isinstance(x, np.ndarray) and x.dtype == dtype and fitted(x, sample).flags.c_contiguous:
        return Split(fitted(x, sample), y)
    pieces = map(as_pixels, chunks(x)) if dtype == np.uint8 else chunks(x)
    converted = (fitted(piece, sample) for piece in pieces)
    return Split(gathered(converted, (len(y), *sample), dtype), y)


def _is_8_bit(x: Samples, sample: tuple[int, ...]) -> bool:
    """Bytes, or images whose pixels were saved as booleans or wider integers."""
    is_wide_image = x.dtype.kind in "biu" and len(sample) == 3
    return x.dtype == np.uint8 or (
        is_wide_image and all(0 <= chunk.min() <= chunk.max() <= 255 for chunk in chunks(x))
    )
