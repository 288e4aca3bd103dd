"""A real tensor as a function of whole ones, with a bound on how float32 rounds on the way."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from signbit.compiler.kernels.requantize import Bend
from signbit.graph import Grid, Tensor, ops

_ROUNDING = 2.0**-24 * 1.01  # of one float32 operation, with room for the errors' own products
_TINY = 2.0**-149  # what underflow may lose


@dataclass(frozen=True)
class Curve:
    """`z = sum(factors[x] * x) + offsets`, bent if there is a `bend`, and kept within the `ends`.

    All have a value for each channel. Were there no ends, the float ops would give the curve's
    value v to within `error + relative * abs(v)`. The ends are exactly theirs.
    """

    factors: dict[str, np.ndarray]
    bounds: dict[str, int]  # of each input
    offsets: np.ndarray
    error: np.ndarray
    relative: float
    ends: np.ndarray  # the low ones and the high ones
    bend: Bend | None = None  # in real numbers

    @staticmethod
    def of(name: str, tensor: Tensor, grid: Grid) -> "Curve":
        """A whole tensor itself. One with no grid of its own is of sums that float32 rounds."""
        ones, zeros = np.ones(tensor.channels), np.zeros(tensor.channels)
        ends = np.array([[-np.inf], [np.inf]], np.float32).repeat(tensor.channels, 1)
        return Curve(
            {name: ones}, {name: grid.bound}, zeros, zeros, _ROUNDING * (not tensor.is_whole), ends
        )

    @property
    def line_bound(self) -> np.ndarray:
        return sum((abs(y) * self.bounds[x] for x, y in self.factors.items()), abs(self.offsets))

    @property
    def bound(self) -> np.ndarray:
        if not (bend := self.bend):
            return self.line_bound
        return self.line_bound * np.maximum(abs(bend.left), abs(bend.right)) + abs(bend.offsets)

    @property
    def is_line(self) -> bool:
        return self.bend is None and bool(np.isinf(self.ends).all())

    def mapped(self, scales: Any, offsets: Any) -> "Curve":
        """`v * scales + offsets`, with the same ends and errors."""
        if bend := self.bend:
            bend = Bend(bend.left * scales, bend.right * scales, bend.offsets * scales + offsets)
            return replace(self, bend=bend)
        factors = {name: factor * scales for name, factor in self.factors.items()}
        return replace(self, factors=factors, offsets=self.offsets * scales + offsets)

    def scaled(self, op: ops.Affine) -> "Curve":
        scales, offsets = op.scales.astype(np.float64), op.offsets.astype(np.float64)
        with np.errstate(all="ignore"):
            ends = np.where(scales == 0, op.offsets, self.ends * op.scales + op.offsets)
        return replace(
            self.mapped(scales, offsets),
            error=abs(scales) * self.error + (self.relative + _ROUNDING) * abs(offsets) + _TINY,
            relative=self.relative + 2 * _ROUNDING,
            ends=np.sort(ends, axis=0),
        )

    def clamped(self, op: ops.Clamp) -> "Curve":
        return replace(self, ends=self.ends.clip(*np.array(op.ends, np.float32)))

    def bent(self, op: ops.PRelu) -> "Curve":
        slopes = op.slopes.astype(np.float64)
        return replace(
            self,
            bend=Bend(slopes, np.ones_like(slopes), np.zeros_like(slopes)),
            error=self.error * np.maximum(1, abs(slopes)) * 1.01 + _TINY,
            relative=self.relative + _ROUNDING,
        )

    def added(self, other: "Curve") -> "Curve":
        # The terms may cancel. The larger is at most the sum and the smaller together.
        smaller = np.minimum(self.bound, other.bound)
        names = self.factors | other.factors
        return Curve(
            {x: self.factors.get(x, 0) + other.factors.get(x, np.zeros(1)) for x in names},
            self.bounds | other.bounds,
            self.offsets + other.offsets,
            self.error + other.error + (self.relative + other.relative) * smaller,
            max(self.relative, other.relative) + _ROUNDING,
            self.ends,
        )
