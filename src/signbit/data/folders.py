"""Folders of files of one kind, with a subfolder for each class, and perhaps for each split."""

from collections.abc import Callable, Sequence
from pathlib import Path

from signbit.data.dataset import SPLIT_NAMES, listed
from signbit.data.storage import visible
from signbit.errors import require

Splits = dict[str, dict[str, list[Path]]]  # each split's files by class
IsSample = Callable[[Path], bool]


def splits(root: Path, is_sample: IsSample, noun: str) -> Splits:
    """The samples below `root`. Messages call one a `noun`."""
    found, others = {}, {}
    for folder in filter(Path.is_dir, visible(root)):
        split = SPLIT_NAMES.get(folder.name.lower())
        # A folder called "train" with no classes in it may be pictures of trains.
        if split and (classes := _classes(folder, is_sample)):
            require(split not in found, f"{root} has two folders of {split} data. Keep one.")
            found[split] = classes
        elif files := samples_under(folder, is_sample):
            others[folder.name] = files
    if not found:
        return {"all": others} if others else {}
    # A test folder of loose files has no labels, and is for `predict`.
    strays = [name for name in others if SPLIT_NAMES.get(name.lower()) != "test"]
    require(
        not strays,
        f"{root} is divided into splits, but {listed(strays)} beside them also holds {noun}s. "
        f"Put each {noun} under SPLIT/CLASS/, or move it away.",
    )
    return found


def files_of(found: Splits) -> list[Path]:
    return [file for classes in found.values() for files in classes.values() for file in files]


def samples_under(folder: Path, is_sample: IsSample) -> list[Path]:
    """The samples in a folder and below it, in order."""
    return list(filter(is_sample, _files_under(folder)))


def left_out(folder: Path, used: Sequence[Path]) -> tuple[str, ...]:
    """A note on the files below `folder` that are not `used`, if there are any."""
    names = [str(file.relative_to(folder)) for file in sorted({*_files_under(folder)} - {*used})]
    count = "1 file" if len(names) == 1 else f"{len(names):,} files"
    return (f"left out {count}: {listed(names, 3)}",) if names else ()


def _files_under(folder: Path, parents: tuple[Path, ...] = ()) -> list[Path]:
    """Links are followed, except in loops."""
    target, found = folder.resolve(), []
    if target in parents:
        return []
    for entry in visible(folder):
        found += _files_under(entry, (*parents, target)) if entry.is_dir() else [entry]
    return found


def _classes(folder: Path, is_sample: IsSample) -> dict[str, list[Path]]:
    subfolders = filter(Path.is_dir, visible(folder))
    return {each.name: files for each in subfolders if (files := samples_under(each, is_sample))}
