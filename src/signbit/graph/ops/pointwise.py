"""Ops that work element by element. Their parameters have a value or a row for each channel."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from signbit.errors import require
from signbit.graph.grid import BIT, Grid
from signbit.graph.limits import MAX_EXACT
from signbit.graph.ops.base import Bools, Floats, Op, require_floats
from signbit.graph.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Threshold(Op):
    """How many of its channel's row of `thresholds` a value reaches, or with a flip, does not.

    One threshold a channel gives a bit: +1 where `(x >= thresholds) != flips`, else -1.

    `rounded` changes no result: it notes that the source's levels are these only within rounding,
    or that it has another value at a tie.
    """

    thresholds: Floats
    flips: Bools
    rounded: bool = False

    is_pointwise = is_monotone = True

    def __post_init__(self) -> None:
        if self.thresholds.ndim == 1:
            object.__setattr__(self, "thresholds", self.thresholds[:, None])

    @staticmethod
    def sign(channels: int) -> "Threshold":
        return Threshold(np.zeros(channels, np.float32), np.zeros(channels, np.bool_))

    @property
    def grid(self) -> Grid:
        count = self.thresholds.shape[1]
        return BIT if count == 1 else Grid(0, count)

    def is_exact(self, *inputs: Tensor) -> bool:
        return not self.rounded

    def whole_thresholds(self) -> NDArray[np.int32]:
        """Finite whole numbers that give the same result on a whole input."""
        return np.ceil(self.thresholds.clip(-2 * MAX_EXACT, 2 * MAX_EXACT)).astype(np.int32)

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        _require_per_channel(x, thresholds=self.thresholds[:, 0], flips=self.flips)
        require(
            self.thresholds.dtype == np.float32 and not np.isnan(self.thresholds).any(),
            "thresholds must be float32 and not NaN",
        )
        require(self.grid.bits <= 8, "a channel may have 255 thresholds at most")
        require(self.flips.dtype == np.bool_, "flips must be bits")
        return Tensor(x.shape, self.grid)


@dataclass(frozen=True, eq=False)
class Affine(Op):
    """`x * scales + offsets`, rounded to float32 after each of the two operations.

    `exact` changes no result: it notes that the source rounds in just this way.
    """

    scales: Floats
    offsets: Floats
    exact: bool = False

    is_pointwise = is_monotone = True

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        _require_per_channel(x, **self.parameters())
        require_floats(**self.parameters())
        return Tensor(x.shape, None if self.learned else self._grid(x))

    def is_exact(self, *inputs: Tensor) -> bool:
        return self.exact or self.keeps_whole(*inputs)

    def keeps_whole(self, x: Tensor) -> bool:
        """Whether its values give whole results, however the source factors them."""
        return self._grid(x) is not None

    @property
    def gain(self) -> float:
        return float(np.abs(self.scales).max())

    def _grid(self, x: Tensor) -> Grid | None:
        if not (x.grid and (scales := Grid.of(self.scales)) and (offsets := Grid.of(self.offsets))):
            return None
        if x.grid.bound * scales.bound + offsets.bound > MAX_EXACT:
            return None
        # Each channel's ends and first step span its own results.
        levels = np.array([x.grid.low, min(x.grid.low + x.grid.step, x.grid.high), x.grid.high])
        return Grid.of(levels[:, None] * self.scales + self.offsets)


@dataclass(frozen=True, eq=False)
class PRelu(Op):
    """`x` where it is positive, else `x * slopes`."""

    slopes: Floats

    is_pointwise = True

    def infer(self, *inputs: Tensor) -> Tensor:
        _require_per_channel(inputs[0], slopes=self.slopes)
        require_floats(slopes=self.slopes)
        return super().infer(*inputs)

    @property
    def is_monotone(self) -> bool:
        return not self.learned and bool((self.slopes >= 0).all())

    @property
    def gain(self) -> float:
        return max(1, float(np.abs(self.slopes).max()))


@dataclass(frozen=True, eq=False)
class Clamp(Op):
    """ReLU, Hardtanh and their kin. None leaves that side open."""

    low: float | None = None
    high: float | None = None

    is_pointwise = is_monotone = True

    @property
    def ends(self) -> tuple[float, float]:
        return (
            -math.inf if self.low is None else self.low,
            math.inf if self.high is None else self.high,
        )

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,), (low, high) = inputs, self.ends
        given = [end for end in (self.low, self.high) if end is not None]
        require(
            all(abs(end) <= float(np.finfo(np.float32).max) for end in given) and low <= high,
            f"cannot clamp between {self.low} and {self.high}",
        )
        if self.learned or not x.grid or any(end % 1 or abs(end) > MAX_EXACT for end in given):
            return Tensor(x.shape)
        first, last = (int(min(max(end, low), high)) for end in (x.grid.low, x.grid.high))
        step = (x.grid | Grid(first, first) | Grid(last, last)).step
        return Tensor.of_sums(x.shape, Grid(first, last, step))

    def parameters(self) -> dict[str, np.ndarray]:
        low, high = (np.array(end, np.float32) for end in self.ends)
        return {"low": low, "high": high} if self.learned else {}


@dataclass(frozen=True, eq=False)
class Sigmoid(Op):
    """`1 / (1 + exp(-x))`."""

    is_pointwise = is_monotone = True

    def is_exact(self, *inputs: Tensor) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Tanh(Op):
    """The hyperbolic tangent."""

    is_pointwise = is_monotone = True

    def is_exact(self, *inputs: Tensor) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Sqrt(Op):
    """The square root, which is NaN below 0."""

    is_pointwise = True

    def is_exact(self, *inputs: Tensor) -> bool:
        return False

    def gain_at(self, *inputs: Floats) -> float:
        return float(1 / np.sqrt(inputs[0].min()))


@dataclass(frozen=True, eq=False)
class Reciprocal(Op):
    """`1 / x`. With a product it stands for a division, which rounds otherwise."""

    is_pointwise = True

    def is_exact(self, *inputs: Tensor) -> bool:
        return False

    def gain_at(self, *inputs: Floats) -> float:
        return float(1 / np.square(inputs[0]).min())


@dataclass(frozen=True, eq=False)
class Quantize(Op):
    """Round to the nearest whole number, ties to even, add `zero_point`, and clamp to 0..`top`.

    `rounded` is a note, as on a `Threshold`.
    """

    zero_point: int = 0
    top: int = 255
    rounded: bool = False

    is_pointwise = is_monotone = True

    def is_exact(self, *inputs: Tensor) -> bool:
        return not self.rounded

    def infer(self, *inputs: Tensor) -> Tensor:
        require(0 <= self.zero_point <= 255, f"zero point {self.zero_point} is not within 0..255")
        require(1 <= self.top <= 255, f"the highest code, {self.top}, is not within 1..255")
        return Tensor(inputs[0].shape, Grid(0, self.top))


def _require_per_channel(x: Tensor, **vectors: np.ndarray) -> None:
    for name, vector in vectors.items():
        require(
            vector.shape == (x.channels,),
            f"{name} have shape {vector.shape} but the input has {x.channels} channels",
        )
