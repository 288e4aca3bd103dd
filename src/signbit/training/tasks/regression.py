"""Estimating measurements: each score is one target, in the user's units."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from signbit.data.dataset import Dataset, Labelled, listed
from signbit.data.labels import measured
from signbit.errors import require
from signbit.sizes import ceil_div
from signbit.training.recipes import Recipe
from signbit.training.tasks.figures import finite
from signbit.training.tasks.task import Constant, Loss, Measures, Network, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor
    from torch.nn import Module

MAX_TARGETS = 1_000
_STRATA = 10
_PLOTTED_TARGETS, _PLOTTED_SAMPLES = 9, 5_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit(Measures):
    """How near a model's values came to the true ones. Both have shape (N, targets)."""

    targets: tuple[str, ...]
    truth: np.ndarray
    predicted: np.ndarray

    @property
    def samples(self) -> int:
        return len(self.truth)

    @property
    def rmse(self) -> float:
        """The root of the mean squared error, over all targets."""
        return math.sqrt(np.square(self._errors).mean())

    def per_target(self) -> list[dict[str, Any]]:
        """Each target's name, RMSE, mean absolute error, and R², if it varies."""
        return [
            {
                "target": name,
                "rmse": finite(math.sqrt(squared := np.square(errors).mean())),
                "mae": finite(np.abs(errors).mean()),
                "r2": finite(1 - squared / variance) if variance else None,
            }
            for name, errors, variance in zip(
                self.targets, self._errors.T, self.truth.var(0, np.float64), strict=True
            )
        ]

    def figures(self) -> list[str]:
        return [f"RMSE {self.rmse:.5g}"]

    def table(self) -> list[tuple[str, ...]]:
        rows = [
            (name, *("-" if value is None else f"{value:.5g}" for value in values))
            for name, *values in (each.values() for each in self.per_target())
        ]
        return [("target", "RMSE", "mean absolute error", "R2"), *rows]

    def as_json(self) -> dict[str, Any]:
        return {
            "rmse": finite(self.rmse),
            "samples": self.samples,
            "split": self.split,
            "per_target": self.per_target(),
        }

    def draw(self, figure: "Figure") -> None:
        count = min(len(self.targets), _PLOTTED_TARGETS)
        across, stride = math.ceil(math.sqrt(count)), ceil_div(self.samples, _PLOTTED_SAMPLES)
        for index, name in enumerate(self.targets[:count]):
            truth, predicted = self.truth[::stride, index], self.predicted[::stride, index]
            axes = figure.add_subplot(ceil_div(count, across), across, index + 1)
            axes.plot(*[[truth.min(), truth.max()]] * 2, color="grey", linewidth=1)
            axes.scatter(truth, predicted, s=8, alpha=0.6)
            axes.set(xlabel="true", ylabel="predicted")
            axes.set_title(name, parse_math=False)

    @property
    def _errors(self) -> np.ndarray:
        return self.predicted.astype(np.float64) - self.truth


@dataclass(eq=False)
class Regression(Task):
    """Errors count in units of each target's standard deviation, so that all weigh alike."""

    name = "regression"
    dtype = np.dtype(np.float32)

    outputs: int
    names: tuple[str, ...]
    means: np.ndarray = field(default_factory=lambda: np.zeros(1))
    deviations: Constant = field(default_factory=lambda: Constant(np.ones(1)))

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        names, y = dataset.classes, dataset.train.y
        require(
            len(names) <= MAX_TARGETS, f"the data is past the limit of {MAX_TARGETS:,} targets."
        )
        cls(len(names), names).check_targets(y, "the train split's labels")
        deviations = y.std(0, np.float64)
        constant = [name for name, each in zip(names, deviations, strict=True) if not each]
        require(not constant, f"{listed(constant)} never varies, so there is nothing to learn.")
        return cls(len(names), names, y.mean(0, np.float64), Constant(deviations))

    def check_targets(self, targets: np.ndarray, name: str) -> None:
        require(
            targets.shape[1:] == (self.outputs,) and targets.size and np.isfinite(targets).all(),
            f"{name} must be finite numbers of shape (N, {self.outputs}), with a column for "
            f"{listed(self.names)}. They have shape {targets.shape}.",
        )

    def strata(self, targets: np.ndarray) -> np.ndarray:
        ranks = targets[:, 0].argsort(kind="stable").argsort()
        return ranks * min(_STRATA, ceil_div(len(ranks), _STRATA)) // len(ranks)

    def network(self, build: Network, x: np.ndarray, rows: np.ndarray) -> "Module":
        from signbit.training.tasks.rescale import Rescale

        net = build(x, rows, self.outputs)
        net.add_module("units", Rescale(self.deviations.array, self.means))
        return net

    def loss(self, recipe: Recipe) -> Loss:
        return lambda scores, targets: self.errors(scores, targets).mean()

    def errors(self, scores: "Tensor", targets: "Tensor") -> "Tensor":
        return ((scores - targets) / self.deviations.beside(scores)).square().mean(1)

    def error(self, scores: np.ndarray, targets: np.ndarray) -> float:
        return float(np.square((scores - targets) / self.deviations.array).mean())

    def measure(self, split: str, scores: np.ndarray, targets: np.ndarray) -> Fit:
        return Fit(split=split, targets=self.names, truth=targets, predicted=scores)

    def evaluate(self, split: str, data: Labelled, batches: Iterable[np.ndarray]) -> Fit:
        data = measured(data)
        self.check_targets(data.y, "the data's labels")
        is_reordered = set(data.classes) == set(self.names)
        truth = data.y[:, list(map(data.classes.index, self.names))] if is_reordered else data.y
        scores = np.concatenate(list(batches))
        return Fit(split=split, notes=data.notes, targets=self.names, truth=truth, predicted=scores)

    @property
    def headers(self) -> tuple[str, ...]:
        return self.names

    def answer(self, scores: np.ndarray) -> tuple[float, ...]:
        return tuple(scores.tolist())

    def answer_as_json(self, scores: np.ndarray) -> dict[str, Any]:
        return {"values": dict(zip(self.names, map(finite, scores), strict=True))}
