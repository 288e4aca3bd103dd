"""Converters for arithmetic, normalisation, activation functions and 8-bit quantisers."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from signbit.errors import SignbitError, require
from signbit.graph import ops
from signbit.onnx.importer import constants, signs
from signbit.onnx.importer.activation import Activation
from signbit.onnx.importer.builder import Builder
from signbit.onnx.importer.call import Call
from signbit.onnx.importer.storage import dtype_of, type_name

Operand = np.ndarray | float


def scaled(builder: Builder, x: Activation, factor: Operand) -> Activation:
    """`x * factor`. Bits times +1 or -1 stay bits."""
    x, (scales,) = builder.per_channel(x, np.asarray(factor))
    match builder.producer(x):
        case ops.Threshold() as sign if sign not in builder.rivals and (np.abs(scales) == 1).all():
            return builder.amended(x, replace(sign, flips=sign.flips != (scales < 0)))
    return builder.pointwise(ops.Affine(scales, np.zeros_like(scales)), x)


def shifted(builder: Builder, x: Activation, offset: Operand) -> Activation:
    """`x + offset`. It joins a product before it, which rounds the same as one op."""
    x, (offsets,) = builder.per_channel(x, np.asarray(offset))
    if not offsets.any():
        return x
    match builder.producer(x):
        case ops.Affine() as product if (
            product not in builder.oracles and not product.offsets.any()
        ):
            return builder.amended(x, replace(product, offsets=offsets))
    return builder.pointwise(ops.Affine(np.ones_like(offsets), offsets), x)


def divided(builder: Builder, x: Activation, divisor: np.ndarray) -> Activation:
    """`x / divisor`."""
    x, (divisors,) = builder.per_channel(x, divisor)
    if (divisors == 1).all():
        return x
    op = ops.Affine(1 / divisors, np.zeros_like(divisors))
    return builder.pointwise(op, x, oracle=lambda values: values / divisors)


def add(builder: Builder, call: Call) -> Activation:
    """Add or Sub, of two activations or of one and a constant."""
    require(len(call.inputs) == 2, f"it takes 2 inputs, not {len(call.inputs)}")
    a, b = (
        call.floats(index) if isinstance(value, np.ndarray) else call.activation(index)
        for index, value in enumerate(call.inputs)
    )
    if call.node.op_type == "Sub":
        b = scaled(builder, b, -1) if isinstance(b, Activation) else np.asarray(-b)
    if isinstance(a, np.ndarray):
        a, b = b, a
    assert isinstance(a, Activation)
    if isinstance(b, np.ndarray):
        return shifted(builder, a, b)
    require(a.shape == b.shape, f"it cannot add samples of shapes {a.shape} and {b.shape}")
    layouts = {(builder.type_of(x.tensor).shape, x.base, x.axes) for x in (a, b)}
    if len(layouts) == 1:
        return replace(a, tensor=builder.add(ops.Add(), a.tensor, b.tensor))
    return builder.result(ops.Add(), builder.plain(a), builder.plain(b))


def multiply(builder: Builder, call: Call) -> Activation:
    """Mul, with a constant on either side."""
    side = int(isinstance(call.inputs[0], np.ndarray))
    return scaled(builder, call.activation(side), call.floats(1 - side))


def divide(builder: Builder, call: Call) -> Activation:
    """Div, by a constant."""
    return divided(builder, call.activation(), call.floats(1))


def negate(builder: Builder, call: Call) -> Activation:
    """Neg."""
    return scaled(builder, call.activation(), -1)


def batch_norm(builder: Builder, call: Call) -> Activation:
    """BatchNormalization. A sign after it follows the formula of the ONNX specification."""
    require(
        not call.attribute("training_mode", 0) and not any(call.node.output[1:]),
        "it is in training mode. Export the model in evaluation mode",
    )
    x = call.activation()
    shape = (x.shape[0], *[1] * (x.rank - 2))
    parameters = [call.floats(index).reshape(shape) for index in range(1, 5)]
    x, (gamma, beta, mean, variance) = builder.per_channel(x, *parameters)
    deviation = np.sqrt(variance + np.float32(call.attribute("epsilon", 1e-5)))
    scales = gamma.astype(np.float64) / deviation
    op = ops.Affine(scales.astype(np.float32), (beta - mean * scales).astype(np.float32))
    return builder.pointwise(op, x, oracle=lambda v: gamma * (v - mean) / deviation + beta)


def clip(builder: Builder, call: Call) -> Activation:
    """Clip, on one side or both."""
    low, high = call.scalar(1, "min", -np.inf), call.scalar(2, "max", np.inf)
    op = ops.Clamp(None if low == -np.inf else low, None if high == np.inf else high)
    return builder.pointwise(op, call.activation())


def relu(builder: Builder, call: Call) -> Activation:
    """Relu."""
    return builder.pointwise(ops.Clamp(0.0), call.activation())


def prelu(builder: Builder, call: Call) -> Activation:
    """PRelu, or LeakyRelu with its one slope."""
    is_leaky = call.node.op_type == "LeakyRelu"
    slope = np.array(call.attribute("alpha", 0.01)) if is_leaky else call.floats(1)
    x, (slopes,) = builder.per_channel(call.activation(), slope)
    return builder.pointwise(ops.PRelu(slopes), x)


def cast(builder: Builder, call: Call) -> Activation:
    """Cast to float32, which holds the values already."""
    to = call.attribute("to", 0)
    require(to == TensorProto.FLOAT, f"it casts to {type_name(to)}. Export the model in float32")
    return replace(call.activation(), is_integer=False)


def identity(builder: Builder, call: Call) -> Activation:
    """Identity, or Dropout outside training."""
    require(
        not call.scalar(2, "training_mode", 0),
        "it is in training mode. Export the model in evaluation mode",
    )
    return call.activation()


def round_(builder: Builder, call: Call) -> Activation:
    """Round, which does nothing to whole numbers and makes bytes of a clipped range."""
    x = call.activation()
    if builder.is_whole(x):
        return x
    match builder.producer(x):
        case ops.Clamp(float(low), float(high)) if high == low + 255 and -low in range(256):
            levels = builder.amended(x, ops.Quantize(int(-low)), name=builder.name)
            return shifted(builder, levels, low)
    raise SignbitError("it rounds real numbers that were not clipped to 256 levels just before")


def quant(builder: Builder, call: Call) -> Activation:
    """QONNX's Quant: a sign if it has 1 bit, else a byte."""
    scale, zero_point = call.floats(1), call.floats(2)
    bits = constants.bit_width(call, widest=8)
    x = shifted(builder, divided(builder, call.activation(), scale), zero_point)
    if bits == 1:
        builder.storage.reserve(np.broadcast_shapes(scale.shape, zero_point.shape))
        low, high = (-1 - zero_point) * scale, (1 - zero_point) * scale
        return signs.step(builder, x, signs.ZERO, low, high, high)
    mode = call.attribute("rounding_mode", "ROUND").upper()
    require(mode in ("ROUND", "HALF_EVEN"), f"rounding mode {mode!r} is not supported. Use ROUND")
    lowest, highest = constants.integer_range(call)
    if highest - lowest < 255:
        x = builder.pointwise(ops.Clamp(float(lowest), float(highest)), x)
    middle = 128 if lowest < 0 else 0
    levels = builder.pointwise(ops.Quantize(middle), x)
    return scaled(builder, shifted(builder, levels, -middle - zero_point), scale)


def quantize_linear(builder: Builder, call: Call) -> Activation:
    """QuantizeLinear, to uint8 or int8."""
    scale = call.floats(1)
    default = dtype_of(call.attribute("output_dtype", 0) or TensorProto.UINT8)
    zero_point = call.constant(2) if call.has(2) else np.zeros((), default)
    require(
        zero_point.dtype in (np.uint8, np.int8) and scale.size == zero_point.size == 1,
        "it must quantise to 8 bits, with one scale and zero point",
    )
    lowest = int(np.iinfo(zero_point.dtype).min)
    x = divided(builder, call.activation(), scale.reshape(()))
    levels = builder.pointwise(ops.Quantize(zero_point.item() - lowest), x)
    return replace(shifted(builder, levels, lowest), is_integer=True)


def dequantize_linear(builder: Builder, call: Call) -> Activation:
    """DequantizeLinear, with one scale and zero point."""
    x = replace(call.activation(), is_integer=False)
    scale = call.floats(1)
    require(scale.size == 1, "its scale must be a single number")
    x = shifted(builder, x, -call.scalar(2, "zero point", 0))
    return scaled(builder, x, scale.reshape(()))
