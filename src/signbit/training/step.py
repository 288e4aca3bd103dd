"""One training step, from the rows of a batch to new weights.

`learn` reads and writes only tensors that stay in place on the device, and never asks for a
value. So a GPU can record it once as a CUDA graph, and then replay it with a single launch.
"""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from signbit.data import Split
from signbit.training.augment import augment
from signbit.training.cluster import Cluster
from signbit.training.optimizer import Rates, optimizer_for
from signbit.training.recipes import Recipe
from signbit.training.tasks import Task

# These come before the recording, so that kernels are compiled and optimiser state exists.
UNRECORDED_STEPS = 3


def on_device(array: np.ndarray, device: torch.device) -> Tensor:
    """An array as a tensor that will only be read. On the CPU a memory map stays one."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.as_tensor(np.ascontiguousarray(array), device=device)


class TrainingStep:
    """Learns from `batch` rows of `data` at each call."""

    def __init__(
        self,
        net: torch.nn.Module,
        teacher: torch.nn.Module | None,
        data: Split,
        batch: int,
        recipe: Recipe,
        task: Task,
        cluster: Cluster,
    ) -> None:
        device = cluster.device
        self.optimizer = optimizer_for(recipe, net)
        self._rates = Rates(self.optimizer, device)
        self.tally = torch.zeros(2, dtype=torch.float64, device=device)  # sums of loss and error
        self._net, self._teacher, self._recipe = net, teacher, recipe
        self._x, self._y = on_device(data.x, device), on_device(data.y, device)
        self._rows = torch.zeros(batch, dtype=torch.int64, device=device)
        self._task, self._loss = task, task.loss(recipe)
        self._imitation = None if teacher is None else task.imitation(recipe)
        on_gpu = device.type == "cuda"
        self._bfloat16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        self._generator = (
            torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
        )
        self._launch = Replayed(self.learn) if on_gpu and cluster.size == 1 else self.learn
        if cluster.size > 1:
            self._net = DistributedDataParallel(net, device_ids=[device] if on_gpu else None)
            self._settle_buckets()

    def __call__(self, rows: Tensor, rate: float, seed: int, is_settled: bool = False) -> None:
        """Take a step. Its random draws follow from `seed`, so no generator needs saving."""
        self._rows.copy_(rows)
        self._rates.scale(rate / self._recipe.rate, is_settled)
        self._generator.manual_seed(seed)
        self._launch()

    def replace_samples(self, x: np.ndarray) -> None:
        """Learn from these from now on. They have the shape and the targets of the first ones."""
        if self._x.is_cuda:
            self._x.copy_(torch.from_numpy(x))  # a recorded graph reads the same memory
        else:
            self._x = torch.from_numpy(x)

    def learn(self) -> None:
        """Gather the batch, change it at random, and go forward, backward and downhill."""
        loss, error = self._forward()
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.tally += torch.stack([loss.detach(), error])

    def _forward(self) -> tuple[Tensor, Tensor]:
        x = augment(self._x.index_select(0, self._rows), self._recipe).float()
        x, targets = self._task.perturbed(x), self._y.index_select(0, self._rows)
        scores = self._scores(self._net, x)
        loss = self._loss(scores, targets)
        if self._teacher is not None and self._imitation is not None:
            with torch.no_grad():
                taught = self._scores(self._teacher, x)
            loss = loss.lerp(self._imitation(scores, taught), self._recipe.teacher_share)
        return loss, self._task.errors(scores.detach(), targets).float().mean()

    def _scores(self, net: torch.nn.Module, x: Tensor) -> Tensor:
        # A cast weight left in autocast's cache would go stale inside a CUDA graph.
        with torch.autocast("cuda", torch.bfloat16, self._bfloat16, cache_enabled=False):
            return net(x).float()

    def _settle_buckets(self) -> None:
        """Make a pass that changes nothing.

        DistributedDataParallel regroups gradients after its first pass, and with them the order of
        its additions. Without this, the first step after a resume could round differently.
        """
        buffers = [buffer.clone() for buffer in self._net.buffers()]
        self._forward()[0].backward()
        self.optimizer.zero_grad()
        for buffer, earlier in zip(self._net.buffers(), buffers, strict=True):
            buffer.copy_(earlier)


class Replayed:
    """Calls a function a few times, then records it as a CUDA graph and replays that."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function
        self._calls = 0
        self._graph = torch.cuda.CUDAGraph()
        self._stream = torch.cuda.Stream()  # the default stream cannot be recorded

    def __call__(self) -> None:
        self._calls += 1
        if self._calls <= UNRECORDED_STEPS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._function()
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if self._calls == UNRECORDED_STEPS + 1:
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._function()
        self._graph.replay()
