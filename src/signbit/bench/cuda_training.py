"""Timing whole training steps on a GPU, beside the same shapes in bfloat16 under torch.compile."""

import functools
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from signbit import models, nn, optim
from signbit.errors import require
from signbit.training.step import UNRECORDED_STEPS, Replayed


@dataclass(frozen=True)
class Case:
    """A network with its batch and optimiser."""

    build: Callable[[], torch.nn.Module]
    batch_shape: tuple[int, ...]
    optimizer: type[optim.Adam | optim.ShiftAdaMax] = optim.Adam


_SHIFT: dict[str, Any] = {"stochastic": True, "shift_norm": True}
CASES = {
    "MLP-4096": Case(lambda: models.mlp(4096, input_dropout=0.2, dropout=0.5), (100, 1, 28, 28)),
    "Conv-128": Case(lambda: models.convnet(128), (50, 3, 32, 32)),
    "MLP-2048 shift": Case(lambda: models.mlp(2048, **_SHIFT), (100, 1, 28, 28), optim.ShiftAdaMax),
    "Conv-128 shift": Case(
        lambda: models.convnet(128, **_SHIFT), (200, 3, 32, 32), optim.ShiftAdaMax
    ),
}


def training_rows(
    names: Iterable[str] = ("MLP-4096", "Conv-128"), rounds: int = 7, steps: int = 50
) -> list[dict[str, Any]]:
    """For each of `CASES` named, the milliseconds of a step of ours and of the float network's.

    Both are channels-last, run under bfloat16 autocast, and replay forward, loss, backward and
    optimiser as one CUDA graph. The float one is compiled, and has torch's fused Adam. The two take
    turns, and each figure is the median of `rounds` runs of `steps` steps.
    """
    require(torch.cuda.is_available(), "timing training on a GPU needs one, and torch finds none.")
    rows = []
    for name in names:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            contenders = [recorded_step(CASES[name], binary) for binary in (True, False)]
        times = [[milliseconds(step, steps) for step in contenders] for _ in range(rounds)]
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        rows.append(
            {
                "network": name,
                "batch": CASES[name].batch_shape[0],
                "signbit_ms": ours,
                "bf16_ms": theirs,
                "speedup": theirs / ours,
                "device": torch.cuda.get_device_name(),
            }
        )
    return rows


def recorded_step(case: Case, binary: bool) -> Callable[[], None]:
    """A function that replays one training step of the network, or of its float twin."""
    net: Any = case.build() if binary else models.float_twin(case.build())
    net.to("cuda", memory_format=torch.channels_last)
    x = torch.randint(256, case.batch_shape, device="cuda").float()
    labels = torch.randint(10, case.batch_shape[:1], device="cuda")
    rate, criterion = torch.tensor(1e-3, device="cuda"), nn.SquaredHingeLoss()

    def loss(x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            return criterion(net(x), labels)

    fused_adam = functools.partial(torch.optim.Adam, fused=True, capturable=True)
    optimizer = (case.optimizer if binary else fused_adam)(net.parameters(), lr=rate)
    forward = loss if binary else torch.compile(loss, dynamic=False)

    def step() -> None:
        forward(x, labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    replayed = Replayed(step)
    for _ in range(UNRECORDED_STEPS + 2):
        replayed()
    return replayed


def milliseconds(step: Callable[[], None], steps: int) -> float:
    """The mean time of a step, by the GPU's clock."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(steps):
        step()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / steps
