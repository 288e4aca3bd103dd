"""The built-in operators that work element by element."""

import numpy as np
import tflite

from signbit.errors import SignbitError
from signbit.graph import ops
from signbit.importers import builder
from signbit.importers.builder import Activation, functions
from signbit.importers.tflite.call import OperatorCall, Value, activated


def add(call: OperatorCall) -> Activation:
    return _fused(call, tflite.AddOptions, _sum(call.value(0), call.value(1)))


def subtract(call: OperatorCall) -> Activation:
    other = call.value(1)
    negated = builder.affine(other, -1) if isinstance(other, Activation) else -other
    return _fused(call, tflite.SubOptions, _sum(call.value(0), negated))


def multiply(call: OperatorCall) -> Activation:
    return _fused(call, tflite.MulOptions, _product(call.value(0), call.value(1)))


def divide(call: OperatorCall) -> Activation:
    divisor = call.value(1)
    if isinstance(divisor, Activation):
        quotient = _product(call.value(0), functions.reciprocal(divisor))
    else:
        x, (divisors,) = call.activation().per_channel(divisor)
        inverse = ops.Affine(np.reciprocal(divisors), np.zeros_like(divisors))
        quotient = x.pointwise(inverse, oracle=lambda values: values / divisors)
    return _fused(call, tflite.DivOptions, quotient)


def extreme(op: ops.Maximum | ops.Minimum, call: OperatorCall) -> Activation:
    return functions.extreme(op, *_activation_first(call.value(0), call.value(1)))


def leaky_relu(call: OperatorCall) -> Activation:
    return builder.prelu(call.activation(), call.operator.options(tflite.LeakyReluOptions).Alpha())


def widen(call: OperatorCall) -> np.ndarray:
    """Weights that are stored in half precision."""
    return call.constant(0, np.float16).astype(np.float32)


def _sum(a: Value, b: Value) -> Activation:
    x, other = _activation_first(a, b)
    return builder.add(x, other) if isinstance(other, Activation) else builder.shifted(x, other)


def _product(a: Value, b: Value) -> Activation:
    x, other = _activation_first(a, b)
    return builder.multiply(x, other) if isinstance(other, Activation) else builder.affine(x, other)


def _activation_first(a: Value, b: Value) -> tuple[Activation, Value]:
    if isinstance(a, Activation):
        return a, b
    if isinstance(b, Activation):
        return b, a
    raise SignbitError("it computes with constants alone")


def _fused(call: OperatorCall, schema: type, x: Activation) -> Activation:
    return activated(x, call.operator.options(schema).FusedActivationFunction())
