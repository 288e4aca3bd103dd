from dataclasses import replace

import numpy as np

from signbit.data import Dataset, Split
from signbit.training import sound
from signbit.training.holdout import hold_out
from signbit.training.recipes import Recipe


def numbered(counts):
    """Samples sorted by class, each holding its own row number."""
    y = np.repeat(np.arange(len(counts)), counts)
    return Dataset(Split(np.arange(len(y))[:, None], y), None, None, tuple("abcd"[: len(counts)]))


def test_each_class_gives_its_share_and_no_sample_is_in_both():
    rows, held = hold_out(numbered([500, 50, 10, 1]), Recipe(validation=0.2))
    assert np.bincount(held.y, minlength=4).tolist() == [100, 10, 2, 0]
    assert sorted([*rows, *held.x[:, 0]]) == list(range(561))


def test_the_seed_decides():
    first, again, other = (hold_out(numbered([50, 50]), Recipe(seed=s))[0] for s in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_every_class_keeps_a_sample_to_learn_from():
    data = numbered([2, 1, 3])
    rows, _ = hold_out(data, Recipe(validation=0.9))
    assert data.train.y[rows].tolist() == [0, 1, 2]


def test_the_last_samples_none_or_the_datas_own():
    data = numbered([5, 5])
    assert hold_out(data, Recipe(validation=0.2, holdout="last"))[1].x.tolist() == [[8], [9]]
    assert hold_out(data, Recipe(validation=0, holdout="last"))[1] is None
    own = numbered([1, 1]).train
    rows, held = hold_out(replace(data, validation=own), Recipe())
    assert len(rows) == 10 and held is own


def test_the_last_clips_are_recordings_and_not_made_up_noise():
    recipe = Recipe.load("audio", holdout="last", validation=0.25, seconds=0.2)
    clips = np.random.default_rng(0).integers(-999, 999, (20, 1600), np.int16)
    classes = ("yes", "no", sound.NO_KEYWORD)
    recorded = Dataset(Split(clips, np.arange(20) % 2), None, None, classes, rate=8000)
    heard = sound.SoundDataset.of(recorded, sound.front_end_for(recipe, 8000, None))
    rows, held_out = hold_out(heard, recipe)
    assert len(heard.train) > 20 and held_out.y.tolist() == [1, 0, 1, 0, 1]
    assert not set(rows) & set(range(15, 20))
