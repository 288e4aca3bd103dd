"""Moving comparisons from a function's result to its argument, with no rounding."""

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
    """A code: for how many of its thresholds `(x >= thresholds) != flips`. A sign has one.

    The axes are the channels, the positions and the thresholds. Positions have length 1 unless
    they differ within a channel, as after flatten and batch norm. `flips` has one last entry.
    """

    thresholds: Floats
    flips: Bools
    is_fixed: bool  # no learned value went into it
    rounded: bool = False  # as on a `Threshold`

    @staticmethod
    def of(op: Threshold) -> "Comparison":
        return Comparison(
            op.thresholds[:, None], op.flips[:, None, None], not op.learned, op.rounded
        )

    @staticmethod
    def of_codes(function: Oracle, channels: int, top: int) -> "Comparison":
        """What gives the values of a monotone function, which are codes from 0 to `top`."""
        codes = np.tile(np.arange(1, top + 1, dtype=np.float32), (channels, 1))
        return Comparison.of(Threshold(codes, np.zeros(channels, np.bool_))).before(function, True)

    def __call__(self, x: Floats | float) -> Bools:
        return (x >= self.thresholds) != self.flips

    @property
    def top(self) -> int:
        """The highest code."""
        return self.thresholds.shape[2]

    @property
    def varies_by_position(self) -> bool:
        return self.thresholds.shape[1] > 1

    @property
    def is_uniform(self) -> bool:
        return all((array == array[0, 0]).all() for array in (self.thresholds, self.flips))

    @property
    def places(self) -> np.ndarray:
        """The index that `at` takes for each channel and position."""
        return np.arange(self.flips.size).reshape(self.flips.shape[:2])

    def at(self, places: np.ndarray) -> "Comparison":
        thresholds, flips = self.thresholds.reshape(-1, self.top), self.flips.reshape(-1, 1)
        return replace(self, thresholds=thresholds[places], flips=flips[places])

    def flips_only(self, excess: np.ndarray | int = 0) -> "Comparison":
        """What turns the result of `unflipped()`, plus an excess, into this comparison's."""
        levels = np.zeros_like(self.thresholds) + np.arange(1, self.top + 1) + excess
        return replace(self, thresholds=levels.astype(np.float32))

    def unflipped(self) -> "Comparison":
        return replace(self, flips=np.zeros_like(self.flips))

    def before(self, function: Oracle, is_fixed: bool) -> "Comparison":
        """The comparison of x that equals this one of `function(x)`, for every finite float32.

        `function` rises, falls or is constant in each channel. Rounding keeps that so, which makes
        bisection exact where algebra can land one off.
        """

        def values(x: Floats) -> Floats:
            return function(x.reshape(len(x), -1).T.copy()).T.reshape(x.shape)

        def holds(x: Floats) -> Bools:
            return self(np.clip(values(x), -_LARGEST, _LARGEST))

        with np.errstate(all="ignore"):
            ends = np.full_like(self.thresholds, _LARGEST)
            for _ in range(3):  # an overflow inside the function, times a zero, is NaN
                ends[np.isnan(values(ends)) | np.isnan(values(-ends))] *= 2.0**-32
            at_low, at_high = holds(-ends), holds(ends)
            low, high = rank_of(-ends), rank_of(ends)
            for _ in range(32):
                middle = (low + high) // 2
                reached = holds(float_of_rank(middle)) == at_high
                low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        flips = np.any(at_low & ~at_high, axis=2, keepdims=True)
        constant = np.where(at_high != flips, -np.inf, np.inf)
        thresholds = np.where(at_low == at_high, constant, float_of_rank(high))
        is_fixed = self.is_fixed and is_fixed
        return Comparison(thresholds.astype(np.float32), flips, is_fixed, self.rounded)

    def as_op(self, x: Tensor) -> Threshold:
        """The op on `x`. Thresholds on a grid are its levels, or infinite for a constant."""
        thresholds = x.grid.rounded_up(self.thresholds) if x.grid else self.thresholds
        # A constant bit needs no flip, and so has one form.
        unflips = np.isinf(thresholds[..., :1]) & self.flips & (self.top == 1)
        thresholds, flips = np.where(unflips, -thresholds, thresholds), self.flips & ~unflips
        return Threshold(thresholds.reshape(-1, self.top), flips.ravel(), self.rounded)


def rank_of(x: Floats) -> NDArray[np.int64]:
    """Each value's place among all float32 values in order, with zero at rank 0."""
    magnitudes = np.abs(x).view(np.int32).astype(np.int64)
    return np.where(x < 0, -magnitudes, magnitudes)


def float_of_rank(ranks: NDArray[np.int64]) -> Floats:
    magnitudes = np.abs(ranks).astype(np.int32).view(np.float32)
    return np.where(ranks < 0, -magnitudes, magnitudes)
