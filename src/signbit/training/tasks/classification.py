"""Choosing a class: a target is its index, and the highest score is the answer."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from signbit.data.dataset import Labelled, is_number, listed, positions
from signbit.errors import require
from signbit.training.recipes import Recipe
from signbit.training.tasks.task import Loss, Task

if TYPE_CHECKING:
    from torch import Tensor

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


@dataclass
class Classification(Task):
    """One score for each class. Without `names`, a class is known by its index."""

    outputs: int
    names: tuple[str, ...] = ()
    dtype = np.dtype(np.int64)

    def check_targets(self, targets: np.ndarray, name: str) -> None:
        require(
            targets.dtype.kind in "buif" and np.isin(targets, range(self.outputs)).all(),
            f"{name} must be class indices from 0 to {self.outputs - 1}.",
        )

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def loss(self, recipe: Recipe) -> Loss:
        from torch.nn import CrossEntropyLoss

        from signbit.nn import SquaredHingeLoss

        if recipe.loss == "cross-entropy":
            return CrossEntropyLoss(label_smoothing=recipe.label_smoothing)
        return SquaredHingeLoss()

    def errors(self, scores: "Tensor", targets: "Tensor") -> "Tensor":
        return scores.argmax(1) != targets

    def score(self, scores: np.ndarray, targets: np.ndarray) -> float:
        return float((scores.argmax(1) == targets).mean())

    def evaluate(self, split: str, data: Labelled, batches: Iterable[np.ndarray]) -> Evaluation:
        require(
            self.outputs <= MAX_CLASSES,
            f"the model has {self.outputs:,} scores, past the limit of {MAX_CLASSES:,}.",
        )
        classes, indices = self._matched(data)
        predicted = np.concatenate([scores.argmax(1) for scores in batches])
        confusion = np.zeros((self.outputs, self.outputs), np.int64)
        np.add.at(confusion, (indices[data.y], predicted), 1)
        return Evaluation(split, classes, confusion, data.notes)

    def decode(self, scores: np.ndarray) -> str:
        return self.names[scores.argmax()] if self.names else str(scores.argmax())

    def _matched(self, data: Labelled) -> tuple[tuple[str, ...], np.ndarray]:
        """A name for each of the model's scores, and the score of each of the data's classes."""
        names = self.names or tuple(map(str, range(self.outputs)))
        if not self.names and not all(map(is_number, data.classes)):
            require(
                len(data.classes) == len(names),
                f"the model has {len(names)} scores with no names, and the data has "
                f"{len(data.classes)} classes, so they cannot be matched in order.",
            )
            return data.classes, np.arange(len(names))
        indices = positions(data.classes, names)
        if data.numbered and not (self.names and any(map(is_number, names))):
            numbers = np.array([int(name) for name in data.classes])
            indices = np.where(numbers < len(names), numbers, -1)
        unknown = [data.classes[at] for at in np.unique(data.y) if indices[at] < 0]
        require(
            not unknown,
            f"the data has classes that the model lacks: {listed(unknown)}. "
            f"The model's are {listed(names)}.",
        )
        return names, indices
