"""The whole numbers that a tensor or a layer's weights can hold. Real values have no grid."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from signbit.errors import require

Width = int | Literal["ternary"]  # 1 to 8 bits


@dataclass(frozen=True)
class Grid:
    """The *levels* from `low` to `high`, `step` apart. A level's *code* is its place, from 0.

    Arithmetic on grids gives a grid that holds every result of the same arithmetic on their levels.

    >>> (BIT * BIT).summed(9)
    Grid(low=-9, high=9, step=2)
    """

    low: int
    high: int
    step: int = 1

    def __post_init__(self) -> None:
        if self.low == self.high:  # so that grids with the same levels are equal
            object.__setattr__(self, "step", 1)
        require(
            self.step >= 1 and self.low <= self.high and (self.high - self.low) % self.step == 0,
            f"steps of {self.step} do not lead from {self.low} to {self.high}",
        )

    @staticmethod
    def of(values: np.ndarray | float) -> "Grid | None":
        """The smallest grid that holds these numbers, if they are whole."""
        distinct, _ = np.unique(values, return_counts=True)  # without, it imports numpy.ma
        if (distinct % 1).any():
            return None
        low, *others = map(int, distinct)
        return Grid(low, max([low, *others]), math.gcd(*(n - low for n in others)))

    @staticmethod
    def of_width(bits: Width, signed: bool = True) -> "Grid":
        """The levels of a layer's weights or input. Signed ones lie evenly about 0.

        One or two signed bits are too few to spend a code on that, so their levels are odd.
        """
        if bits == "ternary":
            return TERNARY if signed else Grid(0, 2)
        require(
            type(bits) is int and 1 <= bits <= 8, f"a width is 1 to 8 or 'ternary', not {bits!r}."
        )
        top = 2**bits - 1
        if not signed:
            return Grid(0, top)
        return Grid(-top, top, 2) if bits <= 2 else Grid(-(top // 2), top // 2)

    @property
    def levels(self) -> int:
        """How many there are."""
        return (self.high - self.low) // self.step + 1

    @property
    def bits(self) -> int:
        """The width of a code."""
        return max(1, (self.levels - 1).bit_length())

    @property
    def bound(self) -> int:
        """The largest magnitude."""
        return max(-self.low, self.high)

    def is_within(self, other: "Grid") -> bool:
        """Whether `other` has every level of this grid."""
        return self | other == other

    def __or__(self, other: "Grid") -> "Grid":
        step = math.gcd(self._gap, other._gap, self.low - other.low)
        return Grid(min(self.low, other.low), max(self.high, other.high), step)

    def __add__(self, other: "Grid") -> "Grid":
        step = math.gcd(self._gap, other._gap)
        return Grid(self.low + other.low, self.high + other.high, step)

    def __mul__(self, other: "Grid") -> "Grid":
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        step = math.gcd(self.low * other._gap, other.low * self._gap, self._gap * other._gap)
        return Grid(min(corners), max(corners), step)

    def scaled(self, scale: int, offset: int = 0) -> "Grid":
        """The grid of `scale * x + offset`."""
        return self * Grid(scale, scale) + Grid(offset, offset)

    def summed(self, terms: int) -> "Grid":
        """The grid of a sum of so many levels."""
        return Grid(self.low * terms, self.high * terms, self.step)

    def rounded_up(self, thresholds: np.ndarray) -> np.ndarray:
        """The first level that reaches each threshold; infinite where all levels do, or none."""
        codes = np.ceil((np.ceil(thresholds.astype(np.float64)) - self.low) / self.step)
        cases = [codes <= 0, codes >= self.levels]
        return np.select(cases, [-np.inf, np.inf], self.low + codes * self.step).astype(np.float32)

    @property
    def _gap(self) -> int:
        """The step, or 0 for a single level, which fits any other step."""
        return self.step if self.levels > 1 else 0


BIT = Grid(-1, 1, 2)
TERNARY = Grid(-1, 1)
BYTE = Grid(0, 255)
INT8 = Grid(-128, 127)
INT16 = Grid(-(2**15), 2**15 - 1)
