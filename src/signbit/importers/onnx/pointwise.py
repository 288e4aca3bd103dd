"""Converters for arithmetic, normalisation and activation functions."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from signbit.errors import require
from signbit.graph import BYTE, ops
from signbit.importers import builder
from signbit.importers.builder import Activation
from signbit.importers.onnx.call import NodeCall
from signbit.importers.onnx.storage import type_name


def of_two(function: Callable[..., Activation], call: NodeCall) -> Activation:
    """Arithmetic on two activations, or on one and a constant."""
    require(len(call.inputs) == 2, f"it takes 2 inputs, not {len(call.inputs)}")
    read = [call.floats if isinstance(x, np.ndarray) else call.activation for x in call.inputs]
    return function(read[0](0), read[1](1))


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
