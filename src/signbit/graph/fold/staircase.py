"""The cheapest ops that give the codes of a monotone function, to the last step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from signbit.graph import ops
from signbit.graph.fold.comparison import Comparison, Oracle
from signbit.graph.grid import Grid
from signbit.graph.ops import Bools, Floats

_LINE_COST = 8  # of scaling, rounding and adding up, in comparisons


@dataclass(frozen=True)
class Staircase:
    """Code j and those above it are where `(x >= edges[channel, j - 1]) != falls[channel]`."""

    edges: Floats
    falls: Bools
    grid: Grid | None  # of x

    @staticmethod
    def of(
        function: Oracle, channels: int, top: int, grid: Grid | None, falls: Bools | None = None
    ) -> "Staircase":
        """The staircase of a function whose values are codes from 0 to `top`."""
        codes = np.tile(np.arange(1, top + 1, dtype=np.float32), (channels, 1))
        test = Comparison(codes, np.zeros(codes.shape, np.bool_), False).before(function, False)
        falls = np.asarray(test.flips.any(1)) if falls is None else falls
        # A code that all values reach, or none, has an infinite edge and no flip of its own.
        edges = np.where(test.flips != falls[:, None], -test.thresholds, test.thresholds)
        return Staircase(edges, falls, grid)

    @property
    def top(self) -> int:
        return self.edges.shape[1]

    @cached_property
    def thresholds(self) -> Floats:
        return self.grid.rounded_up(self.edges) if self.grid else self.edges

    def cheapest_terms(self) -> tuple[list[list[ops.Op]], int]:
        """Chains of ops on x, and by how much their results add up to more than the code.

        Many thresholds are replaced by a line that is rounded. Wherever that steps at another
        value than it should, one comparison takes its step back, and another makes the right one.
        """
        count = ops.Threshold(self.thresholds, self.falls)
        counted: list[ops.Op] = [count] if self.top > 1 else [count, ops.Clamp(0)]
        if self.top <= _LINE_COST:
            return [counted], 0
        line, rounded = self._line()
        wrong = rounded.thresholds != self.thresholds
        if not wrong.any():
            return [line], 0
        columns = max(2, int(wrong.sum(1).max()))  # one would give a bit, and not a count
        if _LINE_COST + 2 * columns >= self.top:
            return [counted], 0
        # The other steps that fill up a channel's row are taken back and made again.
        chosen = np.argsort(~wrong, axis=1, kind="stable")[:, :columns]
        right, taken = (np.take_along_axis(x.thresholds, chosen, 1) for x in (self, rounded))
        return [
            line,
            [ops.Threshold(right, self.falls)],
            [ops.Threshold(taken, ~self.falls)],
        ], columns

    def _line(self) -> tuple[list[ops.Op], "Staircase"]:
        """Ops that round the line which fits the edges best, and the staircase that they make."""
        edges = np.ma.masked_invalid(self.edges.astype(np.float64))
        heights = np.ma.array(np.tile(np.arange(self.top) + 0.5, (len(edges), 1)), mask=edges.mask)
        always = (edges.mask & ((self.edges < 0) != self.falls[:, None])).sum(1)
        low, high = int(always.min()), int((always + edges.count(1)).max())
        runs = edges - edges.mean(1)[:, None]
        slopes = ((runs * heights).sum(1) / (runs * runs).sum(1)).filled(0)
        offsets = (heights.mean(1) - slopes * edges.mean(1)).filled(always)
        with np.errstate(over="ignore"):
            scale, shift = (np.nan_to_num(x.astype(np.float32)) for x in (slopes, offsets))
        clamp: list[ops.Op] = [ops.Clamp(low, high)] if (low, high) != (0, self.top) else []
        line = [
            ops.Affine(scale, shift, learned=True, exact=True),
            *clamp,
            ops.Quantize(0, self.top),
        ]

        def rounded(x: Floats) -> Floats:
            return np.rint(x * scale + shift).clip(low, high)

        return line, Staircase.of(rounded, len(edges), self.top, self.grid, self.falls)
