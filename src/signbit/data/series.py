"""Folders of a sensor's recordings, as windows of one length.

A recording is a table with a row for each step. Blank rows divide it into takes.
"""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from signbit.columns import Column
from signbit.data import folders, table
from signbit.data.dataset import NORMAL, SPLIT_NAMES, Labelled, Loaders, Wanted, folded, listed
from signbit.data.storage import visible
from signbit.errors import require

LONGEST_WINDOW, USUAL_WINDOW = 256, 128  # by default, longer takes are cut into the latter
_CLOCK = re.compile(r"(time|time ?stamp|millis|micros)( ?[(\[].*|[ _][mun]?s)?")
_NOTICES = ("readme", "licence", "license")
_NUMBERING = re.compile(r"[\W\d_]+$")

Take = tuple[str, np.ndarray]  # a class, and (steps, channels)


def find(path: Path, wanted: Wanted) -> Loaders:
    """The splits of a folder of recordings, if series are wanted."""
    splits = _splits(path, wanted.task) if is_wanted(wanted) and path.is_dir() else {}
    if not splits:
        return {}
    notes = folders.left_out(path, folders.files_of(splits))
    return {split: partial(_load, files, wanted, notes) for split, files in splits.items()}


def is_wanted(wanted: Wanted) -> bool:
    """Whether the recipe is for series, or the model takes (channels, steps)."""
    return wanted.kind == "series" or len(wanted.shape or ()) == 2


def is_recording(path: Path) -> bool:
    return path.suffix.lower() in table.SUFFIXES and path.stem.lower() not in _NOTICES


def takes(rows: Sequence[int]) -> list[slice]:
    """The runs of a table's rows that nothing divides."""
    distances = np.diff(rows)
    # Python's csv module on Windows often leaves a blank row after every row.
    starts = np.flatnonzero(distances > min(distances, default=1)) + 1
    return [slice(start, end) for start, end in pairwise([0, *starts, len(rows)])]


def fills_window(steps: int, length: int) -> bool:
    """Whether a take is long enough to stand for a window."""
    return 2 * steps >= length


def windows(steps: np.ndarray, length: int) -> np.ndarray:
    """As many as fit, evenly apart, as (N, channels, length). A short take repeats its ends."""
    count = max(1, len(steps) // length)
    middles = (2 * np.arange(count) + 1) * len(steps) // (2 * count)
    places = middles[:, None] + np.arange(length) - length // 2
    return steps.take(places, axis=0, mode="clip").swapaxes(1, 2)


def _splits(root: Path, task: str) -> folders.Splits:
    """Subfolders name the classes, or if there are none, the files' own names do."""
    loose = list(filter(Path.is_file, visible(root)))
    if any(file.stem.lower() in SPLIT_NAMES for file in loose):  # each is a split's samples
        return {}
    found = folders.splits(root, is_recording, "recording")
    if not found:
        files = list(filter(is_recording, loose))
        return {"all": _by_name(files, task)} if files else {}
    if "all" in found and all(name.lower() in SPLIT_NAMES for name in found["all"]):
        return {SPLIT_NAMES[x.lower()]: _by_name(files, task) for x, files in found["all"].items()}
    return found


def _by_name(files: list[Path], task: str) -> dict[str, list[Path]]:
    """A file's class is its name up to the first dot, as in wave.csv and wave.3f2a.csv."""
    classes = defaultdict(list)
    for file in files:
        classes[file.name.partition(".")[0]].append(file)
    unnumbered = {_NUMBERING.sub("", name) for name in classes}
    if all(unnumbered) and len(unnumbered) == len(classes):
        return classes
    require(
        task == "anomaly" and len(unnumbered) == 1,
        f"the numbers in {listed([file.name for file in files], 3)} could count recordings or "
        f"name classes. Give each class a subfolder of {files[0].parent}.",
    )
    return {NORMAL: files}


def _load(files: dict[str, list[Path]], wanted: Wanted, notes: tuple[str, ...]) -> Labelled:
    paths = [path for each in files.values() for path in each]
    columns = wanted.columns or _numeric_columns(paths, wanted)
    found: list[Take] = []
    for name, each in files.items():
        for path in each:
            x, rows, _ = table.read_samples(path, replace(wanted, columns=columns))
            found += [(name, x[take]) for take in takes(rows)]
    if not wanted.columns:
        channels = _channels(columns, found, wanted.options.keep)
        require(channels, f"no column of {paths[0]} both rises and falls. To use one, pass --keep.")
        found = [(name, steps[:, channels]) for name, steps in found]
        columns = tuple(columns[at] for at in channels)
        used = [column.name for column in columns]
        if unused := [x for x in table.column_names(paths[0], wanted) if x not in used]:
            notes += (f"left out column {listed(unused)}",)
    part = _windowed(found, columns, wanted.shape)
    return replace(part, columns=columns, notes=notes + part.notes)


def _numeric_columns(paths: list[Path], wanted: Wanted) -> tuple[Column, ...]:
    """The columns of numbers, which every recording must share."""
    first = table.numeric_names(paths[0], wanted)
    for path in paths[1:]:
        names = table.numeric_names(path, wanted)
        require(
            set(map(folded, names)) == set(map(folded, first)),
            f"{path} has numbers in the columns {listed(names)}, but {paths[0]} in "
            f"{listed(first)}. Give every recording the same columns.",
        )
    return tuple(map(Column, first))


def _channels(columns: Sequence[Column], found: list[Take], keep: Sequence[str]) -> list[int]:
    """The columns that hold readings. One that never falls is a clock, a counter or a label."""
    falls = np.any([(steps[1:] < steps[:-1]).any(axis=0) for _, steps in found], axis=0)
    names, kept = [folded(column.name) for column in columns], set(map(folded, keep))
    return [
        at
        for at, name in enumerate(names)
        if name in kept or (falls[at] and not _CLOCK.fullmatch(name))
    ]


def _windowed(
    found: list[Take], columns: Sequence[Column], shape: tuple[int, ...] | None
) -> Labelled:
    typical, notes = statistics.median_high(len(steps) for _, steps in found), []
    if shape is None:
        shape = len(columns), typical if typical <= LONGEST_WINDOW else USUAL_WINDOW
        if typical > LONGEST_WINDOW:
            notes.append(f"cut into windows, whose length --set shape={len(columns)},STEPS changes")
    require(
        shape[:-1] == (len(columns),),
        f"samples of shape {shape} cannot be cut from recordings of "
        f"{listed([column.name for column in columns])}, which give ({len(columns)}, STEPS).",
    )
    kept = [(name, steps) for name, steps in found if fills_window(len(steps), shape[1])]
    lost = sorted({name for name, _ in found} - {name for name, _ in kept})
    require(not lost, f"no take of {listed(lost)} fills half a window of {shape[1]:,} steps.")
    if len(kept) < len(found):
        notes.append(f"left out takes of under half a window: {len(found) - len(kept):,}")
    cut = [windows(steps, shape[1]) for _, steps in kept]
    labels = np.repeat([name for name, _ in kept], list(map(len, cut)))
    return Labelled.of(np.concatenate(cut), labels, tuple(notes))
