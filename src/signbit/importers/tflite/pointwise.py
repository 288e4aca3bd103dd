"""The built-in operators that work element by element."""

from collections.abc import Callable

import numpy as np
import tflite

from signbit.graph import ops
from signbit.importers import builder
from signbit.importers.builder import Activation, functions
from signbit.importers.tflite.call import OperatorCall, activated


def of_two(function: Callable[..., Activation], schema: type, call: OperatorCall) -> Activation:
    """Arithmetic, and the activation function that is fused with it."""
    result = function(call.value(0), call.value(1))
    return activated(result, call.operator.options(schema).FusedActivationFunction())


def extreme(op: ops.Maximum | ops.Minimum, call: OperatorCall) -> Activation:
    return functions.extreme(op, *functions.activation_first(call.value(0), call.value(1)))


def leaky_relu(call: OperatorCall) -> Activation:
    return builder.prelu(call.activation(), call.operator.options(tflite.LeakyReluOptions).Alpha())


def widen(call: OperatorCall) -> np.ndarray:
    """Weights that are stored in half precision."""
    return call.constant(0, np.float16).astype(np.float32)
