"""The operations of a frozen network. `reference.py` says what each computes.

An op holds its parameters, and `infer` checks them against its inputs and gives the result's type.
Any op takes inputs of any kind. Per-channel parameters are vectors along a sample's first axis.
"""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from signbit.errors import require
from signbit.graph.limits import MAX_EXACT
from signbit.graph.tensor import Kind, Tensor, Window

Floats = NDArray[np.float32]
Bools = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Op:
    arity: ClassVar[int | None] = 1  # None for any number of inputs

    def infer(self, *inputs: Tensor) -> Tensor:
        return Tensor(inputs[0].shape, Kind.FLOAT)


@dataclass(frozen=True, eq=False)
class Conv(Op):
    """A convolution with no bias. A dense layer is a 1x1 convolution on a feature vector.

    `weights` has shape (filters, channels / groups, height, width), and is either bool, with True
    for +1, or float32. A byte input x enters the sum as `byte_scale * x + byte_offset`, and padding
    enters it as `pad_value`. `rounded` changes no result: it notes that the trained network summed
    inputs that its scaling had rounded, such as x / 255, so the two may differ.
    """

    weights: Bools | Floats
    window: Window = field(default_factory=Window)
    groups: int = 1
    pad_value: int = 0
    byte_scale: int = 1
    byte_offset: int = 0
    rounded: bool = False

    @property
    def is_binary(self) -> bool:
        return self.weights.dtype == np.bool_

    @property
    def filters(self) -> int:
        return self.weights.shape[0]

    @property
    def fan_in(self) -> int:
        return math.prod(self.weights.shape[1:])

    def values(self) -> NDArray[np.int8] | Floats:
        """The weights as numbers: +1 and -1 in int8, or float32."""
        weights: np.ndarray = self.weights
        return weights.view(np.int8) * np.int8(2) - 1 if self.is_binary else weights

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        shape = self.weights.shape
        require(
            self.is_binary or _is_finite(self.weights), "weights must be bits or finite float32"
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
            x.kind is Kind.BYTE or (self.byte_scale, self.byte_offset) == (1, 0),
            "only an 8-bit input can be scaled inside a convolution",
        )
        require(
            self.byte_scale != 0
            and 255 * abs(self.byte_scale) + abs(self.byte_offset) <= MAX_EXACT,
            f"the input scaling {self.byte_scale} * x + {self.byte_offset} is out of range",
        )
        operand = {
            Kind.BIT: 1,
            Kind.BYTE: max(abs(self.byte_offset), abs(255 * self.byte_scale + self.byte_offset)),
        }.get(x.kind, math.inf)
        bound = self.fan_in * operand if self.is_binary else math.inf
        return Tensor.of_sums(self.window.output_shape(x, self.filters), bound)


@dataclass(frozen=True, eq=False)
class Threshold(Op):
    """+1 where `(x >= thresholds) != flips`, else -1. Integer sums have whole thresholds."""

    thresholds: Floats
    flips: Bools

    @staticmethod
    def sign(channels: int) -> "Threshold":
        return Threshold(np.zeros(channels, np.float32), np.zeros(channels, np.bool_))

    def whole_thresholds(self) -> NDArray[np.int32]:
        """Finite whole numbers that give the same bits on a whole input."""
        return np.ceil(self.thresholds.clip(-2 * MAX_EXACT, 2 * MAX_EXACT)).astype(np.int32)

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        _require_per_channel(x, thresholds=self.thresholds, flips=self.flips)
        require(
            self.thresholds.dtype == np.float32 and not np.isnan(self.thresholds).any(),
            "thresholds must be float32 and not NaN",
        )
        require(self.flips.dtype == np.bool_, "flips must be bits")
        return Tensor(x.shape, Kind.BIT)


@dataclass(frozen=True, eq=False)
class Affine(Op):
    """`x * scales + offsets`, rounded to float32 after each of the two operations."""

    scales: Floats
    offsets: Floats

    def infer(self, *inputs: Tensor) -> Tensor:
        _require_per_channel(inputs[0], scales=self.scales, offsets=self.offsets)
        require(
            _is_finite(self.scales) and _is_finite(self.offsets),
            "scales and offsets must be finite float32",
        )
        return super().infer(*inputs)


@dataclass(frozen=True, eq=False)
class PRelu(Op):
    """`x` where it is positive, else `x * slopes`."""

    slopes: Floats

    def infer(self, *inputs: Tensor) -> Tensor:
        _require_per_channel(inputs[0], slopes=self.slopes)
        require(_is_finite(self.slopes), "slopes must be finite float32")
        return super().infer(*inputs)


