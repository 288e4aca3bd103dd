"""Element by element: arithmetic with constants, activation functions, and codes."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from signbit.errors import require
from signbit.graph import Grid, ops
from signbit.graph.fold import Oracle
from signbit.graph.fold.comparison import Comparison
from signbit.importers.builder.activation import Activation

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
    """`x * scale + offset`."""
    learned = x.builder.learned if learned is None else learned
    x, (scales, offsets) = x.per_channel(scale, offset)
    op = ops.Affine(scales, offsets, learned=learned)
    return x.pointwise(op, name, source and source(x))


def over(x: Activation, divisor: float, name: str = "") -> Activation:
    """`x / divisor`. The op multiplies by the reciprocal, which can round otherwise."""
    division = None if divisor == 1 else lambda _: lambda values: values / divisor
    return affine(x, 1 / divisor, 0, division, name)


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
    x, op = thresholds_on(x, np.moveaxis(np.sort(thresholds), -1, 0))
    # One threshold gives -1 or +1.
    return x.pointwise(op) if count > 1 else x.pointwise(op).pointwise(ops.Clamp(0.0))


def thresholds_on(
    x: Activation, thresholds: np.ndarray, flips: np.ndarray | bool = False
) -> tuple[Activation, ops.Threshold]:
    """`x` arranged for the thresholds, which lie along their first axis, and the op for it."""
    x.builder.reserve((x.type.channels, len(thresholds)))
    x, (falls, *columns) = x.per_channel(flips, *thresholds)
    return x, ops.Threshold(np.stack(columns, axis=1), falls.astype(np.bool_))


def compact(constant: np.ndarray) -> np.ndarray:
    """A constant with length 1 on each axis along which it does not change."""
    for axis in range(constant.ndim if constant.size else 0):
        if (constant == (first := constant.take([0], axis))).all():
            constant = first
    return constant
