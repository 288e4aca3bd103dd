"""All that training, evaluation and prediction need to know of targets and scores."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from signbit.data.dataset import Labelled
from signbit.training.recipes import Recipe

if TYPE_CHECKING:
    from torch import Tensor

Loss = Callable[["Tensor", "Tensor"], "Tensor"]  # of scores and targets


class Task(Protocol):
    """Scores have shape (N, outputs), and there is one target for each sample."""

    outputs: int
    dtype: np.dtype  # of the targets

    def check_targets(self, targets: np.ndarray, name: str) -> None:
        """Refuse, by this name, targets that cannot be learnt."""

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Each sample's group. Validation takes a fair share of every group."""

    def loss(self, recipe: Recipe) -> Loss:
        """What training minimises."""

    def errors(self, scores: "Tensor", targets: "Tensor") -> "Tensor":
        """Each sample's error, with no wait for the device. Their mean is logged."""

    def score(self, scores: np.ndarray, targets: np.ndarray) -> float:
        """The one figure that a run reports for its test split."""

    def evaluate(self, split: str, data: Labelled, batches: Iterable[np.ndarray]) -> Any:
        """Every metric of a split, from its scores in order."""

    def decode(self, scores: np.ndarray) -> str:
        """The answer that one sample's scores give."""
