"""Folders of sound files, with one subfolder a class, as clips of one length."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from signbit.data import folders, recordings
from signbit.data.dataset import Labelled, Loaders, Wanted, folded, listed
from signbit.data.storage import spooled
from signbit.errors import require

NO_KEYWORD, UNKNOWN = "no keyword", "unknown"
_ALIASES = {
    **dict.fromkeys([NO_KEYWORD, "silence", "noise", "background", "background noise"], NO_KEYWORD),
    **dict.fromkeys([UNKNOWN, "other", "other words"], UNKNOWN),
}
_NARROW_RATE, _WIDE_RATE = 8_000, 16_000
_LONG = 3  # a recording of more than so many clips' length gives several
_FAINTEST = 0.1  # of such a recording's clips, in power, beside its loudest
_BLOCKS_A_CLIP = 100


def find(path: Path, wanted: Wanted) -> Loaders:
    """The splits of a folder of sound files."""
    splits = _splits(path)
    require(
        splits or wanted.kind != "audio",
        f"{path} holds no labelled sound. Give a folder with one subfolder a class, of WAV, "
        "FLAC, OGG or MP3 files.",
    )
    if not splits:
        return {}
    require(wanted.rate or not wanted.shape, f"{path} holds sound, which the model does not take.")
    require(
        wanted.task in ("", "classification"), f"sound is for classification, not {wanted.task}."
    )
    rate = cache(lambda: wanted.rate or usual_rate(path))
    load = partial(_load, rate, wanted.shape, folders.left_out(path, folders.files_of(splits)))
    return {split: partial(load, files) for split, files in splits.items()}


def usual_rate(path: Path) -> int:
    """16 kHz, unless most of the files hold less."""
    rates = [recordings.rate_of(file) for file in folders.files_of(_splits(path))]
    return _NARROW_RATE if rates and np.median(rates) < _WIDE_RATE else _WIDE_RATE


def class_of(folder: str) -> str:
    """The class that a folder of this name holds."""
    return _ALIASES.get(folded(folder.replace("_", " ")), folder)


def loudest_clip(sound: np.ndarray, length: int) -> np.ndarray:
    """`length` samples with the loudest stretch in their middle, and silence beyond the ends."""
    return next(_loud_clips(sound, length))


def _splits(path: Path) -> folders.Splits:
    return folders.splits(path, recordings.is_sound, "sound file") if path.is_dir() else {}


def _load(
    rate_of: Callable[[], int],
    shape: tuple[int, ...] | None,
    notes: tuple[str, ...],
    files: dict[str, list[Path]],
) -> Labelled:
    rate = rate_of()
    (length,) = shape or (rate,)
    classes = {name: class_of(name) for name in files}
    labels, silent = [], []

    def clips() -> Iterator[np.ndarray]:
        for name, paths in files.items():
            for path in paths:
                sound = recordings.read_sound(path, rate)
                if classes[name] != NO_KEYWORD and not sound.any():
                    silent.append(f"{name}/{path.name}")
                    continue
                for clip in _clips_of(sound, length, classes[name]):
                    labels.append(classes[name])
                    yield clip[None]

    x = spooled(clips(), (length,), np.int16)
    require(labels, f"every recording is silent, such as {listed(silent, 1)}.")
    notes += tuple(f"{name!r} is {new!r}" for name, new in classes.items() if name != new)
    notes += (f"left out as silent: {listed(silent, 3)}",) if silent else ()
    part = Labelled.of(x, np.array(labels), notes)
    # Every model learns this class, from made-up noise if from nothing else.
    names = tuple(dict.fromkeys((*part.classes, NO_KEYWORD)))
    return replace(part, classes=names, numbered=False, rate=rate)


def _clips_of(sound: np.ndarray, length: int, label: str) -> Sequence[np.ndarray]:
    if label == NO_KEYWORD:
        whole = np.resize(sound, max(1, len(sound) // length) * length)  # a short one repeats
        return list(whole.reshape(-1, length))
    if len(sound) <= _LONG * length:
        return [loudest_clip(sound, length)]
    return list(_loud_clips(sound, length))


def _loud_clips(sound: np.ndarray, length: int) -> Iterator[np.ndarray]:
    """A clip round each peak of loudness, loudest first, unless it is faint or within another."""
    block, reach = max(1, length // _BLOCKS_A_CLIP), _BLOCKS_A_CLIP // 2
    # A block's variance takes no notice of a microphone's offset.
    power = np.pad(sound, (0, -len(sound) % block), "edge").reshape(-1, block).var(1, np.float32)
    nearby = np.convolve(power, np.hanning(2 * reach + 1))[reach:-reach]
    around = np.pad(nearby, 1)
    peaks = np.flatnonzero(
        nearby >= np.maximum(around[:-2], around[2:]).clip(_FAINTEST * nearby.max())
    )
    padded, is_taken = np.pad(sound, length), np.zeros(len(nearby), np.bool_)
    for middle in peaks[np.argsort(-nearby[peaks], kind="stable")]:
        if not is_taken[middle]:
            is_taken[max(0, middle - reach) : middle + reach] = True
            start = length + middle * block - length // 2
            yield padded[start : start + length]
