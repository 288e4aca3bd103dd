"""All that training, evaluation and prediction need to know of targets and scores."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from signbit.data.dataset import Labelled, Split
from signbit.graph.ports import Output
from signbit.training.recipes import Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor
    from torch.nn import Module

Loss = Callable[["Tensor", "Tensor"], "Tensor"]  # of scores and targets
Network = Callable[[np.ndarray, np.ndarray, int], "Module"]  # for samples, their rows and outputs


@dataclass(frozen=True, eq=False, kw_only=True)
class Measures(Protocol):
    """How a model did on one split."""

    split: str  # "test", "validation", "train", or "all" for data that is not split
    notes: tuple[str, ...] = ()  # what reading the data left out or changed

    @property
    def samples(self) -> int:
        """How many were scored."""

    def figures(self) -> list[str]:
        """The main figures in words, the first being the headline."""

    def table(self) -> list[tuple[str, ...]]:
        """A header, and a row for each class or target."""

    def as_json(self) -> dict[str, Any]:
        """Everything, in types that `json.dumps` takes."""

    def draw(self, figure: "Figure") -> None:
        """Plot the answers against the truth."""


class Task(Protocol):
    """Scores have shape (N, outputs). Only what takes or gives a tensor needs torch."""

    name: ClassVar[str]
    dtype: ClassVar[np.dtype]  # of the targets
    outputs: int
    names: tuple[str, ...]  # of the scores, if known

    def check_targets(self, targets: np.ndarray, name: str) -> None:
        """Refuse, by this name, targets that cannot be learnt."""

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Each sample's group. Validation takes a fair share of every group."""
        return targets

    def learns_from(self, targets: np.ndarray) -> np.ndarray:
        """Which samples may be trained on. The others can only validate."""
        return np.ones(len(targets), np.bool_)

    def network(self, build: Network, x: np.ndarray, rows: np.ndarray) -> "Module":
        """A network that gives the task's scores, round one that `build` makes by the recipe."""
        return build(x, rows, self.outputs)

    def perturbed(self, x: "Tensor") -> "Tensor":
        """A training batch, with any noise that the task learns better with."""
        return x

    def loss(self, recipe: Recipe) -> Loss:
        """What training minimises."""

    def imitation(self, recipe: Recipe) -> Loss:
        """How far scores are from a teacher's."""
        return self.loss(recipe)

    def errors(self, scores: "Tensor", targets: "Tensor") -> "Tensor":
        """Each training sample's error, with no wait for the device. Their mean is logged."""

    def error(self, scores: np.ndarray, targets: np.ndarray) -> float:
        """The error, as a share, by which validation chooses an epoch."""

    def effective_samples(self, targets: np.ndarray) -> int:
        """How many equally weighted samples would give `error` as precisely as these do."""
        return len(targets)

    def require_validation(self, held_out: Split | None) -> None:
        """Refuse to train if `settle` would lack what it needs."""
        return

    def settle(self, net: "Module", held_out: Split | None) -> None:
        """Set what a trained network takes from samples that it has not learnt from."""
        return

    def port(self, output: Output, held_out: Split | None) -> Output:
        """The frozen network's output, with what its scores mean."""
        return replace(output, labels=self.names, task=self.name)

    def measure(self, split: str, scores: np.ndarray, targets: np.ndarray) -> Measures:
        """Every metric of a split of the data that the task was made for."""

    def evaluate(self, split: str, data: Labelled, batches: Iterable[np.ndarray]) -> Measures:
        """Every metric of a split as its files hold it, from its scores in order."""

    @property
    def headers(self) -> tuple[str, ...]:
        """A name for each part of an `answer`."""

    def answer(self, scores: np.ndarray) -> tuple[str | float, ...]:
        """What one sample's scores say."""

    def answer_as_json(self, scores: np.ndarray) -> dict[str, Any]:
        """The same, to stand beside the scores."""


@dataclass(eq=False)
class Constant:
    """An array that is copied to each device once, so that a recorded step may use it."""

    array: np.ndarray
    _copies: dict[object, "Tensor"] = field(default_factory=dict)

    def beside(self, tensor: "Tensor") -> "Tensor":
        import torch

        if tensor.device not in self._copies:
            self._copies[tensor.device] = torch.tensor(self.array).float().to(tensor.device)
        return self._copies[tensor.device]
