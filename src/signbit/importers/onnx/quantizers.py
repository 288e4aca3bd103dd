"""Converters for the quantisers of activations. Each gives codes, and then their scaling."""

from dataclasses import replace

import numpy as np

from signbit.errors import SignbitError, require
from signbit.graph import ops
from signbit.importers import builder
from signbit.importers.builder import Activation, affine, shifted
from signbit.importers.onnx import rounding
from signbit.importers.onnx.call import NodeCall
from signbit.importers.onnx.pointwise import divided


def quant(call: NodeCall) -> Activation:
    """QONNX's Quant, IntQuant and Trunc."""
    how = rounding.quantizer(call)
    x = shifted(divided(call.activation(), how.scale), how.zero_point)
    if how.function is rounding.sign:
        call.storage.reserve(np.broadcast_shapes(how.scale.shape, how.zero_point.shape))
        below, above = (-1 - how.zero_point) * how.scale, (1 - how.zero_point) * how.scale
        return builder.compare(x, 0, below, above, above)
    low, high = how.low, how.high
    if np.isinf(high):
        low, high = how.level(_bounds(x)).tolist()
        require(np.isfinite(high - low), "nothing limits its input. Quantise that first")
    codes = builder.rounded(x, int(low), int(high), how.function)
    if (how.result_zero_point % 1).any():  # it rounds, so the two shifts cannot be one
        codes, low = shifted(codes, low), 0
    return affine(shifted(codes, low - how.result_zero_point), how.result_scale)


def quantize_linear(call: NodeCall) -> Activation:
    """QuantizeLinear, to integers of 2, 4 or 8 bits."""
    scale, (zero_point, low, high) = call.floats(1), rounding.linear_zero_point(call)
    require(scale.size == zero_point.size == 1, "it must have one scale and zero point")
    return _integers(divided(call.activation(), scale.reshape(())), zero_point.item(), low, high)


def dequantize_linear(call: NodeCall) -> Activation:
    """DequantizeLinear, with one scale and zero point."""
    x = replace(call.activation(), is_integer=False)
    scale = call.floats(1)
    require(scale.size == 1, "its scale must be a single number")
    x = shifted(x, -call.scalar(2, "zero point", 0))
    return affine(x, scale.reshape(()))


def clip(call: NodeCall) -> Activation:
    """Clip, on one side or both. After a QuantizeLinear it narrows that quantiser."""
    x = call.activation()
    low, high = call.scalar(1, "min", -np.inf), call.scalar(2, "max", np.inf)
    codes, shift = x, 0
    if x.is_integer and isinstance(above := x.producer, ops.Affine) and _is_shift(above):
        codes, shift = x.operand, int(above.offsets[0])
    if not (x.is_integer and isinstance(op := codes.producer, ops.Quantize)):
        return builder.clamp(x, low, high)
    first, last = (int(np.clip(end, low, high)) for end in (shift, shift + op.top))
    return _integers(codes.operand, op.zero_point + shift, first, last)


def round_(call: NodeCall) -> Activation:
    """Round, which does nothing to whole numbers and makes codes of a clipped range."""
    x = call.activation()
    match x.producer:
        case _ if x.type.is_whole:
            return x
        case ops.Conv(grid=grid) if grid and x.operand.type.is_whole:
            return x  # sums too large to have a grid
        case ops.Clamp(float(low), float(high)) if high - low <= 255:
            first, last = round(low), round(high)
            return shifted(builder.rounded(x.operand, first, last), first)
    raise SignbitError(
        "it rounds real numbers that were not clipped to 256 levels or fewer just before"
    )


def _is_shift(op: ops.Affine) -> bool:
    return bool((op.scales == 1).all() and (op.offsets == op.offsets[0]).all())


def _integers(x: Activation, zero_point: int, low: int, high: int) -> Activation:
    codes = builder.rounded(x, low - zero_point, high - zero_point)
    return replace(shifted(codes, low), is_integer=True)


def _bounds(x: Activation) -> np.ndarray:
    """The least and the greatest value, as far as the ops since the last whole numbers tell."""
    steps: list[ops.Op] = []
    while not x.type.grid and x.producer and x.producer.arity == 1:
        steps.append(x.producer)
        x = x.operand
    unknown = np.array([-np.inf, np.inf], np.float32)
    ends = np.array([x.type.grid.low, x.type.grid.high], np.float32) if x.type.grid else unknown
    for op in reversed(steps):
        match op:
            case ops.Affine(scales, offsets):
                values = ends[:, None] * scales + offsets
                ends = np.array([values.min(), values.max()])
            case ops.Clamp():
                ends = ends.clip(*op.ends)
            case ops.AvgPool():  # its padding is 0
                ends = np.array([min(ends[0], 0), max(ends[1], 0)], np.float32)
            case _ if not op.only_moves:
                ends = unknown
    return ends
