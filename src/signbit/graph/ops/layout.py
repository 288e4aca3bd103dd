"""Ops that rearrange a sample, or work along its channels."""

import functools
import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from signbit.errors import require
from signbit.graph.grid import BIT, BYTE
from signbit.graph.ops.base import Floats, Op
from signbit.graph.tensor import Tensor
from signbit.sizes import ceil_div


@dataclass(frozen=True, eq=False)
class Concat(Op):
    """Tensors joined along their channels."""

    arity: ClassVar[int | None] = None
    only_moves = True

    def infer(self, *inputs: Tensor) -> Tensor:
        shapes = [x.shape for x in inputs]
        require(len({shape[1:] for shape in shapes}) == 1, f"cannot join shapes {shapes}")
        grid = functools.reduce(lambda a, b: a and b and a | b, (x.grid for x in inputs))
        return Tensor((sum(x.channels for x in inputs), *shapes[0][1:]), grid)


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    """Softmax over the channels, or its logarithm."""

    log: bool = False

    gain = 2

    def is_exact(self, *inputs: Tensor) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class ReduceChannels(Op):
    """The sum or the largest of each position's channels, as one channel."""

    kind: Literal["sum", "max"]

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        grid = x.grid and x.grid.summed(x.channels) if self.kind == "sum" else x.grid
        return Tensor.of_sums((1, *x.shape[1:]), grid)

    def is_exact(self, *inputs: Tensor) -> bool:
        return self.kind == "max" or self.infer(*inputs).is_whole

    def gain_at(self, *inputs: Floats) -> float:
        return inputs[0].shape[1]


@dataclass(frozen=True, eq=False)
class PackBits(Op):
    """A vector of bits as bytes, lowest bit first. +1 is a set bit, and zeros fill the end."""

    gain = 128

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        require(x.grid == BIT and len(x.shape) == 1, "its input must be a vector of +1 and -1")
        return Tensor((ceil_div(x.size, 8),), BYTE)


@dataclass(frozen=True, eq=False)
class Reshape(Op):
    """The same elements, in row-major order, under another shape."""

    shape: tuple[int, ...]

    only_moves = True

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        require(math.prod(self.shape) == x.size, f"cannot reshape {x.shape} to {self.shape}")
        return replace(x, shape=self.shape)


@dataclass(frozen=True, eq=False)
class Permute(Op):
    """A sample's axes in another order. Axis 0 is the channels, not the batch."""

    axes: tuple[int, ...]

    only_moves = True

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        require(
            sorted(self.axes) == list(range(len(x.shape))),
            f"{self.axes} is no order of the axes of {x.shape}",
        )
        return replace(x, shape=tuple(x.shape[axis] for axis in self.axes))
