"""Converters for smooth activations, powers, norms, and the larger or smaller of some values."""

from collections.abc import Callable

import numpy as np

from signbit.errors import require
from signbit.graph import ops
from signbit.importers.builder import Activation, affine, functions
from signbit.importers.onnx.call import NodeCall


def extreme(call: NodeCall) -> Activation:
    """Max or Min, of any number of activations and constants."""
    first = next(index for index, x in enumerate(call.inputs) if isinstance(x, Activation))
    result = call.activation(first)
    for index, value in enumerate(call.inputs):
        if index != first:
            other = call.activation(index) if isinstance(value, Activation) else call.floats(index)
            op = ops.Maximum() if call.node.op_type == "Max" else ops.Minimum()
            result = functions.extreme(op, result, other)
    return result


def power(call: NodeCall) -> Activation:
    require(call.has(1), "it has no exponent")
    return functions.power(call.activation(), call.scalar(1, "exponent", 1))


def lp_normalization(call: NodeCall) -> Activation:
    x = call.activation()
    axis = x.sample_axis(call.attribute("axis", -1))
    # Zeros stay zeros.
    return functions.normalized(x, call.attribute("p", 2), [axis], float(np.finfo(np.float32).tiny))


def rms_normalization(call: NodeCall) -> Activation:
    x = call.activation()
    axes = range(x.sample_axis(call.attribute("axis", -1)), len(x.shape))
    return affine(
        functions.rms_normalized(x, axes, call.attribute("epsilon", 1e-5)), call.floats(1)
    )


CONVERTERS: dict[str, Callable[[NodeCall], Activation]] = {
    "Abs": lambda call: functions.absolute(call.activation()),
    "HardSigmoid": lambda call: functions.hard_sigmoid(
        call.activation(), call.attribute("alpha", 0.2), call.attribute("beta", 0.5)
    ),
    "HardSwish": lambda call: functions.hard_swish(call.activation()),
    "LpNormalization": lp_normalization,
    "Max": extreme,
    "Min": extreme,
    "Pow": power,
    "RMSNormalization": rms_normalization,
    "Reciprocal": lambda call: functions.reciprocal(call.activation()),
    "Sigmoid": lambda call: call.activation().pointwise(ops.Sigmoid()),
    "Sqrt": lambda call: functions.power(call.activation(), 0.5),
    "Tanh": lambda call: call.activation().pointwise(ops.Tanh()),
}
