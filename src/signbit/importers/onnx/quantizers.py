"""Converters for the quantisers of activations. Each gives codes, and then their scaling."""

from dataclasses import replace

import numpy as np

from signbit.errors import require
from signbit.graph import ops
from signbit.importers import builder
from signbit.importers.builder import Activation, affine, formulas, shifted
from signbit.importers.builder.functions import divided
from signbit.importers.onnx import rounding
from signbit.importers.onnx.call import NodeCall


def quant(call: NodeCall) -> Activation:
    """QONNX's Quant, IntQuant and Trunc."""
    how = rounding.quantizer(call)
    require(how.function is not rounding.sign, "it is a sign that is too large to recognise")
    x = shifted(divided(call.activation(), how.scale), how.zero_point)
    low, high = how.low, how.high
    if np.isinf(high):
        low, high = how.level(_bounds(x)).tolist()
        require(np.isfinite(high - low), "nothing limits its input. Quantise that first")
    codes = builder.rounded(x, int(low), int(high), how.function)
    if (how.result_zero_point % 1).any():  # it rounds, so the two shifts cannot be one
        codes, low = shifted(codes, low), 0
    return affine(shifted(codes, low - how.result_zero_point), how.result_scale)


def multi_threshold(call: NodeCall) -> formulas.Value:
    """FINN's quantiser, which counts the thresholds that a value reaches."""
    x, thresholds = call.activation(), call.floats(1)
    require(
        thresholds.ndim == 2 and thresholds.size, f"its thresholds have shape {thresholds.shape}"
    )
    layout = call.attribute("data_layout", "") or ("NWC" if x.rank == 3 else "NC")
    shape = [1] * x.rank
    shape[layout.index("C") if "C" in layout else 1] = -1
    low, step = np.float32(call.attribute("out_bias", 0.0)), call.attribute("out_scale", 1.0)
    if (thresholds != thresholds[:, :1]).any():
        counts = builder.counted(x, thresholds.reshape(*shape, thresholds.shape[1]))
        return affine(counts, step, float(low), name=x.builder.role("levels"))
    high = np.float32(step * thresholds.shape[1]) + low
    return formulas.compare(x, thresholds[:, 0].reshape(shape), float(low), float(high))


def quantize_linear(call: NodeCall) -> formulas.Value:
    """QuantizeLinear, to integers of 2, 4 or 8 bits."""
    scale, (zero_point, low, high) = call.floats(1), rounding.linear_zero_point(call)
    require(scale.size == zero_point.size == 1, "it must have one scale and zero point")
    bits = (high - low).bit_length()
    require(bits <= 8, f"it quantises an activation to {bits} bits, and signbit runs 1 to 8")

    def integers(x: np.ndarray) -> np.ndarray:
        return np.clip(np.rint(x) + zero_point.item(), low, high).astype(zero_point.dtype)

    return formulas.pointwise([divided(call.activation(), scale.reshape(()))], [], integers)


def dequantize_linear(call: NodeCall) -> Activation:
    """DequantizeLinear, with one scale and zero point."""
    x = replace(call.activation(), is_integer=False)
    scale = call.floats(1)
    require(scale.size == 1, "its scale must be a single number")
    x = shifted(x, -call.scalar(2, "zero point", 0))
    return affine(x, scale.reshape(()))


def round_(call: NodeCall) -> Activation:
    """Round, of whole numbers. With a Clip on either side, the builder makes codes of others."""
    x = call.activation()
    is_sums = isinstance(conv := x.producer, ops.Conv) and conv.grid and x.operand.type.is_whole
    require(
        x.type.is_whole or is_sums,  # sums may be too large to have a grid
        "it rounds real numbers that are not clipped to 256 levels or fewer",
    )
    return x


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
