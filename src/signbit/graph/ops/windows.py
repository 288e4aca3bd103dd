"""Ops that slide a window over each sample: convolutions, pools and padding."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from signbit.errors import require
from signbit.graph.grid import BIT, BYTE, INT8, Grid
from signbit.graph.limits import MAX_EXACT, MAX_WIDE_SUM
from signbit.graph.ops.base import Op, require_floats
from signbit.graph.tensor import Tensor, Window

_ONE_POSITION = Window()
# Follows a layer's name in those of the small layers that add what offsets give to its sums.
CORRECTION = ".correction"


@dataclass(frozen=True, eq=False)
class Conv(Op):
    """A convolution with no bias. A dense layer is a 1x1 convolution on a feature vector.

    `weights` has shape (filters, channels / groups, height, width). It holds uint8 codes on `grid`,
    or float32 with no grid. Booleans are the codes of bits.

    A byte input x enters the sum as `byte_scale * x + byte_offset`, and padding enters it as
    `pad_value`. `rounded` changes no result: it notes that the trained network summed terms that
    its scaling had rounded, such as x / 255, so the two may differ.
    """

    weights: np.ndarray
    window: Window = _ONE_POSITION
    groups: int = 1
    pad_value: int = 0
    byte_scale: int = 1
    byte_offset: int = 0
    rounded: bool = False
    grid: Grid | None = None

    def __post_init__(self) -> None:
        if self.weights.dtype == np.bool_:
            object.__setattr__(self, "weights", self.weights.view(np.uint8))
            object.__setattr__(self, "grid", self.grid or BIT)

    @property
    def filters(self) -> int:
        return self.weights.shape[0]

    @property
    def fan_in(self) -> int:
        return math.prod(self.weights.shape[1:])

    @property
    def is_wide(self) -> bool:
        """Whether its weights are codes, and not signs."""
        return self.grid not in (None, BIT)

    @cached_property
    def _highest_code(self) -> int:
        """Every pass over a graph checks it again."""
        return int(self.weights.max(initial=0))

    def values(self) -> np.ndarray:
        """The weights as numbers: levels in int8, or float32."""
        if self.grid is None:
            return self.weights
        # Bytes wrap, so this is right for any grid within int8.
        step, low = np.uint8(self.grid.step), np.uint8(self.grid.low % 256)
        return (self.weights * step + low).view(np.int8)

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,), shape = inputs, self.weights.shape
        if self.grid is None:
            require_floats(weights=self.weights)
        else:
            require(
                self.grid.is_within(INT8)
                and self.grid.levels > 1
                and self.weights.dtype == np.uint8
                and self._highest_code < self.grid.levels,
                f"weights must be codes on a grid within -128 and 127, and have {self.grid}",
            )
        require(
            len(shape) == 4 and shape[2:] == self.window.size,
            f"weights of shape {shape} do not match a window of size {self.window.size}",
        )
        require(
            shape[1] * self.groups == x.channels and self.filters % self.groups == 0,
            f"weights of shape {shape} in {self.groups} groups do not fit input shape {x.shape}",
        )
        require(self.pad_value in (-1, 0, 1), f"padding must be 0, +1 or -1, not {self.pad_value}")
        require(
            x.is_within(BYTE) or (self.byte_scale, self.byte_offset) == (1, 0),
            "only an 8-bit input can be scaled inside a convolution",
        )
        require(
            self.byte_scale != 0
            and 255 * abs(self.byte_scale) + abs(self.byte_offset) <= MAX_EXACT,
            f"the input scaling {self.byte_scale} * x + {self.byte_offset} is out of range",
        )
        return Tensor.of_sums(self.window.output_shape(x, self.filters), self.sums(x))

    def sums(self, x: Tensor) -> Grid | None:
        """The grid of its sums, if they are made with no rounding. Float32 may then round them."""
        if not (x.grid and self.grid):
            return None
        operands = x.grid.scaled(self.byte_scale, self.byte_offset)
        if self.window.is_padded:
            operands |= Grid(self.pad_value, self.pad_value)
        sums = (operands * self.grid).summed(self.fan_in)
        in_integers = self.is_wide and (x.grid == BIT or x.is_within(BYTE))
        return sums if sums.bound <= (MAX_WIDE_SUM if in_integers else MAX_EXACT) else None

    def multiply_adds(self, result: Tensor) -> int:
        return result.size * self.fan_in

    def is_exact(self, *inputs: Tensor) -> bool:
        return self.sums(*inputs) is not None and not self.rounded

    @property
    def gain(self) -> float:
        if self.grid:
            return self.fan_in * self.grid.bound * abs(self.byte_scale)
        return float(np.abs(self.weights).sum((1, 2, 3)).max()) * abs(self.byte_scale)


@dataclass(frozen=True, eq=False)
class MaxPool(Op):
    """The largest value in each window. Padding never wins."""

    window: Window

    only_moves = True

    def infer(self, *inputs: Tensor) -> Tensor:
        return replace(inputs[0], shape=_pooled_shape(self.window, inputs[0]))

    def multiply_adds(self, result: Tensor) -> int:
        return result.size * self.window.taps


@dataclass(frozen=True, eq=False)
class AvgPool(Op):
    """Each window's sum over its number of elements, in which padding counts or does not."""

    window: Window
    count_padding: bool = True

    def infer(self, *inputs: Tensor) -> Tensor:
        return Tensor(_pooled_shape(self.window, inputs[0]))

    def multiply_adds(self, result: Tensor) -> int:
        return result.size * self.window.taps

    def is_exact(self, *inputs: Tensor) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Pad(Op):
    """A constant border. Each pair is (vertical, horizontal)."""

    before: tuple[int, int]
    after: tuple[int, int]
    value: float = 0.0

    @property
    def window(self) -> Window:
        return Window(before=self.before, after=self.after)

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        require(abs(self.value) <= MAX_EXACT, f"cannot pad with {self.value}")
        border = None if self.learned else Grid.of(self.value)
        return Tensor(
            self.window.output_shape(x, x.channels), x.grid and border and x.grid | border
        )


def _pooled_shape(window: Window, x: Tensor) -> tuple[int, ...]:
    shape = window.output_shape(x, x.channels)
    for axis, length in enumerate(x.plane):
        # Only the windows that start before the input can miss it, and the last.
        last = window.count(axis, length) - 1
        doubtful = np.append(np.arange(min(last, window.before[axis])), last)
        starts = doubtful * window.stride[axis] - window.before[axis]
        skipped = np.maximum(0, -(starts // window.dilation[axis]))
        reaches_input = (skipped < window.size[axis]) & (
            starts + skipped * window.dilation[axis] < length
        )
        require(reaches_input.all(), "a pooling window lies wholly in the padding")
    return shape
