"""Learning from a stream, a batch at a time."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from signbit import nn, optim
from signbit.data.labels import target_names
from signbit.errors import SignbitError, require
from signbit.graph import inputs
from signbit.graph.tensor import Tensor
from signbit.importers.torch.sandbox import unwrapped
from signbit.training.recipes import Recipe
from signbit.training.tasks import Classification, Loss, Regression, Task
from signbit.training.validation import evaluating

# Batch norm is calibrated on so many of the latest samples. More gain no accuracy.
RECENT_SAMPLES = 128


class Learner:
    """Trains a network on samples as they come, while a frozen copy of it goes on serving.

    >>> learner = Learner(net)
    >>> for x, y in stream:
    ...     learner.partial_fit(x, y)
    ...     model.update(net)

    Batch norm needs several samples, so they wait until there are `min_batch`. The defaults are
    `signbit.optim.Adam` and the squared hinge loss. Call it from one thread at a time.

    Whenever the network is next frozen, saved or evaluated, its batch norms are first calibrated on
    the latest samples.
    """

    def __init__(
        self,
        net: torch.nn.Module,
        optimizer: torch.optim.Optimizer | None = None,
        loss: Loss | None = None,
        min_batch: int = 16,
    ) -> None:
        require(min_batch >= 2, f"batch norm needs min_batch to be 2 or more, not {min_batch}.")
        self.net = net
        self.optimizer = optim.Adam(net.parameters()) if optimizer is None else optimizer
        self._loss = loss
        self._min_batch = min_batch
        self._waiting: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._calibration = _LazyCalibration(unwrapped(net))
        self._signature: tuple[Tensor, int] | None = None  # input and outputs, once seen

    @property
    def pending(self) -> int:
        """How many samples wait for the next step."""
        return sum(len(labels) for _, labels in self._waiting)

    def partial_fit(self, x: ArrayLike, y: ArrayLike) -> float | None:
        """Learn from samples and their class indices. Returns the loss, or None if they wait.

        With a `loss` of your own, `y` may be floats of shape (N, outputs), as for regression.
        A refused batch leaves the network as it was.
        """
        x, y = (v.numpy(force=True) if isinstance(v, torch.Tensor) else v for v in (x, y))
        input, outputs = self._signature = self._signature or self._probe(x)
        labels = np.asarray(y)
        is_measured = self._loss is not None and labels.ndim == 2 and labels.dtype.kind == "f"
        task = (
            Regression(outputs, target_names(outputs)) if is_measured else Classification(outputs)
        )
        self._waiting.append(self._checked(x, labels, input, task))
        if self.pending < self._min_batch:
            return None
        samples, targets = map(torch.cat, zip(*self._waiting, strict=True))
        earlier = [buffer.clone() for buffer in self.net.buffers()]
        self.optimizer.zero_grad()
        criterion = task.loss(Recipe()) if self._loss is None else self._loss
        loss = criterion(self.net.train()(samples), targets)
        loss.backward()
        gradients = [p.grad for p in self.net.parameters() if p.grad is not None]
        self._waiting.clear()
        sums = [tensor.sum() for tensor in (loss, *gradients, *self.net.buffers())]
        if not torch.stack(sums).isfinite().all():
            for buffer, value in zip(self.net.buffers(), earlier, strict=True):
                buffer.copy_(value)
            raise SignbitError(
                f"the last {len(targets)} samples gave a loss, gradient or statistic that is not "
                "finite, and were dropped. Look for huge values in them."
            )
        self.optimizer.step()
        self._calibration.note_step(samples)
        return loss.item()

    @property
    def _device(self) -> torch.device:
        return next(self.net.parameters()).device

    def _checked(
        self, x: ArrayLike, labels: np.ndarray, input: Tensor, task: Task
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Copies on the network's device, since a stream may fill the same array again."""
        samples = inputs.converted(inputs.as_batch(x, input), input)
        require(
            labels.shape[:1] == (len(samples),),
            f"expected one label for each of {len(samples)} samples, not shape {labels.shape}.",
        )
        task.check_targets(labels, "labels")
        targets = torch.tensor(labels.astype(task.dtype), device=self._device)
        return torch.tensor(samples, device=self._device), targets

    def _probe(self, x: ArrayLike) -> tuple[Tensor, int]:
        try:
            shape = np.shape(x)
            with evaluating(self.net):
                scores = self.net(torch.zeros(1, *shape[1:], device=self._device))
        except (RuntimeError, ValueError, IndexError) as error:
            raise SignbitError(
                f"x is not a batch of a shape that the network takes: {error}. "
                "For a single sample, pass x[None]."
            ) from error
        return Tensor(shape[1:]), scores.shape[-1]


class _LazyCalibration:
    """Hooks that calibrate a network when its statistics are read, and not after every step."""

    def __init__(self, net: torch.nn.Module) -> None:
        self._net, self._is_stale = net, False
        self._recent: list[torch.Tensor] = []
        net.register_forward_pre_hook(self.before_forward)
        net.register_state_dict_pre_hook(self.refresh)
        net.register_load_state_dict_post_hook(self.after_loading)

    def note_step(self, samples: torch.Tensor) -> None:
        self._recent = [torch.cat([*self._recent, samples[-RECENT_SAMPLES:]])[-RECENT_SAMPLES:]]
        self._is_stale = True

    def refresh(self, *_: object) -> None:
        if self._is_stale:
            self._is_stale = False
            nn.calibrate_batch_norm(self._net, self._recent[0])

    def before_forward(self, net: torch.nn.Module, _: object) -> None:
        if not net.training:
            self.refresh()

    def after_loading(self, *_: object) -> None:
        self._is_stale = False

    def __getstate__(self) -> dict[str, Any]:
        # A copy or a pickle of the network takes its hooks along, and must not take users' samples.
        self.refresh()
        return vars(self) | {"_recent": []}
