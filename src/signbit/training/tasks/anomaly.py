"""Noticing samples unlike the normal ones: a score above `THRESHOLD` raises the alarm."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from signbit.data.dataset import Labelled, Split
from signbit.data.normal import CLASSES, flagged
from signbit.errors import SignbitError, require
from signbit.graph.ports import THRESHOLD, Output
from signbit.training.recipes import Recipe
from signbit.training.tasks.figures import auc, finite, percent, share
from signbit.training.tasks.task import Loss, Measures, Network, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor
    from torch.nn import Module

FEWEST_HELD_OUT = 4  # normal samples, to set the threshold by


@dataclass(frozen=True, eq=False, kw_only=True)
class Detection(Measures):
    """How well a model's scores tell anomalies from normal samples."""

    scores: np.ndarray
    is_anomaly: np.ndarray
    intended_false_alarms: float

    @property
    def samples(self) -> int:
        return len(self.scores)

    @property
    def auc(self) -> float | None:
        """The area under the ROC curve, or None unless there are samples of both kinds."""
        return auc(self.scores, self.is_anomaly)

    @property
    def false_alarms(self) -> float | None:
        """The share of normal samples above the threshold."""
        return share(*self._alarms(~self.is_anomaly))

    @property
    def recall(self) -> float | None:
        """The share of anomalies above the threshold."""
        return share(*self._alarms(self.is_anomaly))

    def figures(self) -> list[str]:
        figures = [] if self.auc is None else [f"AUC {self.auc:.4f}"]
        if self.recall is not None:
            figures.append(f"anomalies found {self.recall:.2%}")
        if self.false_alarms is not None:
            intended = f"the threshold is set for {self.intended_false_alarms:.2%}"
            figures.append(f"false alarms {self.false_alarms:.2%} ({intended})")
        return figures

    def table(self) -> list[tuple[str, ...]]:
        counts = map(self._alarms, (~self.is_anomaly, self.is_anomaly))
        rows = [
            (name, f"{total:,}", f"{alarms:,}", percent(share(alarms, total)))
            for name, (alarms, total) in zip(CLASSES, counts, strict=True)
        ]
        return [("class", "samples", "alarms", "share"), *rows]

    def as_json(self) -> dict[str, Any]:
        return {
            "auc": self.auc,
            "recall": self.recall,
            "false_alarms": self.false_alarms,
            "intended_false_alarms": self.intended_false_alarms,
            "threshold": THRESHOLD,
            "samples": self.samples,
            "anomalies": int(self.is_anomaly.sum()),
            "split": self.split,
        }

    def draw(self, figure: "Figure") -> None:
        axes, scores = figure.add_subplot(), self.scores.clip(1e-6, 1e12)
        bins = np.geomspace(min(scores.min(), THRESHOLD / 2), max(scores.max(), THRESHOLD * 2), 60)
        for name, chosen in zip(CLASSES, (~self.is_anomaly, self.is_anomaly), strict=True):
            axes.hist(scores[chosen], bins.tolist(), alpha=0.6, label=name)
        axes.axvline(THRESHOLD, color="black", label="threshold")
        axes.set(xscale="log", xlabel="score", ylabel="samples")
        axes.legend()

    def _alarms(self, chosen: np.ndarray) -> tuple[int, int]:
        return int((self.scores[chosen] > THRESHOLD).sum()), int(chosen.sum())


@dataclass(eq=False)
class Anomaly(Task):
    """A target is 1 for an anomaly. The network is a `Detector`, and learns from the others."""

    name = "anomaly"
    dtype = np.dtype(np.int64)

    false_alarms: float  # the share of normal samples that may pass the threshold
    normal: Sequence[str] = ()  # the names that the data had for its normal classes
    outputs: int = 1
    names: tuple[str, ...] = ("anomaly score",)

    def check_targets(self, targets: np.ndarray, name: str) -> None:
        require(
            targets.ndim == 1 and np.isin(targets, (0, 1)).all(),
            f"{name} must be 0 for a normal sample and 1 for an anomaly.",
        )

    def learns_from(self, targets: np.ndarray) -> np.ndarray:
        return targets == 0

    def network(self, build: Network, x: np.ndarray, rows: np.ndarray) -> "Module":
        from signbit.training.tasks.detector import Detector

        return Detector(build, x, rows)

    def loss(self, recipe: Recipe) -> Loss:
        return lambda scores, targets: (scores[:, 0] * (1 - targets)).sum() / (1 - targets).sum()

    def imitation(self, recipe: Recipe) -> Loss:
        raise SignbitError("anomaly detection takes no teacher.")

    def errors(self, scores: "Tensor", targets: "Tensor") -> "Tensor":
        return scores[:, 0]

    def error(self, scores: np.ndarray, targets: np.ndarray) -> float:
        return float(scores[targets == 0].mean())

    def require_validation(self, held_out: Split | None) -> None:
        count = 0 if held_out is None else int((held_out.y == 0).sum())
        require(
            count >= FEWEST_HELD_OUT,
            f"the threshold is set on normal samples that are held out, and there are {count}. "
            f"It needs {FEWEST_HELD_OUT}: give more data, or raise the setting validation.",
        )

    def settle(self, net: "Module", held_out: Split | None) -> None:
        from signbit.training.tasks.detector import Detector

        if not isinstance(net, Detector):
            raise SignbitError("anomaly detection makes a network of its own. Leave out net=.")
        assert held_out is not None
        normal = held_out.x[held_out.y == 0]
        net.set_threshold(normal, self._passing(len(normal)))

    def port(self, output: Output, held_out: Split | None) -> Output:
        assert held_out is not None
        count = int((held_out.y == 0).sum())
        rate = max(self.false_alarms, 1 / (count + 1))
        return replace(super().port(output, held_out), false_alarms=rate, normal=tuple(self.normal))

    def measure(self, split: str, scores: np.ndarray, targets: np.ndarray) -> Detection:
        return Detection(
            split=split,
            scores=scores[:, 0],
            is_anomaly=targets == 1,
            intended_false_alarms=self.false_alarms,
        )

    def evaluate(self, split: str, data: Labelled, batches: Iterable[np.ndarray]) -> Detection:
        data = flagged(data, self.normal)
        return replace(self.measure(split, np.concatenate(list(batches)), data.y), notes=data.notes)

    @property
    def headers(self) -> tuple[str, ...]:
        return "class", "score"

    def answer(self, scores: np.ndarray) -> tuple[str, float]:
        return CLASSES[int(scores[0] > THRESHOLD)], float(scores[0])

    def answer_as_json(self, scores: np.ndarray) -> dict[str, Any]:
        name, score = self.answer(scores)
        return {"class": name, "score": finite(score), "threshold": THRESHOLD}

    def _passing(self, count: int) -> int:
        """How many of `count` held-out scores may lie above the threshold.

        With k above it, a new normal sample passes it with a chance of (k + 1) / (count + 1).
        """
        return max(0, math.floor(self.false_alarms * (count + 1)) - 1)
