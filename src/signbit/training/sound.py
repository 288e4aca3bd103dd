"""Training on sound: clips become features, and each pass over them hears them anew.

A stream scores a window wherever it falls. So a word is learnt in the window's middle, with noise
and other words round it, and a word that is well off the middle is learnt as "no keyword".
"""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from signbit.data import Dataset, Split
from signbit.data.audio import NO_KEYWORD, UNKNOWN, usual_rate
from signbit.data.recordings import as_int16
from signbit.data.storage import chunks, gathered
from signbit.errors import require
from signbit.graph import Graph
from signbit.graph.stream import FRAME_SIZES, FrontEnd, Sliding
from signbit.streams.features import features, of_frames
from signbit.training.noise import made_up_noise
from signbit.training.recipes import Recipe

FRAME_SECONDS, HOP_SECONDS = 0.032, 0.02
WINDOWS_A_CLIP = 12  # so that a word is near the middle of about four

BACKGROUND_SHARE = 0.35  # clips of no keyword are made up until they are this share of the words'
NOISE_CLIPS = 1000
TEMPO = 0.12  # a clip is up to this much faster or slower
OFF_CENTRE = (0.3, 0.8)  # how far a word that is no keyword lies from the middle, in clip lengths
NEIGHBOUR = (0.55, 1.0)  # how far the next word lies
NEIGHBOUR_SHARE = 0.25  # of words have one, on each side
NOISE_RANGE = 35  # dB, from the loudest noise under a word to the faintest
NOISE_LEVELS = (-10, 80)  # dB over one step, of noise alone
_SIDES = (-1, 1)
_CLIPS_AT_ONCE = 32


def front_end_for(recipe: Recipe, rate: int, trained: Graph | None = None) -> FrontEnd:
    """The recipe's, unless it learns from a `trained` model, whose features it then needs."""
    if trained and (front_end := trained.inputs[0].front_end):
        require(
            front_end.rate == rate,
            f"the trained model takes sound at {front_end.rate:,} Hz, not {rate:,}. Use the recipe "
            "'audio', which resamples it.",
        )
        return front_end
    frame = min(FRAME_SIZES, key=lambda size: abs(size - FRAME_SECONDS * rate))
    return FrontEnd(rate, frame, round(HOP_SECONDS * rate), recipe.bands)


def clips_for(recipe: Recipe, folder: Path, trained: Graph | None) -> tuple[int, tuple[int, ...]]:
    """The rate and the shape at which to read a folder of sound."""
    if trained and (front_end := trained.inputs[0].front_end):
        return front_end.rate, (front_end.samples(trained.input.shape[1]),)
    rate = recipe.sample_rate or usual_rate(folder)
    return rate, (front_end_for(recipe, rate).samples(round(recipe.seconds / HOP_SECONDS)),)


