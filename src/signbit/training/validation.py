"""Scoring the network on the validation samples after each epoch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from signbit.api import Model
from signbit.data import Split
from signbit.training.recipes import Recipe
from signbit.training.step import on_device
from signbit.training.tasks import Task

# Past this many multiply-adds, the frozen model saves more time than freezing it anew takes.
WORTH_FREEZING = 10**10
# A piece of the validation data has about this many elements in its largest activation.
PIECE_ELEMENTS = {"cpu": 2**22, "cuda": 2**27}


class Validation:
    """Measures loss and error in evaluation mode, by the network or by its frozen `model`."""

    def __init__(
        self, data: Split, recipe: Recipe, task: Task, model: Model, device: torch.device
    ) -> None:
        self._x, self._y = on_device(data.x, device), on_device(data.y, device)
        self._task, self._loss = task, task.loss(recipe)
        work = len(data) * sum(map(model.graph.multiply_adds, model.graph.nodes))
        self._model = model if device.type == "cpu" and work > WORTH_FREEZING else None
        largest = max(tensor.size for tensor in model.graph.tensors.values())
        self._piece = max(1, PIECE_ELEMENTS[device.type] // largest)

    def __call__(self, net: torch.nn.Module) -> tuple[float, float]:
        scores = self._scores(net)
        error = self._task.error(scores.numpy(force=True), self._y.numpy(force=True))
        return float(self._loss(scores, self._y)), error

    def _scores(self, net: torch.nn.Module) -> Tensor:
        if self._model is not None:
            self._model.update(net)
            return torch.from_numpy(self._model(self._x.numpy()))
        with evaluating(net):
            return torch.cat([net(x.float()) for x in self._x.split(self._piece)])


@contextmanager
def evaluating(net: torch.nn.Module) -> Iterator[None]:
    """Have a network that is being trained in evaluation mode, with no gradients, for a while."""
    net.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        net.train()
