"""Choosing a class: a target is its index, and the highest score is the answer."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from signbit.data.dataset import Dataset, Labelled, Split, is_number, listed, positions
from signbit.errors import require
from signbit.training.recipes import Recipe
from signbit.training.tasks.figures import auc, percent, share
from signbit.training.tasks.task import Constant, Loss, Measures, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor

MAX_CLASSES = 5_000  # the confusion matrix grows with the square
RARE = 3  # a class is rare if another has more than so many times its samples
SMOOTHING = 2.5  # less let 60 faults be learnt by heart, and more blurred sharp boundaries
_NAMED_CLASSES = 30  # on a plot's axes


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation(Measures):
    """How a model classified one split."""

    classes: tuple[str, ...]
    truth: np.ndarray  # each sample's class, as an index
    predicted: np.ndarray
    auc: float | None = None  # the area under the ROC curve, if there are two classes

    @cached_property
    def confusion(self) -> np.ndarray:
        """Counts, by true class and then by predicted class."""
        counts = np.zeros((len(self.classes),) * 2, np.int64)
        np.add.at(counts, (self.truth, self.predicted), 1)
        return counts

    @property
    def samples(self) -> int:
        return len(self.truth)

    @property
    def correct(self) -> int:
        """How many were classified rightly."""
        return int((self.truth == self.predicted).sum())

    @property
    def accuracy(self) -> float:
        """From 0 to 1."""
        return self.correct / self.samples

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have samples."""
        return float(np.mean([each["recall"] for each in self.per_class() if each["samples"]]))

    def per_class(self) -> list[dict[str, Any]]:
        """Each class's name, samples, recall (also called its accuracy) and precision, or None."""
        chosen = (self.truth, self.predicted, self.truth[self.truth == self.predicted])
        counts = (np.bincount(each, minlength=len(self.classes)).tolist() for each in chosen)
        return [
            {
                "class": name,
                "samples": total,
                "accuracy": share(hits, total),
                "recall": share(hits, total),
                "precision": share(hits, given),
            }
            for name, total, given, hits in zip(self.classes, *counts, strict=True)
        ]

    def commonest_mistakes(self, count: int) -> list[tuple[str, str, int]]:
        """The true class, the predicted class and the samples of the largest confusions."""
        pairs = [(true, given) for true, given in np.argwhere(self.confusion) if true != given]
        pairs.sort(key=lambda pair: -self.confusion[pair])
        return [
            (self.classes[true], self.classes[given], int(self.confusion[true, given]))
            for true, given in pairs[:count]
        ]

    def figures(self) -> list[str]:
        figures = [
            f"accuracy {self.accuracy:.2%}",
            f"balanced accuracy {self.balanced_accuracy:.2%}",
        ]
        return figures if self.auc is None else [*figures, f"AUC {self.auc:.4f}"]

    def table(self) -> list[tuple[str, ...]]:
        rows = [
            (x["class"], f"{x['samples']:,}", percent(x["recall"]), percent(x["precision"]))
            for x in self.per_class()
            if x["samples"]
        ]
        return [("class", "samples", "recall", "precision"), *rows]

    def as_json(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            **({"auc": self.auc} if len(self.classes) == 2 else {}),
            "correct": self.correct,
            "samples": self.samples,
            "split": self.split,
            "classes": self.classes,
            "per_class": self.per_class(),
            "confusion": self.confusion.tolist(),
        }

    def draw(self, figure: "Figure") -> None:
        axes = figure.add_subplot(xlabel="predicted", ylabel="true")
        shares = self.confusion / self.confusion.sum(1, keepdims=True).clip(1)
        figure.colorbar(axes.imshow(shares, "Blues", vmin=0, vmax=1), label="share of true class")
        if len(self.classes) <= _NAMED_CLASSES:
            places = range(len(self.classes))
            axes.set_xticks(places, self.classes, parse_math=False, rotation=90)
            axes.set_yticks(places, self.classes, parse_math=False)


