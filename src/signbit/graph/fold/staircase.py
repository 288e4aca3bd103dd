"""The cheapest ops that give the count of many thresholds, to the last step."""

import numpy as np

from signbit.graph import ops
from signbit.graph.fold.comparison import Comparison
from signbit.graph.ops import Bools, Floats
from signbit.graph.tensor import Tensor

_LINE_COST = 8  # of scaling, rounding and adding up, in comparisons


def cheapest_terms(test: Comparison, x: Tensor) -> tuple[list[list[ops.Op]], int]:
    """Chains of ops on `x`, and by how much their results add up to more than the code.

    Many thresholds are replaced by a line that is rounded. Wherever that steps at another
    value than it should, one comparison takes its step back, and another makes the right one.
    """
    count = test.as_op(x)
    if test.top <= _LINE_COST:
        return [[count]], 0
    falls = count.flips
    line, rounded = _line(_by_code(test.thresholds.reshape(-1, test.top), falls), falls)
    line.append(ops.Quantize(0, test.top, test.rounded))
    wanted, made = _by_code(count.thresholds, falls), rounded.as_op(x)
    # A line that is level in a channel has no flip there, and so the opposite infinities.
    steps = np.where((made.flips != falls)[:, None], -made.thresholds, made.thresholds)
    wrong = steps != wanted
    if not wrong.any():
        return [line], 0
    columns = max(2, int(wrong.sum(1).max()))  # one would give a bit, and not a count
    if _LINE_COST + 2 * columns >= test.top:
        return [[count]], 0
    # The other steps that fill up a channel's row are taken back and made again.
    chosen = np.argsort(~wrong, axis=1, kind="stable")[:, :columns]
    right, taken = (np.take_along_axis(rows, chosen, 1) for rows in (wanted, steps))
    return [line, [ops.Threshold(right, falls)], [ops.Threshold(taken, ~falls)]], columns


def _by_code(thresholds: Floats, falls: Bools) -> Floats:
    """Each channel's thresholds in the order of the codes that they begin."""
    rising = np.sort(thresholds)
    return np.where(falls[:, None], rising[:, ::-1], rising)


def _line(thresholds: Floats, falls: Bools) -> tuple[list[ops.Op], Comparison]:
    """The ops of the line that fits the thresholds best, and its steps when it is rounded."""
    edges, (channels, top) = np.ma.masked_invalid(thresholds.astype(np.float64)), thresholds.shape
    heights = np.ma.array(np.tile(np.arange(top) + 0.5, (channels, 1)), mask=edges.mask)
    always = (edges.mask & ((thresholds < 0) != falls[:, None])).sum(1)
    low, high = int(always.min()), int((always + edges.count(1)).max())
    runs = edges - edges.mean(1)[:, None]
    slopes = ((runs * heights).sum(1) / (runs * runs).sum(1)).filled(0)
    offsets = (heights.mean(1) - slopes * edges.mean(1)).filled(always)
    with np.errstate(over="ignore"):
        scale, shift = (np.nan_to_num(x.astype(np.float32)) for x in (slopes, offsets))
    clamp: list[ops.Op] = [ops.Clamp(low, high)] if (low, high) != (0, top) else []
    line = [ops.Affine(scale, shift, learned=True, exact=True), *clamp]

    def rounded(x: Floats) -> Floats:
        return np.rint(x * scale + shift).clip(low, high)

    return line, Comparison.of_codes(rounded, channels, top)
