"""A run in memory: the network, how far it has come, and its best epoch so far."""

import copy
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from signbit.api import Model
from signbit.data import Dataset
from signbit.errors import require
from signbit.nn import calibrate_batch_norm
from signbit.sizes import round_up
from signbit.training.augment import check_augmentation
from signbit.training.checkpoint import require_unchanged
from signbit.training.cluster import Cluster
from signbit.training.fingerprint import fingerprint
from signbit.training.freezing import frozen
from signbit.training.history import Epoch
from signbit.training.holdout import hold_out
from signbit.training.networks import binary_weights, network_for, sized_like
from signbit.training.reading import check_data
from signbit.training.recipes import Recipe
from signbit.training.selection import best_epoch
from signbit.training.sound import SoundDataset
from signbit.training.step import TrainingStep
from signbit.training.tasks import task_for
from signbit.training.validation import Validation

# Batch norm is calibrated on this share of an epoch's samples, which takes 2 or 3% of its time.
CALIBRATION_SHARE = 1 / 8
CALIBRATION_SAMPLES = (64, 1024)  # fewer cost accuracy, and more gain none


class Run:
    """Training that can stop after any step and go on from its `state`, to the same bits.

    >>> while not run.is_finished:
    ...     for _ in run.steps():
    ...         pass
    ...     run.finish_epoch()
    >>> model = run.best_model()
    """

    def __init__(
        self,
        recipe: Recipe,
        dataset: Dataset,
        cluster: Cluster,
        net: torch.nn.Module | None = None,
        teacher: torch.nn.Module | None = None,
        state: dict[str, Any] | None = None,
    ) -> None:
        self.task = task_for(dataset, recipe)
        check_data(dataset, self.task)
        self.recipe, self._dataset, self._cluster = recipe, dataset, cluster
        self._settings = state["recipe"] if state else recipe.settings()  # as the run began
        self._rows, held_out = hold_out(dataset, recipe)
        self.task.require_validation(held_out)
        self.held_out = held_out
        self._validation_samples = self.task.effective_samples(held_out.y) if held_out else 0
        self._batch = min(recipe.batch, len(self._rows))
        require(
            self._batch >= 2 * cluster.size,
            f"batch norm needs two samples in each of {cluster.size} processes, but a batch has "
            f"{self._batch}. Use more data, a larger batch or fewer processes.",
        )
        check_augmentation(recipe, dataset.train.x.shape[1:])
        self._steps_per_pass = len(self._rows) // self._batch
        self.steps_per_epoch = round_up(recipe.epoch_steps, self._steps_per_pass)
        self.total_steps = recipe.epochs * self.steps_per_epoch
        self.history: list[Epoch] = []
        self.best: Epoch | None = None  # the epoch that validation favours so far
        self.steps_into_epoch = 0
        self._x, self._varied_for = dataset.train.x, -1  # the samples to learn from, and their pass

        torch.default_generator.manual_seed(recipe.seed)
        sized = sized_like(recipe, state["weights"]) if state and net is None else recipe
        build = partial(network_for, sized)
        self.net = self.task.network(build, dataset.train.x, self._rows) if net is None else net
        self.best_net = copy.deepcopy(self.net).eval()
        model = self.best_model()  # what cannot be frozen is refused now, not after hours
        self._fingerprint = fingerprint(dataset, self.net, teacher)

        device = cluster.device
        self.net.to(device).train()
        if device.type == "cuda" and net is None:  # a user's forward may count on the usual layout
            self.net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.best_net.to(device)
        teacher = None if teacher is None else copy.deepcopy(teacher).to(device).eval()
        share = self._batch // cluster.size
        self._step = TrainingStep(
            self.net, teacher, dataset.train, share, recipe, self.task, cluster
        )
        self._validate = held_out and Validation(held_out, recipe, self.task, model, device)
        self._earlier_signs = self._signs()
        self._epoch_started = time.monotonic()
        if state is not None:
            self._restore(state)

    @property
    def is_finished(self) -> bool:
        return len(self.history) == self.recipe.epochs

    @property
    def steps_done(self) -> int:
        return len(self.history) * self.steps_per_epoch + self.steps_into_epoch

    def steps(self) -> Iterator[None]:
        """Take the steps that remain of this epoch, pausing after each."""
        epoch, count, cluster = len(self.history), self.steps_per_epoch, self._cluster
        random = np.random.default_rng([self.recipe.seed, epoch])
        # Batches are all of one size. The few samples left over differ from epoch to epoch.
        used, passes = self._steps_per_pass * self._batch, count // self._steps_per_pass
        orders = [random.permutation(self._rows)[:used] for _ in range(passes)]
        batches = np.concatenate(orders).reshape(count, -1)
        share = self._batch // cluster.size
        own = torch.tensor(batches[:, cluster.rank * share :][:, :share], device=cluster.device)
        seeds = random.integers(2**32, size=(cluster.size, count))[cluster.rank].tolist()
        for index in range(self.steps_into_epoch, count):
            self._vary_sound(self.steps_done)
            rate = self.recipe.rate_at(epoch, index / count)
            is_settled = self.steps_done >= self.recipe.settle * self.total_steps
            self._step(own[index], rate, seeds[index], is_settled)
            self.steps_into_epoch += 1
            yield

    def finish_epoch(self) -> Epoch:
        """Calibrate, validate, keep the weights if they are the best yet, and add to `history`."""
        loss, error = (total / self.steps_per_epoch for total in self._checked_tally())
        self._vary_sound(self.steps_done - 1)  # a run may have resumed after the last step
        self._calibrate()
        validation_loss, validation_error = self._cluster.on_leader(
            lambda: self._validate(self.net) if self._validate else (None, None)
        )
        signs = self._signs()
        flipped = {
            name: int(torch.count_nonzero(sign != self._earlier_signs[name])) / sign.numel()
            for name, sign in signs.items()
        }
        done = len(self.history)
        epoch = Epoch(
            epoch=done + 1,
            rate=self.recipe.rate_at(done),
            loss=loss,
            error=error,
            validation_loss=validation_loss,
            validation_error=validation_error,
            flipped=flipped,
            seconds=time.monotonic() - self._epoch_started,
        )
        self.history.append(epoch)
        if best_epoch(self.history, self._validation_samples) is epoch:
            self.best = epoch
            self.best_net.load_state_dict(self.net.state_dict())
        self._step.tally.zero_()
        self.steps_into_epoch, self._earlier_signs = 0, signs
        self._epoch_started = time.monotonic()
        return epoch

    def best_model(self) -> Model:
        """The best epoch's network, frozen."""
        return frozen(self.best_net, self.recipe, self._dataset, self.task, self.held_out)

    def state(self) -> dict[str, Any]:
        """All that going on needs, as tensors and plain values. Every process must ask for it."""
        weights = self.net.state_dict()
        at_best = self.steps_into_epoch == 0 and self.best is self.history[-1]
        return {
            "recipe": self._settings,
            "data": self._fingerprint,
            "history": [vars(epoch) for epoch in self.history],
            "best_epoch": self.best and self.best.epoch,
            "steps_into_epoch": self.steps_into_epoch,
            "seconds_into_epoch": time.monotonic() - self._epoch_started,
            "tally": self._checked_tally(),
            "earlier_signs": self._earlier_signs if self.steps_into_epoch else None,
            "weights": weights,
            "best_weights": weights if at_best else self.best_net.state_dict(),  # stored once
            "optimizer": self._step.optimizer.state_dict(),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        """Go on from an earlier `state`, made on any device, with the same recipe and data."""
        changed = [part for part, now in self._fingerprint.items() if state["data"][part] != now]
        require_unchanged([f"the {part} changed" for part in changed])
        self.net.load_state_dict(state["weights"])
        self.best_net.load_state_dict(state["best_weights"])
        self._step.optimizer.load_state_dict(state["optimizer"])
        self._step.tally.copy_(torch.tensor(state["tally"], dtype=torch.float64))
        self.history = [Epoch(**epoch) for epoch in state["history"]]
        if "best_epoch" in state:
            self.best = state["best_epoch"] and self.history[state["best_epoch"] - 1]
        else:
            self.best = best_epoch(self.history, self._validation_samples)
        self.steps_into_epoch = state["steps_into_epoch"]
        signs = state["earlier_signs"] or self._signs()
        self._earlier_signs = {name: sign.to(self._cluster.device) for name, sign in signs.items()}
        self._epoch_started = time.monotonic() - state["seconds_into_epoch"]

    def _vary_sound(self, step: int) -> None:
        """Sound is changed ahead of its front end, once for each pass over the data."""
        number = step // self._steps_per_pass
        if isinstance(self._dataset, SoundDataset) and number != self._varied_for:
            self._x = self._dataset.varied(self.recipe, self._rows, number)
            self._step.replace_samples(self._x)
            self._varied_for = number

    def _calibrate(self) -> None:
        """Fit batch norm's statistics to this epoch's weights. Training never reads them."""
        epoch, (fewest, most) = len(self.history), CALIBRATION_SAMPLES
        count = min(max(fewest, int(CALIBRATION_SHARE * len(self._rows))), most)
        if epoch + 1 == self.recipe.epochs:  # the likeliest to be kept, and paid for only once
            count = most
        rows = np.random.default_rng([self.recipe.seed, epoch, 1]).permutation(self._rows)[:count]
        torch.manual_seed(self.recipe.seed)  # a detector draws noise here too
        calibrate_batch_norm(self.net, self._x[rows], max(fewest, self._batch))

    def _signs(self) -> dict[str, Tensor]:
        return {name: weight >= 0 for name, weight in binary_weights(self.net).items()}

    def _checked_tally(self) -> list[float]:
        """This epoch's sums of loss and error, averaged over the processes, if all is finite."""
        tally = self._step.tally
        # A sign turns NaN into -1, so the loss can look well while the weights are not.
        tensors = [("the loss", tally), *self.net.state_dict().items()]
        for name, parameter in self.net.named_parameters():
            moments = self._step.optimizer.state.get(parameter, {}).values()
            tensors += [(f"the gradient of {name}", x) for x in moments if torch.is_tensor(x)]
        sums = torch.stack([tensor.sum().to(tally) for _, tensor in tensors])
        finite = np.isfinite(self._cluster.gather(*sums.tolist())).all(0)
        require(
            finite.all(),
            f"training stopped in epoch {len(self.history) + 1}: {tensors[finite.argmin()][0]} is "
            "no longer finite. The last good checkpoint, if any, is kept. Try a lower rate.",
        )
        return self._cluster.gather(*tally.tolist()).mean(0).tolist()


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Have cuDNN give the same bits each time, and afterwards restore the caller's random state."""
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True),
    ):
        yield