@dataclass(eq=False)
class Classification(Task):
    """One score for each class. Without `names`, a class is known by its index.

    With `weights`, one for each class, all classes count alike in the loss and in the errors.
    """

    name = "classification"
    dtype = np.dtype(np.int64)

    outputs: int
    names: tuple[str, ...] = ()
    weights: Constant | None = None
    noise: Constant | None = None  # the standard deviation of that added to each feature

    @classmethod
    def of(cls, dataset: Dataset, balance: bool) -> Self:
        """The task of a data set, weighted if it is to `balance` and has a rare class."""
        require(len(dataset.classes) >= 2, "training needs at least two classes.")
        task, train = cls(len(dataset.classes), dataset.classes), dataset.train
        task.check_targets(train.y, "the train split's labels")
        counts = np.bincount(train.y.astype(np.int64), minlength=task.outputs)
        present = counts[counts > 0]
        if balance and len(present) and counts.max() > RARE * present.min():
            task.weights = Constant(len(train) / len(present) / counts.clip(1))
            if train.x.ndim == 2 and train.x.dtype == np.float32:
                task.noise = Constant(_smoothing(train, present.min()))
        return task

    def check_targets(self, targets: np.ndarray, name: str) -> None:
        require(
            targets.ndim == 1
            and targets.dtype.kind in "buif"
            and np.isin(targets, range(self.outputs)).all(),
            f"{name} must be class indices from 0 to {self.outputs - 1}, one for each sample.",
        )

    def perturbed(self, x: "Tensor") -> "Tensor":
        if self.noise is None:
            return x
        return x + x.new_empty(x.shape).normal_() * self.noise.beside(x)

    def loss(self, recipe: Recipe) -> Loss:
        from torch.nn import CrossEntropyLoss

        from signbit.nn import SquaredHingeLoss

        cross_entropy = partial(CrossEntropyLoss, label_smoothing=recipe.label_smoothing)
        make = cross_entropy if recipe.loss == "cross-entropy" else SquaredHingeLoss
        if self.weights is None:
            return make()
        each = make(reduction="none")
        return lambda scores, y: self._weighted(each(scores, y).view(len(y), -1).mean(1), y).mean()

    def imitation(self, recipe: Recipe) -> Loss:
        from signbit.training.distillation import distillation_loss

        return partial(distillation_loss, temperature=recipe.temperature)

    def errors(self, scores: "Tensor", targets: "Tensor") -> "Tensor":
        return self._weighted(scores.argmax(1) != targets, targets)

    def error(self, scores: np.ndarray, targets: np.ndarray) -> float:
        if self.weights is None:
            return float((scores.argmax(1) != targets).mean())
        return 1 - self.measure("validation", scores, targets).balanced_accuracy

    def effective_samples(self, targets: np.ndarray) -> int:
        if self.weights is None:
            return len(targets)
        counts = np.unique(targets, return_counts=True)[1]
        return round(len(counts) ** 2 / (1 / counts).sum())

    def measure(self, split: str, scores: np.ndarray, targets: np.ndarray) -> Evaluation:
        return self._measured(split, self.names, targets, [scores])

    def evaluate(self, split: str, data: Labelled, batches: Iterable[np.ndarray]) -> Evaluation:
        require(
            self.outputs <= MAX_CLASSES,
            f"the model has {self.outputs:,} scores, past the limit of {MAX_CLASSES:,}.",
        )
        classes, indices = self._matched(data)
        return replace(self._measured(split, classes, indices[data.y], batches), notes=data.notes)

    @property
    def headers(self) -> tuple[str, ...]:
        return "class", "score"

    def answer(self, scores: np.ndarray) -> tuple[str, float]:
        best = scores.argmax()
        return self.names[best] if self.names else str(best), float(scores[best])

    def answer_as_json(self, scores: np.ndarray) -> dict[str, Any]:
        return {"class": self.answer(scores)[0]}

    def _weighted(self, values: "Tensor", targets: "Tensor") -> "Tensor":
        return values if self.weights is None else values * self.weights.beside(targets)[targets]

    def _measured(
        self, split: str, classes: tuple[str, ...], truth: np.ndarray, batches: Iterable[np.ndarray]
    ) -> Evaluation:
        parts = [(scores.argmax(1), scores[:, 1] - scores[:, 0]) for scores in batches]
        predicted, margins = map(np.concatenate, zip(*parts, strict=True))
        area = auc(margins, truth == 1) if self.outputs == 2 else None
        return Evaluation(split=split, classes=classes, truth=truth, predicted=predicted, auc=area)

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


def _smoothing(train: Split, rarest: int) -> np.ndarray:
    """Noise for each feature, so that a rare class is learnt as a region and not point by point.

    It is a share of the spread within classes, and shrinks as the rarest class fills its space.
    """
    x = train.x.astype(np.float64)
    for label in np.unique(train.y):
        x[train.y == label] -= np.median(x[train.y == label], 0)
    spread = 1.4826 * np.median(np.abs(x), 0)  # the standard deviation, unmoved by strays
    return spread * min(1, SMOOTHING * math.sqrt(x.shape[1] / rarest))
