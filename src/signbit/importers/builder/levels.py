"""Finding the grid that real numbers lie on, within rounding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from signbit.graph import BIT, BYTE, INT8, Grid
from signbit.graph.agreement import ROUNDING
from signbit.graph.ops import Floats

_LEAST_EVIDENCE = 12  # bits: real weights may pass for a grid's once in 2^12 layers at most
_FIRST_COLUMNS = 32  # enough to rule out nearly every wrong step


@dataclass(frozen=True)
class Levels:
    """Rows of numbers as `levels * steps + offsets`, with a step and an offset for each row."""

    levels: Floats
    steps: Floats
    offsets: Floats

    @cached_property
    def grid(self) -> Grid:
        """The smallest with two levels or more."""
        distinct = np.unique(self.levels)
        grid = Grid.of(distinct if len(distinct) > 1 else np.append(distinct, [-1, 1]))
        assert grid
        return grid

    def equal(self, rows: Floats) -> bool:
        """Whether they give the rows with no rounding at all."""
        return np.array_equal(self.levels * self.steps[:, None] + self.offsets[:, None], rows)


def weight_levels(filters: Floats) -> Levels | None:
    """Levels within int8 for a row of weights a filter, unless they are real numbers."""
    if not (np.isfinite(filters).all() and filters.any()):
        return None
    tolerances = ROUNDING * np.abs(filters).max(1)
    if found := _narrowest(filters, tolerances, parameters=1):
        return found
    lows = filters.min(1)
    if not (found := _narrowest(filters - lows[:, None], tolerances, parameters=2)):
        return None
    top = found.levels.max()
    if top == 1:
        halves = found.steps / np.float32(2)
        return Levels(2 * found.levels - 1, halves, lows + halves)
    middle = (top + 1) // 2
    return Levels(found.levels - middle, found.steps, lows + middle * found.steps)


def largest_steps(rows: Floats, tolerances: np.ndarray) -> Floats | None:
    """For each row, the largest step of which it holds multiples up to 255. Zeros have step 0."""
    if len(rows) > 1 and largest_steps(rows[:1], tolerances[:1]) is None:
        return None  # real numbers are told by one row
    peaks, steps = np.abs(rows).max(1), np.zeros(len(rows), np.float32)
    sought = peaks > tolerances
    for top in range(1, BYTE.levels):
        if not sought.any():
            break
        fitting, tried = np.flatnonzero(sought), peaks / np.float32(top)
        for part in (rows[:, :_FIRST_COLUMNS], rows):
            values, step = part[fitting], tried[fitting, None]
            errors = np.abs(values - np.rint(values / step) * step).max(1)
            fitting = fitting[errors <= tolerances[fitting]]
        steps[fitting], sought[fitting] = tried[fitting], False
    return None if sought.any() else steps


def _narrowest(rows: Floats, tolerances: np.ndarray, parameters: int) -> Levels | None:
    """Whole multiples of 1, of one step, or of a step a row: whichever take the fewest bits.

    `parameters` of a row's numbers fit any grid: its largest, and with an offset its smallest.
    """
    if (own := largest_steps(rows, tolerances)) is None:
        return None
    fitting = [own] if _is_telling(rows, own, parameters) else []
    if not fitting or (own != own[0]).any():
        distinct = np.unique(rows)[None]
        shared = largest_steps(distinct, tolerances[tolerances > 0].min(keepdims=True))
        if shared is not None and _is_telling(rows.reshape(1, -1), shared, parameters):
            fitting.insert(0, shared.repeat(len(rows)))
    if not (fitting and (own == 1).all()) and np.array_equal(rows, np.rint(rows)):
        fitting.insert(0, np.ones_like(own))
    found = (_multiples(rows, steps) for steps in fitting if steps.any())
    narrow = (x for x in found if x.grid.is_within(INT8 if parameters == 1 else BYTE))
    return min(narrow, key=lambda x: (x.grid != BIT, x.grid.bits), default=None)


def _multiples(rows: Floats, steps: Floats) -> Levels:
    levels = np.rint(rows / np.where(steps, steps, 1)[:, None])
    levels[steps == 0] = levels[steps.argmax()]  # any will do, and these widen no grid
    return Levels(levels, steps, np.zeros_like(steps))


def _is_telling(rows: Floats, steps: Floats, parameters: int) -> bool:
    """Whether real numbers would be unlikely to lie as near to multiples of some step."""
    tops = np.abs(rows).max(1)[steps > 0] / steps[steps > 0]
    bits = -(rows.shape[1] - parameters) * np.log2(2 * ROUNDING * tops) - np.log2(tops)
    return bool(bits.clip(0).sum() >= _LEAST_EVIDENCE)