@dataclass(frozen=True, eq=False)
class Clamp(Op):
    """ReLU, Hardtanh and their kin. None leaves that side open."""

    low: float | None = None
    high: float | None = None

    def infer(self, *inputs: Tensor) -> Tensor:
        ends = [end for end in (self.low, self.high) if end is not None]
        require(
            all(abs(end) <= float(np.finfo(np.float32).max) for end in ends)
            and ends == sorted(ends),
            f"cannot clamp between {self.low} and {self.high}",
        )
        return super().infer(*inputs)


@dataclass(frozen=True, eq=False)
class Quantize(Op):
    """Round to the nearest whole number, ties to even, add `zero_point`, and clamp to 0..255."""

    zero_point: int = 0

    def infer(self, *inputs: Tensor) -> Tensor:
        require(0 <= self.zero_point <= 255, f"zero point {self.zero_point} is not within 0..255")
        return Tensor(inputs[0].shape, Kind.BYTE)


@dataclass(frozen=True, eq=False)
class MaxPool(Op):
    """The largest value in each window. Padding never wins."""

    window: Window

    def infer(self, *inputs: Tensor) -> Tensor:
        return replace(inputs[0], shape=_pooled_shape(self.window, inputs[0]))


@dataclass(frozen=True, eq=False)
class AvgPool(Op):
    """Each window's sum over its number of elements, in which padding counts or does not."""

    window: Window
    count_padding: bool = True

    def infer(self, *inputs: Tensor) -> Tensor:
        return Tensor(_pooled_shape(self.window, inputs[0]), Kind.FLOAT)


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
        return Tensor(self.window.output_shape(x, x.channels), Kind.FLOAT)


@dataclass(frozen=True, eq=False)
class Add(Op):
    """The sum of two tensors of one shape."""

    arity: ClassVar[int | None] = 2

    def infer(self, *inputs: Tensor) -> Tensor:
        a, b = inputs
        require(a.shape == b.shape, f"cannot add shapes {a.shape} and {b.shape}")
        return Tensor.of_sums(a.shape, a.bound + b.bound)


@dataclass(frozen=True, eq=False)
class Concat(Op):
    """Tensors joined along their channels."""

    arity: ClassVar[int | None] = None

    def infer(self, *inputs: Tensor) -> Tensor:
        shapes = [x.shape for x in inputs]
        require(len({shape[1:] for shape in shapes}) == 1, f"cannot join shapes {shapes}")
        shape = (sum(x.channels for x in inputs), *shapes[0][1:])
        if {x.kind for x in inputs} in ({Kind.BIT}, {Kind.BYTE}):
            return Tensor(shape, inputs[0].kind)
        return Tensor.of_sums(shape, max(x.bound for x in inputs))


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    """Softmax over the channels, or its logarithm."""

    log: bool = False


@dataclass(frozen=True, eq=False)
class Reshape(Op):
    """The same elements, in row-major order, under another shape."""

    shape: tuple[int, ...]

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        require(math.prod(self.shape) == x.size, f"cannot reshape {x.shape} to {self.shape}")
        return replace(x, shape=self.shape)


@dataclass(frozen=True, eq=False)
class Permute(Op):
    """A sample's axes in another order. Axis 0 is the channels, not the batch."""

    axes: tuple[int, ...]

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        require(
            sorted(self.axes) == list(range(len(x.shape))),
            f"{self.axes} is no order of the axes of {x.shape}",
        )
        return replace(x, shape=tuple(x.shape[axis] for axis in self.axes))


OPS: dict[str, type[Op]] = {op.__name__: op for op in Op.__subclasses__()}


def _is_finite(array: np.ndarray) -> bool:
    return array.dtype == np.float32 and bool(np.isfinite(array).all())


def _require_per_channel(x: Tensor, **vectors: np.ndarray) -> None:
    for name, vector in vectors.items():
        require(
            vector.shape == (x.channels,),
            f"{name} have shape {vector.shape} but the input has {x.channels} channels",
        )


def _pooled_shape(window: Window, x: Tensor) -> tuple[int, ...]:
    shape = window.output_shape(x, x.channels)
    for axis, length in enumerate(x.plane):
        starts = np.arange(window.count(axis, length)) * window.stride[axis] - window.before[axis]
        skipped = np.maximum(0, -(starts // window.dilation[axis]))
        reaches_input = (skipped < window.size[axis]) & (
            starts + skipped * window.dilation[axis] < length
        )
        require(reaches_input.all(), "a pooling window lies wholly in the padding")
    return shape
