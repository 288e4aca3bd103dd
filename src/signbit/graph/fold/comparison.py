"""Moving a comparison from a function's result to its argument, with no rounding."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from signbit.graph.ops import Bools, Floats, Threshold
from signbit.graph.tensor import Tensor

Oracle = Callable[[Floats], Floats]
"""A pointwise function as its source computes it, on a row or rows of float32: one value for
each channel."""

_LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True, eq=False)
class Comparison:
    """True where `(x >= thresholds) != flips`.

    The arrays have a row for each channel. They have one column, or one for each position if they
    differ within a channel, as after flatten and batch norm.
    """

    thresholds: Floats
    flips: Bools
    is_fixed: bool  # no learned value went into it

    def __call__(self, x: Floats | float) -> Bools:
        return (x >= self.thresholds) != self.flips

    @property
    def varies_by_position(self) -> bool:
        return self.thresholds.shape[1] > 1

    @property
    def is_uniform(self) -> bool:
        return all((array == array[0, 0]).all() for array in (self.thresholds, self.flips))

    def at(self, places: np.ndarray) -> "Comparison":
        """The entries at these flat indices."""
        return replace(self, thresholds=self.thresholds.take(places), flips=self.flips.take(places))

    def flips_only(self) -> "Comparison":
        """What turns the bits of `unflipped()` into this comparison's."""
        return replace(self, thresholds=np.zeros_like(self.thresholds))

    def unflipped(self) -> "Comparison":
        return replace(self, flips=np.zeros_like(self.flips))

    def before(self, function: Oracle, is_fixed: bool) -> "Comparison":
        """The comparison of x that equals this one of `function(x)`, for every finite float32.

        `function` rises, falls or is constant in each channel. Rounding keeps that so, which makes
        bisection exact where algebra can land one off.
        """

        def values(x: Floats) -> Floats:
            return function(x.T.copy()).T

        def holds(x: Floats) -> Bools:
            return self(np.clip(values(x), -_LARGEST, _LARGEST))

        with np.errstate(all="ignore"):
            ends = np.full_like(self.thresholds, _LARGEST)
            for _ in range(3):  # an overflow inside the function, times a zero, is NaN
                ends[np.isnan(values(ends)) | np.isnan(values(-ends))] *= 2.0**-32
            at_low, at_high = holds(-ends), holds(ends)
            high = ends.view(np.int32).astype(np.int64)
            low = -high
            for _ in range(32):
                middle = (low + high) // 2
                reached = holds(_float_of_rank(middle)) == at_high
                low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        constant = np.where(at_high, -np.inf, np.inf)
        thresholds = np.where(at_low == at_high, constant, _float_of_rank(high))
        return Comparison(
            thresholds.astype(np.float32), at_low & ~at_high, self.is_fixed and is_fixed
        )

    def as_op(self, x: Tensor) -> Threshold:
        """The op on `x`. Thresholds on a grid are its levels, or infinite for a constant."""
        thresholds = x.grid.rounded_up(self.thresholds) if x.grid else self.thresholds
        return Threshold(thresholds.ravel(), self.flips.ravel())


def _float_of_rank(ranks: NDArray[np.int64]) -> Floats:
    """Float32 values in order, with zero at rank 0."""
    magnitudes = np.abs(ranks).astype(np.int32).view(np.float32)
    return np.where(ranks < 0, -magnitudes, magnitudes)
