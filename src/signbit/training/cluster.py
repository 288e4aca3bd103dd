"""The processes that share a run: one, or as many as torchrun started."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import distributed

from signbit.errors import SignbitError, require

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    """This process's place among them. The leader alone validates and touches the run's files."""

    device: torch.device
    rank: int = 0
    size: int = 1
    hosts: Any = None  # a group that talks through the CPUs, so that no GPU has to be waited for

    def gather(self, *values: float) -> np.ndarray:
        """These values from every process, a row for each."""
        table = np.zeros((self.size, len(values)))
        table[self.rank] = values
        if self.size > 1:
            distributed.all_reduce(torch.from_numpy(table), group=self.hosts)
        return table

    def on_leader(self, work: Callable[[], T]) -> T:
        """Have the leader do something. Every process gets its result, or its refusal."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [work()]
            except SignbitError as refusal:
                outcome = [refusal]
        distributed.broadcast_object_list(outcome, src=0, group=self.hosts)
        if isinstance(outcome[0], SignbitError):
            raise outcome[0]
        return outcome[0]


@contextmanager
def joined(device_name: str | None) -> Iterator[Cluster]:
    """Pick the device, and meet the other processes if torchrun started any."""
    device = pick_device(device_name)
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(distributed.destroy_process_group)
        if distributed.is_available() and distributed.is_initialized():
            hosts = distributed.new_group(backend="gloo")
            yield Cluster(device, distributed.get_rank(), distributed.get_world_size(), hosts)
        else:
            yield Cluster(device)


def pick_device(name: str | None) -> torch.device:
    """The named device, or else a GPU if there is one. Under torchrun each process gets its own."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cpu":
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    number = number or os.environ.get("LOCAL_RANK", "0")
    require(
        kind == "cuda" and number.isdecimal(),
        f"the device must be cpu, cuda or cuda:N, not {name!r}.",
    )
    require(
        int(number) < torch.cuda.device_count(),
        f"cannot train on cuda:{number}: torch {torch.__version__} finds "
        f"{torch.cuda.device_count()} GPUs here. Use --device cpu.",
    )
    return torch.device("cuda", int(number))
