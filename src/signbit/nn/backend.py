"""The seam between the layers and optimisers and the kernels that speed them up.

A layer, a block or an optimiser describes its work in one of the records below and offers it to
the back end of the tensors' device. A back end may decline anything, and then plain PyTorch runs.
It never meets hooks, subclasses, tracing or compiling: those are settled before it is asked.
"""

import functools
import importlib
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.modules import module as torch_module
from torch.nn.modules.batchnorm import _BatchNorm

from signbit.graph.tensor import Window

# For each device type: the module whose `BACKEND` serves it, and the package that this needs.
BACKENDS: dict[str, tuple[str, str]] = {
    "cpu": ("signbit.backends.cpu.training", "llvmlite"),
    "cuda": ("signbit.backends.cuda.training", "triton"),
}

Rounding = Literal["sign", "stochastic"]
Gradients = tuple[Tensor | None, Tensor | None]  # of a product's input and weights, if wanted


@dataclass(frozen=True)
class Product:
    """A binary layer's sums, `gain * convolve(keep * round(x), round(weight))`, and gradients.

    Both roundings have the straight-through gradient. Every layer comes as a 2-D convolution: `x`
    is (N, C, H, W), not empty and in any layout, and `weight` is (filters, C / groups, height,
    width) in float32. H is 1 for a series, and W too for a dense layer. Padding is never dropped.
    """

    x: Tensor  # float32; under autocast it may be a half-precision type
    weight: Tensor
    input_rounding: Rounding | None  # None for a real input
    weight_rounding: Rounding
    dropout: float  # the chance that `keep` is 0
    window: Window
    groups: int
    padding_value: int

    @property
    def gain(self) -> float:
        """What makes up for dropout."""
        return 1 / (1 - self.dropout)


@dataclass(frozen=True)
class Block:
    """A product, a max-pool and a batch norm in training mode, with its running statistics.

    The pool has 16 taps at most and no padding, its stride is its size, and the first of equal
    values wins. The norm is torch's or a `ShiftBatchNorm`, with float32 weight, bias and running
    statistics, a number for momentum, and more than one value a channel.
    """

    product: Product
    pool: tuple[int, int]  # (1, 1) for none
    norm: _BatchNorm


@dataclass(frozen=True)
class Update:
    """One float32 parameter's part in a step. Its tensors are dense and have equal strides."""

    parameter: Tensor
    gradient: Tensor
    moments: tuple[Tensor, ...]  # m and v for Adam, m and u for AdaMax, m for Bop
    count: Tensor  # a float32 scalar: the steps taken, this one included
    scale: float  # multiplies the step


@dataclass(frozen=True)
class StepRule:
    """What the updates of one parameter group share. `signbit.optim.rules` has the formulas."""

    rule: Literal["adam", "shift_adamax", "bop"]
    lr: float | Tensor  # for Bop, the adaptivity
    clip: bool
    betas: tuple[float, float]
    eps: float
    weight_decay: float = 0.0
    threshold: float = 0.0


class Backend:
    """Kernels for one type of device. This base declines everything."""

    serves_evaluation = False  # whether `product` is offered in evaluation mode too

    def could_gain(self, x: Tensor, weight: Tensor, takes_signs: bool, is_block: bool) -> bool:
        """A quick look at a layer's own tensors, so that small ones are not even described."""
        return True

    def product(self, product: Product) -> Tensor | None:
        """The float32 sums, (N, filters, H', W') in any layout, or None to decline."""
        return None

    def block(self, block: Block) -> Tensor | None:
        """The batch norm's output, or None to decline, which offers the product alone."""
        return None

    def approx_sign_gradient(self, gradient: Tensor, x: Tensor) -> Tensor | None:
        """`gradient * max(0, 2 - 2 abs(x))`, or None to decline."""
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
    if any(type(tensor) not in (Tensor, torch.nn.Parameter) for tensor in tensors):
        return None
    device = tensors[0].device
    if any(tensor.device != device or tensor.layout != torch.strided for tensor in tensors):
        return None
    return _load(*BACKENDS[device.type]) if device.type in BACKENDS else None


def can_bypass(module: torch.nn.Module, *kinds: type[torch.nn.Module]) -> bool:
    """Whether calling `module` would run the `forward` of one of `kinds`, and no hook."""
    forward = getattr(module.forward, "__func__", None)
    return any(isinstance(module, kind) and forward is kind.forward for kind in kinds) and not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or torch_module._has_any_global_hook()
    )


@functools.cache
def _load(module: str, needs: str) -> Backend | None:
    return importlib.import_module(module).BACKEND if importlib.util.find_spec(needs) else None
