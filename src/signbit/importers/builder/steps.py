"""Finding where a function of one value steps, if it is level everywhere else.

The function is probed, and each interval over which it changes is halved until its ends are
neighbours in float32. Arrays have a row for each probe or step, and a column for each channel.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from signbit.graph import BYTE
from signbit.graph.fold.comparison import float_of_rank, rank_of
from signbit.graph.ops import Bools, Floats
from signbit.importers.builder.levels import largest_steps

# Gives the values at some probes, and how far rounding may have moved each.
Probe = Callable[[Floats], tuple[Floats, Floats]]

FEW_PLACES = 2.0**-21  # of float32, as a share of a value
_MAGNITUDES = np.append(1.7 ** np.arange(-24, 28), [0, 1e-30, 1e-12, 1e12, 1e30, 3e38])
PROBES = np.append(-_MAGNITUDES, _MAGNITUDES).astype(np.float32)
_TINY = 2.0**-100  # anything smaller is 0 within rounding
_MOST_TURNS = 8
_SPARSEST = 4  # levels of a grid that all channels share, for each step of one


@dataclass(frozen=True)
class Staircase:
    """`lows + heights * code`, where the code counts `(x >= thresholds) != falls`."""

    thresholds: Floats
    falls: Bools
    lows: Floats
    heights: Floats
    is_exact: bool  # that formula gives the function's own values

    @property
    def top(self) -> int:
        """The highest code."""
        return len(self.thresholds)

    @property
    def is_whole(self) -> bool:
        """Whether its levels are whole numbers, and the same in every channel."""
        return all((x == np.rint(x[0])).all() for x in (self.lows, self.heights))

    @property
    def is_sign_with_tie(self) -> bool:
        """Whether it has three levels, and only rounding parts the two steps."""
        if self.top != 2:
            return False
        first, second = self.thresholds
        is_near = np.isclose(first, second, FEW_PLACES, _TINY)
        return bool(is_near.all() and (first != second).any())

    @property
    def is_sign(self) -> bool:
        """Whether it has two levels, but for a tie."""
        return self.top == 1 or self.is_sign_with_tie

    def codes(self, x: Floats) -> np.ndarray:
        return np.asarray(sum((x >= row) != self.falls for row in self.thresholds))


@dataclass(frozen=True)
class Steps:
    """The function has `values[0]` at first, and `values[k + 1]` from `edges[k]` on."""

    edges: Floats  # rising, and infinite where a channel has no more
    values: Floats
    tolerances: Floats  # of each channel's values

    def staircase(self) -> Staircase | None:
        """The same as evenly spaced levels, if they are so and only rise or fall in a channel."""
        if (spacing := self._spacing()) is None:
            return None
        lows, heights = spacing
        codes = np.rint((self.values - lows) / np.where(heights, heights, 1))
        falls = codes[-1] < codes[0]
        if (np.where(falls, -1, 1) * np.diff(codes, axis=0) < 0).any():
            return None
        ends = np.full((1, len(lows)), np.inf, np.float32)
        starts, columns = np.concatenate([-ends, self.edges, ends]), np.arange(len(lows))
        passed = [((codes <= code) != falls).sum(0) for code in range(max(1, int(codes.max())))]
        is_exact = np.array_equal(codes * heights + lows, self.values)
        return Staircase(starts[np.array(passed), columns], falls, lows, heights, is_exact)

    def _spacing(self) -> tuple[Floats, Floats] | None:
        """Each channel's lowest level and step: the same for all, where that can be."""
        lows, distinct = self.values.min(0), np.unique(self.values)
        if len(distinct) == 1:  # as a bit that never changes
            return lows - 2 * (lows > 0).astype(np.float32), np.full_like(lows, 2)
        shared = largest_steps((distinct - distinct[0])[None], self.tolerances.max(keepdims=True))
        if shared is not None and np.ptp(distinct) <= _SPARSEST * (len(self.edges) + 1) * shared:
            return np.full_like(lows, distinct[0]), np.full_like(lows, shared[0])
        own = largest_steps((self.values - lows).T, self.tolerances)
        return None if own is None else (lows, own)


def find_steps(probe: Probe, x: Floats) -> Steps | None:
    """The steps between the probes `x`, which rise, unless there are more than 255."""
    points = np.stack([x, *probe(x)])
    changes = _narrowed(probe, points)
    return changes and _between(points, *changes)


def with_turns(terms: Callable[[Floats], Floats], x: Floats) -> Floats:
    """The probes, and more on either side of wherever one of a function's `terms` changes sign.

    The function may turn there, and so hide steps between two probes that have equal values.
    """

    def signs(y: Floats) -> Floats:
        return np.nan_to_num(np.sign(terms(y)))

    # A term such as `round(x) - x` changes sign without end. The others each get a weight.
    is_calm = np.count_nonzero(np.diff(signs(x), axis=1), axis=1).max(1) <= _MOST_TURNS
    weights = (is_calm * np.sqrt(np.arange(2, len(is_calm) + 2))).astype(np.float32)

    def pattern(y: Floats) -> tuple[Floats, Floats]:
        return (weights[:, None, None] * signs(y)).sum(0), np.zeros_like(y)

    turns = _narrowed(pattern, np.stack([x, *pattern(x)])) or ()
    return np.sort(np.concatenate([x, *(side[0] for side in turns)]), axis=0)


def _narrowed(probe: Probe, points: Floats) -> tuple[Floats, Floats] | None:
    """The points just before and after each change. A point is x, a value and its rounding."""
    lows, highs = points[:, :-1], points[:, 1:]
    while True:
        changes = np.abs(highs[1] - lows[1]) > highs[2] + lows[2]
        count = changes.sum(0).max()
        if count > BYTE.high or not (np.isfinite(lows).all() and np.isfinite(highs).all()):
            return None
        # Each channel's changes come first, and empty intervals fill up its column.
        kept = np.argsort(~changes, axis=0, kind="stable")[None, :count]
        lows, highs = (
            np.take_along_axis(a, kept, 1) for a in (lows, np.where(changes, highs, lows))
        )
        first, last = rank_of(lows[0]), rank_of(highs[0])
        if (last - first <= 1).all():
            return lows, highs
        halves = float_of_rank((first + last) // 2)
        middles = np.stack([halves, *probe(halves)])
        lows, highs = _interleaved(lows, middles), _interleaved(middles, highs)


def _between(points: Floats, lows: Floats, highs: Floats) -> Steps | None:
    """The steps from `lows` to `highs`, if the function is level at the `points` between them."""
    columns, is_step = np.arange(points.shape[2]), lows[0] != highs[0]
    # Values are taken where rounding is least: beside a step, or else anywhere.
    clearest = points[:, points[2].argmin(0), columns]
    rows = [np.where(is_step[0], lows[:, 0], clearest) if len(is_step) else clearest]
    for index, steps_here in enumerate(is_step):
        rows.append(np.where(steps_here, highs[:, index], rows[-1]))
    _, values, errors = np.stack(rows, axis=1)
    values = np.where(np.abs(values - np.rint(values)) <= errors, np.rint(values), values)
    edges = np.where(is_step, highs[0], np.float32(np.inf))
    passed = sum((points[0] >= row for row in edges), np.zeros(points[0].shape, np.intp))
    if (np.abs(points[1] - values[passed, columns]) > points[2] + errors.max(0)).any():
        return None
    return Steps(edges, values, 2 * errors.max(0) + FEW_PLACES * np.abs(values).max(0))


def _interleaved(first: Floats, second: Floats) -> Floats:
    return np.stack([first, second], axis=2).reshape(len(first), -1, first.shape[2])
