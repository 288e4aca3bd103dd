"""Timing whole training steps on the CPU, and weighing their memory."""

import importlib.util
import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from signbit import models, nn
from signbit.bench import timing
from signbit.bench.cases import CASES, Case
from signbit.nn.layers import BinaryLayer
from signbit.nn.twin import like

OURS, FLOAT, BFLOAT = "signbit", "float32", "bfloat16"
PLAIN, BREVITAS = "plain PyTorch", "Brevitas"
_MODES: dict[str, Any] = {
    BFLOAT: partial(torch.autocast, "cpu", torch.bfloat16),
    PLAIN: nn.plain_pytorch,
    BREVITAS: nn.plain_pytorch,
}


class Memory(NamedTuple):
    """What a step saves for its backward pass, and the most that training adds to its process."""

    task: str
    engine: str
    saved_bytes: int
    peak_bytes: int


class Contender:
    """A network in one engine, channels-last, with its batch and its optimiser."""

    def __init__(self, case: Case, engine: str) -> None:
        converters = {FLOAT: models.float_twin, BFLOAT: models.float_twin, BREVITAS: _in_brevitas}
        net: Any = converters.get(engine, lambda net: net)(case.build())
        self.net = net.to(memory_format=torch.channels_last)
        self.mode = _MODES.get(engine, nullcontext)
        self.x = torch.randint(256, case.batch_shape).float()
        self.labels, self.criterion = torch.randint(10, case.batch_shape[:1]), nn.SquaredHingeLoss()
        if self.x.dim() == 4:
            self.x = self.x.to(memory_format=torch.channels_last)
        elif engine != OURS:  # torch's 1-D convolutions would only transpose it back
            self.net.pixels.channels_last = False
        # Torch's fused Adam is the fastest step that any other engine can have.
        self.optimizer = (
            case.optimizer(net.parameters())
            if engine == OURS
            else torch.optim.Adam(net.parameters(), fused=True)
        )

    def loss(self) -> torch.Tensor:
        with self.mode():
            return self.criterion(self.net(self.x), self.labels)

    def step(self) -> None:
        self.optimizer.zero_grad()
        self.loss().backward()
        self.optimizer.step()

    def saved_bytes(self) -> int:
        """The bytes that a forward pass keeps for the backward one, other than the parameters."""
        sizes = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self.loss()
        parameters = {parameter.data_ptr() for parameter in self.net.parameters()}
        return sum(size for address, size in sizes.items() if address not in parameters)


def engines(case: Case) -> list[str]:
    has_brevitas = case.is_binary and importlib.util.find_spec("brevitas")
    return [OURS, FLOAT, BFLOAT, PLAIN, *([BREVITAS] if has_brevitas else [])]


def measure(name: str, threads: Sequence[int], seconds: float) -> Iterator[list[timing.Row]]:
    """For each number of threads, every engine's time for forward, backward and optimiser."""
    case = CASES[name]
    steps: dict[str, timing.Call] = {
        engine: Contender(case, engine).step for engine in engines(case)
    }
    for count in threads:
        torch.set_num_threads(count)
        yield timing.compare(name, case.batch_shape[0], count, steps, seconds)


def weigh(name: str) -> list[Memory]:
    """Each engine's memory, from a few steps in a process of its own."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        return [pool.apply(_weigh, (name, engine)) for engine in engines(CASES[name])]


def _weigh(name: str, engine: str) -> Memory:
    before, contender = _peak_bytes(), Contender(CASES[name], engine)
    for _ in range(3):
        contender.step()
    peak = _peak_bytes() - before
    return Memory(name, engine, contender.saved_bytes(), peak)


def _peak_bytes() -> int:
    # Linux hands the parent's `ru_maxrss` down to a spawned process, so it cannot serve.
    with suppress(OSError):
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return 0


def _in_brevitas(net: torch.nn.Module) -> torch.nn.Module:
    from brevitas import nn as quantized
    from brevitas.quant import SignedBinaryActPerTensorConst, SignedBinaryWeightPerTensorConst

    for parent in list(net.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, BinaryLayer):
                kinds = quantized.QuantLinear, quantized.QuantConv1d, quantized.QuantConv2d
                kind = kinds[layer.weight.dim() - 2]
                signs = SignedBinaryActPerTensorConst if layer.input_sign else None
                weights = SignedBinaryWeightPerTensorConst
                setattr(parent, name, like(layer, kind, weight_quant=weights, input_quant=signs))
    return net
