"""Timing whole training steps on a GPU, beside the same shapes in bfloat16 under torch.compile."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from signbit import models, nn
from signbit.backends.cuda.executor import cuda_device
from signbit.bench.cases import CASES, Case
from signbit.bench.cuda import compare_on_gpu
from signbit.bench.timing import Row
from signbit.training.step import UNRECORDED_STEPS, Replayed

_STEPS_BETWEEN_WAITS = 20  # training does not wait for the GPU after each step


def measure(name: str, device: str, seconds: float) -> list[Row]:
    """The time of a step of ours and of the float network's.

    Both are channels-last, run under bfloat16 autocast, and replay forward, loss, backward and
    optimiser as one CUDA graph. The float one is compiled, and has torch's fused Adam.
    """
    case = CASES[name]
    with torch.cuda.device(cuda_device(device)), torch.backends.cudnn.flags(True, benchmark=True):
        ours, theirs = recorded_step(case, binary=True), recorded_step(case, binary=False)
        calls = {"signbit": ours, "torch.compile bf16": theirs}
        return compare_on_gpu(name, case.batch_shape[0], calls, seconds, _STEPS_BETWEEN_WAITS)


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
