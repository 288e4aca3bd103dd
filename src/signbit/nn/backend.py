"""The seam between the layers and optimisers and the kernels that speed them up.

A layer, a block or an optimiser describes its work in one of the records below and offers it to
the back end of the tensors' device. A back end may decline anything, and then plain PyTorch runs.
It never meets hooks, subclasses, tracing or compiling: those are settled before it is asked.
"""

import functools
import importlib
import importlib.util
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.modules import module as torch_module
from torch.nn.modules.batchnorm import _BatchNorm

from signbit.graph.grid import BIT, Grid
from signbit.graph.tensor import Window

# For each device type: the module whose `BACKEND` serves it, and the package that this needs.
BACKENDS: dict[str, tuple[str, str]] = {
    "cpu": ("signbit.backends.cpu.training", "llvmlite"),
    "cuda": ("signbit.backends.cuda.training", "triton"),
}
PLAIN_TYPES = {Tensor, torch.nn.Parameter}
_where = operator.attrgetter("device", "layout")


class Rounding(NamedTuple):
    """How an operand becomes levels, and where the straight-through gradient passes.

    - "sign", "stochastic": as in `Sign`, or with `is_approx` as in `ApproxSign`.
    - "nearest": to the nearest code on the grid, as in `Quantizer`.
    - "given": it is on the grid already, and all of the gradient passes.
    """

    rule: Literal["sign", "stochastic", "nearest", "given"]
    grid: Grid = BIT
    is_approx: bool = False


def dropout_gain(chance: float) -> float:
    """What sums are multiplied by, to make up for the inputs that were dropped."""
    return 1 / (1 - chance)


class Product(NamedTuple):
    """A layer's sums, `gain * convolve(keep * round(x * scale + shift), round(weight))`.

    `x` is (N, C, ...), not empty and in any layout. `weight` is (filters, C / groups, ...) in
    float32, of the same rank. Padding is never dropped.
    """

    x: Tensor  # float32; under autocast it may be a half-precision type
    weight: Tensor
    input_rounding: Rounding | None  # None for a real operand
    weight_rounding: Rounding | None
    window: Window
    groups: int = 1
    padding_value: int = 0
    dropout: float = 0.0  # the chance that `keep` is 0
    scale: Tensor | None = None  # one number, ahead of the rule "nearest"
    shift: Tensor | None = None  # one number, or one for each channel

    @property
    def gain(self) -> float:
        return dropout_gain(self.dropout)


class Block(NamedTuple):
    """A product, a max-pool and a batch norm in training mode, with its running statistics.

    The pool has 16 taps at most and no padding, its stride is its size, and the first of equal
    values wins. The norm is torch's or a `ShiftBatchNorm`, with float32 weight, bias and running
    statistics, a number for momentum, and more than one value a channel.
    """

    product: Product
    pool: tuple[int, int]  # (1, 1) for none
    norm: _BatchNorm
    shortcut: Tensor | None = None  # is added to the norm's result, whose shape it has
    slopes: Tensor | None = None  # of a PReLU after that
    fixed_point: torch.nn.Module | None = None  # comes last, in training mode


@dataclass(slots=True)
class Update:
    """One float32 parameter's part in a step. Its tensors are dense and have equal strides."""

    parameter: Tensor
    gradient: Tensor
    moments: tuple[Tensor, ...]  # m and v for Adam, m and u for AdaMax, m for Bop and Muon
    count: Tensor  # a float32 scalar: the steps taken, this one included
    scale: float  # multiplies the step


@dataclass(frozen=True)
class StepRule:
    """What the updates of one parameter group share. `signbit.optim.rules` has the formulas."""

    rule: Literal["adam", "shift_adamax", "bop", "muon"]
    lr: float | Tensor  # for Bop, the adaptivity
    clip: bool
    betas: tuple[float, float]
    eps: float
    weight_decay: float = 0.0
    threshold: float = 0.0
    momentum: float = 0.0


class Backend:
    """Kernels for one type of device. This base declines everything."""

    serves_evaluation = False  # whether `product` is offered in evaluation mode too
    # Without this, weights are signs, an input is signs or real, and a block ends with its norm.
    # Nothing has a scale, a shift or `is_approx`.
    fuses_all = False

    def accepts(self, x: Tensor, weight: Tensor, window: Window, groups: int) -> bool:
        """Whether it runs a product of these, alone or in a block."""
        return False

    def product(self, product: Product) -> Tensor:
        """The float32 sums, in any layout."""
        raise NotImplementedError

    def block(self, block: Block) -> Tensor:
        raise NotImplementedError

    def average(self, x: Tensor, size: tuple[int, int]) -> Tensor | None:
        """The means of the windows that tile float32 images exactly, or None to decline."""
        return None

    def step(self, step: StepRule, updates: list[Update]) -> bool:
        """Change the parameters and their moments in place, or return False to decline."""
        return False


_plain = os.environ.get("SIGNBIT_PLAIN_PYTORCH", "0") not in ("", "0")


@contextmanager
def plain_pytorch(enabled: bool = True) -> Iterator[None]:
    """Make layers and optimisers use none of signbit's kernels inside the block, in any thread.

    The environment variable SIGNBIT_PLAIN_PYTORCH=1 does the same for a whole process.
    """
    global _plain
    before, _plain = _plain, enabled
    try:
        yield
    finally:
        _plain = before


def backend_for(*tensors: Tensor) -> Backend | None:
    """The back end for these tensors, or None where only torch's own operations will do."""
    if _plain or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return None
    # Proxies of torch.fx and tensor subclasses have no memory of their own for a kernel to read.
    if not PLAIN_TYPES.issuperset(map(type, tensors)):
        return None
    (device, layout), *others = set(map(_where, tensors))
    if others or layout != torch.strided or (names := BACKENDS.get(device.type)) is None:
        return None
    return _load(*names)


def can_bypass(module: torch.nn.Module, *kinds: Any) -> bool:
    """Whether calling `module` would run the `forward` of one of `kinds`, and no hook."""
    forward = getattr(module.forward, "__func__", None)
    return isinstance(module, _owners(forward, kinds)) and not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or torch_module._has_any_global_hook()
    )


@functools.lru_cache(maxsize=256)
def _owners(forward: object, kinds: tuple[Any, ...]) -> tuple[type, ...]:
    return tuple(kind for kind in kinds if kind.forward is forward)


@functools.cache
def _load(module: str, needs: str) -> Backend | None:
    return importlib.import_module(module).BACKEND if importlib.util.find_spec(needs) else None
