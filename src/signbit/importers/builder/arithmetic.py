"""Element by element: arithmetic with constants, activation functions, codes and signs."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from signbit.errors import require
from signbit.graph import BIT, Grid, ops
from signbit.graph.fold import Oracle
from signbit.graph.fold.comparison import Comparison
from signbit.importers.builder.activation import Activation, PendingSign
from signbit.importers.builder.pairs import add

Constant = np.ndarray | float
# The source's own arithmetic for a call, given how its operand came to be arranged.
Arithmetic = Callable[[Activation], Oracle]


def affine(
    x: Activation,
    scale: Constant,
    offset: Constant = 0,
    source: Arithmetic | None = None,
    name: str = "",
    learned: bool | None = None,
) -> Activation:
    """`x * scale + offset`. A sign times a fixed +1 or -1 stays one op."""
    learned = x.builder.learned if learned is None else learned
    x, (scales, offsets) = x.per_channel(scale, offset)
    only_negates = (np.abs(scales) == 1).all() and not (offsets.any() or learned)
    sign = None if x.producer in x.builder.other_ties else x.producer
    if only_negates and isinstance(sign, ops.Threshold) and sign.grid == BIT:
        return x.amended(replace(sign, flips=sign.flips != (scales < 0)))
    op = ops.Affine(scales, offsets, learned=learned)
    return x.pointwise(op, name, source and source(x))


def shifted(x: Activation, offset: Constant) -> Activation:
    """`x + offset`, for a fixed offset. It joins a product before it, which rounds the same."""
    x, (offsets,) = x.per_channel(offset)
    if not offsets.any():
        return x
    product = x.producer
    if isinstance(product, ops.Affine) and not (
        product.learned or product in x.builder.oracles or product.offsets.any()
    ):
        return x.amended(replace(product, offsets=offsets))
    return x.pointwise(ops.Affine(np.ones_like(offsets), offsets))


def clamp(x: Activation, low: float = -math.inf, high: float = math.inf) -> Activation:
    ends = None if low == -math.inf else float(low), None if high == math.inf else float(high)
    return x.pointwise(ops.Clamp(*ends, learned=x.builder.learned))


def prelu(x: Activation, slope: Constant) -> Activation:
    x, (slopes,) = x.per_channel(slope)
    return x.pointwise(ops.PRelu(slopes, learned=x.builder.learned))


def quantized(x: Activation, grid: Grid, zero_point: int = 0) -> Activation:
    """The level of `grid` whose code is `x` rounded, plus `zero_point`."""
    codes = x.pointwise(ops.Quantize(zero_point, grid.levels - 1))
    return affine(codes, grid.step, grid.low, name=x.builder.role("levels"), learned=False)


def rounded(x: Activation, low: int, high: int, function: Oracle = np.rint) -> Activation:
    """The code, counted from `low`, of `x` rounded by a rising function and clamped."""
    top = high - low
    require(
        top <= 255,
        f"it quantises an activation to {top.bit_length()} bits, and signbit runs 1 to 8",
    )
    if function is np.rint and x.type.is_within(Grid(low, high)):
        return shifted(x, -low)
    if top == 0:
        return affine(x, 0)
    if function is np.rint and -low in range(256):
        return x.pointwise(ops.Quantize(-low, top))
    return counted(x, Comparison.of_codes(lambda y: function(y) - low, 1, top).thresholds[0])


def counted(x: Activation, thresholds: np.ndarray) -> Activation:
    """How many thresholds `x` reaches. They lie along the last axis, and the others broadcast."""
    count = thresholds.shape[-1]
    require(count <= 255, f"it has {count} thresholds a channel, and 8 bits count 255 at most")
    x.builder.reserve((x.type.channels, count))
    x, columns = x.per_channel(*np.moveaxis(thresholds, -1, 0))
    rows = np.sort(np.stack(columns, axis=1))
    op = ops.Threshold(rows, np.zeros(len(rows), np.bool_))
    # One threshold gives -1 or +1.
    return x.pointwise(op) if count > 1 else x.pointwise(op).pointwise(ops.Clamp(0.0))


def compare(x: Activation, pivot: Constant, *levels: Constant) -> Activation:
    """One of three `levels`, for `x` below, at and above `pivot`. It may be left pending."""
    for constant in (pivot, *levels):
        x.require_fit(np.shape(constant))
    arrays = np.broadcast_arrays(*levels, np.empty((1,) * x.rank))[:3]
    x.builder.reserve(arrays[0].shape)
    return with_sign(x, PendingSign(x.builder.name, np.asarray(pivot), np.concatenate(arrays)))


def gated(x: Activation, mask: Activation) -> Activation:
    """A pending sign where another, whose levels are 0 and 1, gives 1. Elsewhere it is 0."""
    assert x.sign and mask.sign
    bits = replace(mask.sign, levels=2 * mask.sign.levels.astype(np.float32) - 1)
    is_open = clamp(realized(replace(mask, sign=bits)), 0)
    below, at, above = np.split(x.sign.levels.astype(np.float32), 3)
    total = affine(is_open, below)
    # The sign steps up twice: on reaching its pivot, and on passing it.
    for height, outcomes in ((at - below, [-1, 1, 1]), (above - at, [-1, -1, 1])):
        step = compare(replace(x, sign=None), x.sign.pivot, *np.array(outcomes, np.float32))
        both = clamp(add(step, shifted(is_open, -1)), 0)
        total = add(total, affine(both, height))
    return total


def with_sign(x: Activation, sign: PendingSign) -> Activation:
    """Bits are made as soon as they are known, so that later ops keep their own rounding."""
    levels, x = sign.levels, replace(x, sign=sign)
    is_bits = levels.dtype == np.float32 and (np.abs(levels) == 1).all()
    return realized(x) if is_bits and (levels[0] != levels[2]).all() else x


def realized(x: Activation) -> Activation:
    """`x` with any pending sign in the graph: a threshold, and a scale unless it gives bits."""
    if x.sign is None:
        return x
    name, levels = x.sign.name, np.split(x.sign.levels.astype(np.float32), 3)
    x, (pivots, below, at, above) = replace(x, sign=None).per_channel(x.sign.pivot, *levels)
    low, high = np.minimum(below, above), np.maximum(below, above)
    require(((low <= at) & (at <= high)).all(), f"its input from {name!r} is not a sign")
    past, flips = np.nextafter(pivots, np.float32(np.inf)), above < below
    op = ops.Threshold(np.where((at == below) & (at != above), past, pivots), flips)
    if ((at != below) & (at != above)).any():
        x.builder.other_ties[op] = ops.Threshold(np.where(at == above, pivots, past), flips)
    bits = x.pointwise(op, name)
    if (low == -1).all() and (high == 1).all():
        return bits
    scale = ops.Affine((high - low) / 2, (high + low) / 2)
    return bits.pointwise(scale, f"{name}.scale", lambda bit: np.where(bit > 0, high, low))
