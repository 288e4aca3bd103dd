"""Ops on two tensors, element by element.

The first input has the result's shape. With up to three axes, the second *broadcasts*: it may have
length 1 along any of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from signbit.errors import require
from signbit.graph.grid import Grid
from signbit.graph.ops.base import Floats, Op
from signbit.graph.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Add(Op):
    """`a + b`."""

    arity: ClassVar[int | None] = 2
    is_pointwise = True

    def infer(self, *inputs: Tensor) -> Tensor:
        return _result(*inputs, grid=lambda a, b: a + b)


@dataclass(frozen=True, eq=False)
class Multiply(Op):
    """`a * b`."""

    arity: ClassVar[int | None] = 2
    is_pointwise = True

    def infer(self, *inputs: Tensor) -> Tensor:
        return _result(*inputs, grid=lambda a, b: a * b)

    def gain_at(self, *inputs: Floats) -> float:
        return max(float(np.abs(x).max()) for x in inputs)


@dataclass(frozen=True, eq=False)
class Maximum(Op):
    """The larger of `a` and `b`."""

    arity: ClassVar[int | None] = 2
    is_pointwise = True

    def infer(self, *inputs: Tensor) -> Tensor:
        return _result(*inputs, grid=lambda a, b: _chosen(max, a, b))


@dataclass(frozen=True, eq=False)
class Minimum(Op):
    """The smaller of `a` and `b`."""

    arity: ClassVar[int | None] = 2
    is_pointwise = True

    def infer(self, *inputs: Tensor) -> Tensor:
        return _result(*inputs, grid=lambda a, b: _chosen(min, a, b))


def broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    """Whether a second input of `shape` fits a first one."""
    return shape == to or (
        len(shape) == len(to) <= 3 and all(n in (1, m) for n, m in zip(shape, to, strict=True))
    )


def _result(*inputs: Tensor, grid: Callable[[Grid, Grid], Grid]) -> Tensor:
    a, b = inputs
    require(broadcasts(b.shape, a.shape), f"shape {b.shape} does not broadcast to {a.shape}")
    return Tensor.of_sums(a.shape, a.grid and b.grid and grid(a.grid, b.grid))


def _chosen(choose: Callable[[int, int], int], a: Grid, b: Grid) -> Grid:
    return Grid(choose(a.low, b.low), choose(a.high, b.high), (a | b).step)