@dataclass(frozen=True, eq=False, kw_only=True)
class SoundDataset(Dataset):
    """The features of clips. It keeps the training split's `clips`, to change them at random."""

    front_end: FrontEnd
    clips: np.ndarray
    recorded: int  # so many of them come first, and the rest are made up
    noise: np.ndarray = field(repr=False)

    @staticmethod
    def of(dataset: Dataset, front_end: FrontEnd) -> "SoundDataset":
        """The features of a data set of int16 clips, with made-up ones of no keyword added."""
        require(NO_KEYWORD in dataset.classes, f"sound needs the class {NO_KEYWORD!r}.")
        (count, length), y = dataset.train.x.shape, dataset.train.y
        random, background = np.random.default_rng(0), dataset.classes.index(NO_KEYWORD)
        noise = made_up_noise(NOISE_CLIPS, length, front_end.rate, random)
        given = int((y == background).sum())
        extra = max(0, round(BACKGROUND_SHARE * (count - given)) - given)
        made_up = (
            as_int16(_amplitude(random.uniform(*NOISE_LEVELS)) * random.choice(noise))[None]
            for _ in range(extra)
        )
        parts = (part for source in (chunks(dataset.train.x), made_up) for part in source)
        clips = gathered(parts, (count + extra, length), np.int16)
        train = Split(clips, np.concatenate([y, np.full(extra, background)]))
        splits = {"train": train, "validation": dataset.validation, "test": dataset.test}
        heard: dict[str, Any] = {
            name: split and replace(split, x=features(front_end, split.x))
            for name, split in splits.items()
        }
        return SoundDataset(
            **vars(dataset) | heard, front_end=front_end, clips=clips, recorded=count, noise=noise
        )

    def recorded_besides(self, rows: np.ndarray) -> Split:
        """The training split without these rows, and without made-up clips."""
        others = np.setdiff1d(np.arange(self.recorded), rows)
        return Split(self.train.x[others], self.train.y[others])

    def sliding(self) -> Sliding:
        quiet = tuple(at for at, name in enumerate(self.classes) if name in (NO_KEYWORD, UNKNOWN))
        stride = max(1, self.train.x.shape[2] // WINDOWS_A_CLIP)
        return Sliding(stride, smoothing=4, margin=3.0, pause=4, quiet=quiet)

    def varied(self, recipe: Recipe, rows: np.ndarray, number: int) -> np.ndarray:
        """The training split's features for one pass. Only `rows` change, or are mixed in."""
        random = np.random.default_rng([recipe.seed, number, 2])
        x, mixer = self.train.x.copy(), _Mixer(self, recipe, rows, random)
        size, places = self.front_end.frame, np.arange(x.shape[2]) - (x.shape[2] - 1) / 2
        for start in range(0, len(rows), _CLIPS_AT_ONCE):
            some = rows[start : start + _CLIPS_AT_ONCE]
            scenes = np.stack([as_int16(mixer.scene(row)) for row in some])
            # Frames that lie further apart make the tempo faster, at the same pitch.
            hops = self.front_end.hop * random.uniform(1 - TEMPO, 1 + TEMPO, (len(some), 1))
            starts = (hops * places + (scenes.shape[1] - size) / 2).astype(int)
            frames = sliding_window_view(scenes, size, 1)[np.arange(len(some))[:, None], starts]
            x[some] = of_frames(self.front_end, frames)
        return x


class _Mixer:
    """Makes a new scene of each clip, with a margin at either end for a faster tempo."""

    def __init__(
        self, data: SoundDataset, recipe: Recipe, rows: np.ndarray, random: np.random.Generator
    ) -> None:
        self._clips, self._noise = np.asarray(data.clips), data.noise
        self._recipe, self._random = recipe, random
        self._is_word = data.train.y != data.classes.index(NO_KEYWORD)
        self._words, self._backgrounds = rows[self._is_word[rows]], rows[~self._is_word[rows]]
        self._length = data.clips.shape[1]
        self._margin = int(TEMPO * self._length / 2) + 1

    def scene(self, row: int) -> np.ndarray:
        random, scene = self._random, np.zeros(self._length + 2 * self._margin, np.float32)
        if self._is_word[row]:
            self._add_speech(scene, row, self._recipe.shift * random.uniform(-1, 1))
        elif random.random() < 0.5:
            offset = self._any(_SIDES) * random.uniform(*OFF_CENTRE)
            self._add_speech(scene, self._any(self._words), offset)
        else:
            self._add_noise(scene, _amplitude(random.uniform(*NOISE_LEVELS)))
        return scene

    def _add_speech(self, scene: np.ndarray, row: int, offset: float) -> None:
        """A word `offset` clip lengths from the middle, perhaps with neighbours, in noise."""
        random = self._random
        gain = _amplitude(self._recipe.loudness * random.uniform(-1, 1))
        word = self._clips[row] * np.float32(gain)
        level = _level(word)
        self._place(scene, word, offset)
        for side in _SIDES:
            beside = offset + side * random.uniform(*NEIGHBOUR)
            if random.random() < NEIGHBOUR_SHARE and abs(beside) > OFF_CENTRE[0]:
                self._place(scene, _at_level(self._clips[self._any(self._words)], level), beside)
        if random.random() < self._recipe.noise:
            self._add_noise(scene, level * _amplitude(-NOISE_RANGE * random.random()))

    def _add_noise(self, scene: np.ndarray, level: float) -> None:
        """One of the data's own backgrounds or a made-up one, in a loop that starts anywhere."""
        is_own = len(self._backgrounds) and self._random.random() < 0.5
        noise = self._clips[self._any(self._backgrounds)] if is_own else self._any(self._noise)
        start = self._random.integers(self._length)
        scene += np.concatenate([_at_level(noise, level)] * 3)[start : start + len(scene)]

    def _place(self, scene: np.ndarray, clip: np.ndarray, offset: float) -> None:
        start = self._margin + round(offset * self._length)
        first, last = max(start, 0), min(start + self._length, len(scene))
        if first < last:
            scene[first:last] += clip[first - start : last - start]

    def _any(self, choices: Any) -> Any:
        return choices[self._random.integers(len(choices))]


def _amplitude(decibels: float) -> float:
    return 10 ** (decibels / 20)


def _level(sound: np.ndarray) -> float:
    """Its standard deviation. NumPy's own would be much of a pass's time."""
    centred = sound - sound.sum() / len(sound)
    return math.sqrt(centred @ centred / len(sound))


def _at_level(sound: np.ndarray, level: float) -> np.ndarray:
    sound = sound.astype(np.float32, copy=False)
    return sound * np.float32(level / max(_level(sound), 1e-3))
