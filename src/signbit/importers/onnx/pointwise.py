"""Converters for arithmetic, normalisation, activation functions and 8-bit quantisers."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from signbit.errors import SignbitError, require
from signbit.graph import ops
from signbit.importers import builder
from signbit.importers.builder import Activation, affine, shifted
from signbit.importers.onnx import constants
from signbit.importers.onnx.call import NodeCall
from signbit.importers.onnx.storage import dtype_of, type_name


def divided(x: Activation, divisor: np.ndarray) -> Activation:
    """`x / divisor`."""
    x, (divisors,) = x.per_channel(divisor)
    if (divisors == 1).all():
        return x
    op = ops.Affine(np.reciprocal(divisors), np.zeros_like(divisors))
    return x.pointwise(op, oracle=lambda values: values / divisors)


def add(call: NodeCall) -> Activation:
    """Add or Sub, of two activations or of one and a constant."""
    require(len(call.inputs) == 2, f"it takes 2 inputs, not {len(call.inputs)}")
    a, b = (
        call.floats(index) if isinstance(value, np.ndarray) else call.activation(index)
        for index, value in enumerate(call.inputs)
    )
    if call.node.op_type == "Sub":
        b = affine(b, -1) if isinstance(b, Activation) else np.asarray(-b)
    if isinstance(a, np.ndarray):
        a, b = b, a
    assert isinstance(a, Activation)
    return shifted(a, b) if isinstance(b, np.ndarray) else builder.add(a, b)


def multiply(call: NodeCall) -> Activation:
    """Mul, with a constant on either side."""
    side = int(isinstance(call.inputs[0], np.ndarray))
    return affine(call.activation(side), call.floats(1 - side))


def batch_norm(call: NodeCall) -> Activation:
    """BatchNormalization. A sign after it follows the formula of the ONNX specification."""
    require(
        not call.attribute("training_mode", 0) and not any(call.node.output[1:]),
        "it is in training mode. Export the model in evaluation mode",
    )
    x = call.activation()
    shape = (x.shape[0], *[1] * (x.rank - 2))
    parameters = [call.floats(index).reshape(shape) for index in range(1, 5)]
    x, (gamma, beta, mean, variance) = x.per_channel(*parameters)
    deviation = np.sqrt(variance + np.float32(call.attribute("epsilon", 1e-5)))
    scales = gamma.astype(np.float64) / deviation
    op = ops.Affine(scales.astype(np.float32), (beta - mean * scales).astype(np.float32))
    return x.pointwise(op, oracle=lambda v: gamma * (v - mean) / deviation + beta)


def clip(call: NodeCall) -> Activation:
    """Clip, on one side or both."""
    low, high = call.scalar(1, "min", -np.inf), call.scalar(2, "max", np.inf)
    return builder.clamp(call.activation(), low, high)


def prelu(call: NodeCall) -> Activation:
    """PRelu, or LeakyRelu with its one slope."""
    is_leaky = call.node.op_type == "LeakyRelu"
    slope = call.attribute("alpha", 0.01) if is_leaky else call.floats(1)
    return builder.prelu(call.activation(), slope)


def cast(call: NodeCall) -> Activation:
    """Cast to float32, which holds the values already."""
    to = call.attribute("to", 0)
    require(to == TensorProto.FLOAT, f"it casts to {type_name(to)}. Export the model in float32")
    return replace(call.activation(), is_integer=False)


def identity(call: NodeCall) -> Activation:
    """Identity, or Dropout outside training."""
    require(
        not call.scalar(2, "training_mode", 0),
        "it is in training mode. Export the model in evaluation mode",
    )
    return call.activation()


def round_(call: NodeCall) -> Activation:
    """Round, which does nothing to whole numbers and makes bytes of a clipped range."""
    x = call.activation()
    if x.type.is_whole:
        return x
    match x.producer:
        case ops.Clamp(float(low), float(high)) if high == low + 255 and -low in range(256):
            levels = x.amended(ops.Quantize(int(-low)), x.builder.name)
            return shifted(levels, low)
    raise SignbitError("it rounds real numbers that were not clipped to 256 levels just before")


def quant(call: NodeCall) -> Activation:
    """QONNX's Quant: a sign if it has 1 bit, else a byte."""
    scale, zero_point = call.floats(1), call.floats(2)
    bits = constants.bit_width(call, widest=8)
    x = shifted(divided(call.activation(), scale), zero_point)
    if bits == 1:
        call.storage.reserve(np.broadcast_shapes(scale.shape, zero_point.shape))
        low, high = (-1 - zero_point) * scale, (1 - zero_point) * scale
        return builder.compare(x, 0, low, high, high)
    mode = call.attribute("rounding_mode", "ROUND").upper()
    require(mode in ("ROUND", "HALF_EVEN"), f"rounding mode {mode!r} is not supported. Use ROUND")
    lowest, highest = constants.integer_range(call)
    if highest - lowest < 255:
        x = builder.clamp(x, lowest, highest)
    middle = 128 if lowest < 0 else 0
    levels = x.pointwise(ops.Quantize(middle))
    return affine(shifted(levels, -middle - zero_point), scale)


def quantize_linear(call: NodeCall) -> Activation:
    """QuantizeLinear, to uint8 or int8."""
    scale = call.floats(1)
    default = dtype_of(call.attribute("output_dtype", 0) or TensorProto.UINT8)
    zero_point = call.constant(2) if call.has(2) else np.zeros((), default)
    require(
        zero_point.dtype in (np.uint8, np.int8) and scale.size == zero_point.size == 1,
        "it must quantise to 8 bits, with one scale and zero point",
    )
    lowest = int(np.iinfo(zero_point.dtype).min)
    x = divided(call.activation(), scale.reshape(()))
    levels = x.pointwise(ops.Quantize(zero_point.item() - lowest))
    return replace(shifted(levels, lowest), is_integer=True)


def dequantize_linear(call: NodeCall) -> Activation:
    """DequantizeLinear, with one scale and zero point."""
    x = replace(call.activation(), is_integer=False)
    scale = call.floats(1)
    require(scale.size == 1, "its scale must be a single number")
    x = shifted(x, -call.scalar(2, "zero point", 0))
    return affine(x, scale.reshape(()))
