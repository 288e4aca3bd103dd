"""Setting training samples aside for validation."""

import numpy as np

from signbit.data import Dataset, Split
from signbit.training.recipes import Recipe
from signbit.training.sound import SoundDataset
from signbit.training.tasks import task_for


def hold_out(dataset: Dataset, recipe: Recipe) -> tuple[np.ndarray, Split | None]:
    """The rows of the training split to learn from, and the samples to validate on, if any.

    Rows stand in for a copy of the training data, which may be a large memory map.
    """
    train, task = dataset.train, task_for(dataset, recipe)
    held = ~task.learns_from(train.y)
    if dataset.validation is not None:
        return np.flatnonzero(~held), dataset.validation
    if recipe.holdout == "last":
        end = dataset.recorded if isinstance(dataset, SoundDataset) else len(train)
        held[end - round(recipe.validation * end) : end] = True  # made-up clips come after those
    else:
        count = round(recipe.validation * len(train))
        held[_stratified(task.strata(train.y), count, np.random.default_rng(recipe.seed))] = True
    return np.flatnonzero(~held), Split(train.x[held], train.y[held]) if held.any() else None


def _stratified(labels: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Up to `count` rows, with each class in proportion, but never a class's last sample."""
    # Spread each class evenly over 0..1 in random order. The lowest places are then a fair share.
    places = np.full(len(labels), np.inf)
    for label in np.unique(labels):
        rows = random.permutation(np.flatnonzero(labels == label))
        places[rows[:-1]] = (np.arange(len(rows) - 1) + 0.5) / len(rows)
    lowest = np.argsort(places, kind="stable")[:count]
    return lowest[np.isfinite(places[lowest])]
