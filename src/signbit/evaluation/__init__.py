"""Measuring a frozen model on labelled data."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from signbit.api import Model
from signbit.data import sources
from signbit.data.dataset import Labelled, is_number, listed, positions
from signbit.data.options import DEFAULTS, ReadOptions
from signbit.errors import require
from signbit.evaluation.prediction import Pixels, class_names, scores_of, wanted_by

MAX_CLASSES = 5_000  # the confusion matrix grows with the square


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How a model did on one split."""

    split: str  # "test", "validation", "train", or "all" for data that is not split
    classes: tuple[str, ...]
    confusion: np.ndarray  # counts, by true class and then by predicted class
    notes: tuple[str, ...] = ()  # what reading the data left out or changed

    @property
    def samples(self) -> int:
        """How many were classified."""
        return int(self.confusion.sum())

    @property
    def correct(self) -> int:
        """How many were classified rightly."""
        return int(self.confusion.trace())

    @property
    def accuracy(self) -> float:
        """From 0 to 1."""
        return self.correct / self.samples

    def per_class(self) -> list[dict[str, Any]]:
        """Each class's name, samples and accuracy, which is None if it has no samples."""
        totals, hits = self.confusion.sum(1).tolist(), self.confusion.diagonal().tolist()
        return [
            {"class": name, "samples": total, "accuracy": hit / total if total else None}
            for name, total, hit in zip(self.classes, totals, hits, strict=True)
        ]

    def commonest_mistakes(self, count: int) -> list[tuple[str, str, int]]:
        """The true class, the predicted class and the samples of the largest confusions."""
        pairs = [(true, given) for true, given in np.argwhere(self.confusion) if true != given]
        pairs.sort(key=lambda pair: -self.confusion[pair])
        return [
            (self.classes[true], self.classes[given], int(self.confusion[true, given]))
            for true, given in pairs[:count]
        ]

    def as_json(self) -> dict[str, Any]:
        """Everything, in types that `json.dumps` takes."""
        return {
            "accuracy": self.accuracy,
            "correct": self.correct,
            "samples": self.samples,
            "split": self.split,
            "classes": self.classes,
            "per_class": self.per_class(),
            "confusion": self.confusion.tolist(),
        }


def evaluate(
    model: Model,
    path: str | os.PathLike[str],
    label: str | None = None,
    pixels: Pixels | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    options: ReadOptions = DEFAULTS,
) -> Evaluation:
    """Measure `model` on the test split at `path`, or else on its validation split, or on all.

    >>> evaluate(signbit.load("net.safetensors"), "photos").accuracy

    `label` names a table's column of labels. `pixels` is what black and white become, for a model
    that takes floats.
    """
    require(
        model.graph.output.size <= MAX_CLASSES,
        f"the model has {model.graph.output.size:,} scores, past the limit of {MAX_CLASSES:,}.",
    )
    split, data = sources.read_test(path, wanted_by(model, label, options))
    classes, indices = _matched(model, data)
    truth, done = indices[data.y], 0
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    for scores in scores_of(model, data.x, pixels):
        np.add.at(confusion, (truth[done : done + len(scores)], scores.argmax(1)), 1)
        done += len(scores)
        progress(done, len(truth))
    return Evaluation(split, classes, confusion, data.notes)


def _matched(model: Model, data: Labelled) -> tuple[tuple[str, ...], np.ndarray]:
    """A name for each of the model's scores, and the score of each of the data's classes."""
    names = class_names(model)
    if not model.classes and not all(map(is_number, data.classes)):
        require(
            len(data.classes) == len(names),
            f"the model has {len(names)} scores with no names, and the data has "
            f"{len(data.classes)} classes, so they cannot be matched in order.",
        )
        return data.classes, np.arange(len(names))
    indices = positions(data.classes, names)
    if data.numbered and not (model.classes and any(map(is_number, names))):
        numbers = np.array([int(name) for name in data.classes])
        indices = np.where(numbers < len(names), numbers, -1)
    unknown = [data.classes[at] for at in np.unique(data.y) if indices[at] < 0]
    require(
        not unknown,
        f"the data has classes that the model lacks: {listed(unknown)}. "
        f"The model's are {listed(names)}.",
    )
    return names, indices
