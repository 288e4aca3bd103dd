"""Converters for arithmetic, normalisation and activation functions."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from signbit.errors import require
from signbit.graph import BYTE, ops
from signbit.importers import builder
from signbit.importers.builder import Activation, affine, functions, shifted
from signbit.importers.onnx.call import NodeCall
from signbit.importers.onnx.storage import type_name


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
    """Mul, of two activations or with a constant on either side."""
    side = int(isinstance(call.inputs[0], np.ndarray))
    return _times(call.activation(side), call, 1 - side)


def divide(call: NodeCall) -> Activation:
    if call.has(1) and isinstance(call.inputs[1], Activation):
        return _times(functions.reciprocal(call.activation(1)), call, 0)
    return divided(call.activation(), call.floats(1))


def _times(x: Activation, call: NodeCall, index: int) -> Activation:
    if call.has(index) and isinstance(call.inputs[index], Activation):
        return builder.multiply(x, call.activation(index))
    return affine(x, call.floats(index))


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


def prelu(call: NodeCall) -> Activation:
    """PRelu, or LeakyRelu with its one slope."""
    is_leaky = call.node.op_type == "LeakyRelu"
    slope = call.attribute("alpha", 0.01) if is_leaky else call.floats(1)
    return builder.prelu(call.activation(), slope)


def clip(call: NodeCall) -> Activation:
    ends = call.scalar(1, "min", -np.inf), call.scalar(2, "max", np.inf)
    return builder.clamp(call.activation(), *ends)


def cast(call: NodeCall) -> Activation:
    """Cast to float32, or of bytes to uint8. Neither changes a value."""
    x, to = call.activation(), call.attribute("to", 0)
    require(
        to == TensorProto.FLOAT or (to == TensorProto.UINT8 and x.type.is_within(BYTE)),
        f"it casts to {type_name(to)}. Export the model in float32",
    )
    return replace(x, is_integer=to != TensorProto.FLOAT)


def identity(call: NodeCall) -> Activation:
    """Identity, or Dropout outside training."""
    require(
        not call.scalar(2, "training_mode", 0),
        "it is in training mode. Export the model in evaluation mode",
    )
    return call.activation()
