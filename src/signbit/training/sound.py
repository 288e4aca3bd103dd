"""Training on sound: clips become features, and each pass over them hears them anew.

A stream scores a window wherever it falls. So a word is learnt in the window's middle, with noise
and other words round it, and a word that is well off the middle is learnt as "no keyword".
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from signbit.data import Dataset, Split
from signbit.data.audio import NO_KEYWORD, UNKNOWN
from signbit.data.storage import chunks, gathered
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
NOISE_RANGE = 35  # dB, from the loudest noise under a word to the faintest
NOISE_LEVELS = (-10, 80)  # dB over one step, of noise alone
_CLIPS_AT_ONCE = 64


def front_end_for(recipe: Recipe, rate: int) -> FrontEnd:
    frame = min(FRAME_SIZES, key=lambda size: abs(size - FRAME_SECONDS * rate))
    return FrontEnd(rate, frame, round(HOP_SECONDS * rate), recipe.bands)


def clip_samples(recipe: Recipe, rate: int) -> int:
    return front_end_for(recipe, rate).samples(round(recipe.seconds / HOP_SECONDS))


@dataclass(frozen=True, eq=False, kw_only=True)
class SoundDataset(Dataset):
    """The features of clips. It keeps the training split's `clips`, to change them at random."""

    front_end: FrontEnd
    clips: np.ndarray
    noise: np.ndarray = field(repr=False)

    @staticmethod
    def of(dataset: Dataset, front_end: FrontEnd) -> "SoundDataset":
        """The features of a data set of int16 clips, with made-up ones of no keyword added."""
        (count, length), y = dataset.train.x.shape, dataset.train.y
        random, background = np.random.default_rng(0), dataset.classes.index(NO_KEYWORD)
        noise = made_up_noise(NOISE_CLIPS, length, front_end.rate, random)
        given = int((y == background).sum())
        extra = max(0, round(BACKGROUND_SHARE * (count - given)) - given)
        made_up = (
            _as_int16(_amplitude(random.uniform(*NOISE_LEVELS)) * random.choice(noise))[None]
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
        return SoundDataset(**vars(dataset) | heard, front_end=front_end, clips=clips, noise=noise)

    def sliding(self) -> Sliding:
        quiet = tuple(at for at, name in enumerate(self.classes) if name in (NO_KEYWORD, UNKNOWN))
        stride = max(1, self.train.x.shape[2] // WINDOWS_A_CLIP)
        return Sliding(stride, smoothing=4, margin=2.0, pause=4, quiet=quiet)

    def varied(self, recipe: Recipe, rows: np.ndarray, number: int) -> np.ndarray:
        """The training split's features for one pass. Only `rows` change, or are mixed in."""
        x, mixer = self.train.x.copy(), _Mixer(self, recipe, rows, number)
        for start in range(0, len(rows), _CLIPS_AT_ONCE):
            some = rows[start : start + _CLIPS_AT_ONCE]
            x[some] = of_frames(self.front_end, np.stack([mixer.frames(row) for row in some]))
        return x


class _Mixer:
    """Makes a new scene of each clip."""

    def __init__(self, data: SoundDataset, recipe: Recipe, rows: np.ndarray, number: int) -> None:
        self._data, self._recipe = data, recipe
        self._random = np.random.default_rng([recipe.seed, number, 2])
        self._is_word = data.train.y != data.classes.index(NO_KEYWORD)
        self._words, self._backgrounds = rows[self._is_word[rows]], rows[~self._is_word[rows]]
        self._length = data.clips.shape[1]
        self._margin = int(TEMPO * self._length / 2) + 1  # which a faster clip's frames reach into

    def frames(self, row: int) -> np.ndarray:
        """A scene, cut into frames at a random tempo."""
        front_end, random = self._data.front_end, self._random
        scene = np.zeros(self._length + 2 * self._margin, np.float32)
        if self._is_word[row]:
            self._add_speech(scene, row, self._recipe.shift * self._swing())
        elif random.random() < 0.5:
            offset = random.choice([-1, 1]) * random.uniform(*OFF_CENTRE)
            self._add_speech(scene, self._any(self._words), offset)
        else:
            self._add_noise(scene, _amplitude(random.uniform(*NOISE_LEVELS)))
        span = (self._data.train.x.shape[2] - 1) * front_end.hop * (1 + TEMPO * self._swing())
        starts = np.linspace(-span / 2, span / 2, self._data.train.x.shape[2])
        starts += (len(scene) - front_end.frame) / 2
        return sliding_window_view(_as_int16(scene), front_end.frame)[starts.astype(int)]

    def _add_speech(self, scene: np.ndarray, row: int, offset: float) -> None:
        """A word `offset` clip lengths from the middle, perhaps with neighbours, in noise."""
        random = self._random
        word = self._data.clips[row] * np.float32(_amplitude(self._recipe.loudness * self._swing()))
        level = float(word.std())
        self._place(scene, word, offset)
        for side in (-1, 1):
            beside = offset + side * random.uniform(*NEIGHBOUR)
            if random.random() < 0.25 and abs(beside) > OFF_CENTRE[0]:
                self._place(
                    scene, _at_level(self._data.clips[self._any(self._words)], level), beside
                )
        if random.random() < self._recipe.noise:
            self._add_noise(scene, level * _amplitude(-NOISE_RANGE * random.random()))

    def _add_noise(self, scene: np.ndarray, level: float) -> None:
        data, random = self._data, self._random
        is_own = len(self._backgrounds) and random.random() < 0.5
        noise = data.clips[self._any(self._backgrounds)] if is_own else self._any(data.noise)
        looped = np.resize(np.roll(noise, random.integers(self._length)), len(scene))
        scene += _at_level(looped, level)

    def _place(self, scene: np.ndarray, clip: np.ndarray, offset: float) -> None:
        start = self._margin + round(offset * self._length)
        first, last = max(start, 0), min(start + self._length, len(scene))
        if first < last:
            scene[first:last] += clip[first - start : last - start]

    def _any(self, choices: np.ndarray) -> Any:
        return choices[self._random.integers(len(choices))]

    def _swing(self) -> float:
        return self._random.uniform(-1, 1)


def _amplitude(decibels: float) -> float:
    return 10 ** (decibels / 20)


def _at_level(sound: np.ndarray, level: float) -> np.ndarray:
    sound = sound.astype(np.float32)
    return sound * np.float32(level / max(float(sound.std()), 1e-3))


def _as_int16(sound: np.ndarray) -> np.ndarray:
    return np.rint(sound).clip(-(2**15), 2**15 - 1).astype(np.int16)
