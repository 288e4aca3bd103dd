"""Rules for arithmetic, batch norm and activations."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from signbit.errors import require
from signbit.freezing.call import Activation, Call, floats
from signbit.freezing.rules.layout import along, reshaped
from signbit.freezing.rules.table import FUNCTIONS, require_constant, rule, sample_axis
from signbit.graph import ops

Constant = torch.Tensor | float

BATCH_STATISTICS = (
    "it uses the batch's own statistics. Keep running statistics, and use them in evaluation"
)


@rule("clone", "contiguous", "detach", "cpu", "float", "to", "type", "type_as", "positive")
def identity(call: Call, input: Activation, *args: Any, **kwargs: Any) -> Activation:
    return input


@rule("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
def dropout(
    call: Call, input: Activation, p: float, training: bool = True, inplace: bool = False
) -> Activation:
    require(not (training and p), "it drops values in evaluation too. Pass training=self.training")
    return input


def affine(call: Call, x: Activation, scale: Constant, offset: Constant) -> Activation:
    """`x * scale + offset` for constants of any shape that broadcasts to a sample's."""
    require_constant(scale, offset)
    scales, offsets = np.broadcast_arrays(np.asarray(scale), np.asarray(offset))
    shape = (1,) * (len(x.shape) + 1 - scales.ndim) + scales.shape
    require(
        shape[0] == 1 and call.result_shape == x.shape,
        f"a constant of shape {scales.shape} does not fit one sample, of shape {x.shape}",
    )
    if math.prod(shape[2:]) == 1:
        op = ops.Affine(floats(scales, x.channels), floats(offsets, x.channels))
        return call.add_pointwise(op, x)
    # A constant that varies by position makes each element a channel.
    flat = reshaped(call, x, (math.prod(x.shape),))
    vectors = (floats(np.broadcast_to(v, (1, *x.shape)), flat.channels) for v in (scales, offsets))
    return reshaped(call, call.add_pointwise(ops.Affine(*vectors), flat), x.shape)


@rule("add", "radd")
def add(call: Call, input: Any, other: Any, *, alpha: float = 1) -> Activation:
    if not isinstance(input, Activation):
        return affine(call, other, alpha, input)
    if not isinstance(other, Activation):
        return affine(call, input, 1, other * alpha)
    require(input.shape == other.shape, f"shapes {input.shape} and {other.shape} must be equal")
    if alpha != 1:
        scale = ops.Affine(floats(alpha, other.channels), floats(0, other.channels))
        other = call.add(scale, other, role="alpha")
    return call.add(ops.Add(), input, other)


@rule("sub", "subtract")
def subtract(call: Call, input: Any, other: Any, *, alpha: float = 1) -> Activation:
    return add(call, input, other, alpha=-alpha)


@rule("rsub")
def subtract_from(call: Call, input: Any, other: Any) -> Activation:
    return add(call, other, input, alpha=-1)


@rule("mul", "multiply", "rmul")
def multiply(call: Call, input: Any, other: Any) -> Activation:
    x, factor = (input, other) if isinstance(input, Activation) else (other, input)
    return affine(call, x, factor, 0)


@rule("div", "divide", "true_divide", "truediv")
def divide(
    call: Call, input: Activation, other: Constant, *, rounding_mode: Any = None
) -> Activation:
    require_constant(other)
    require(rounding_mode is None, "rounding has no frozen form")
    return affine(call, input, 1 / torch.as_tensor(other, dtype=torch.float64), 0)


@rule("neg", "negative")
def negate(call: Call, input: Activation) -> Activation:
    return affine(call, input, -1, 0)


def batch_norm(
    call: Call,
    input: Activation,
    running_mean: torch.Tensor | None,
    running_var: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Activation:
    require(not training, BATCH_STATISTICS)
    require_constant(running_mean, running_var, weight, bias)
    scales = (1 if weight is None else weight) / (running_var.double() + eps).sqrt()
    return normalized(call, input, running_mean, scales, bias)


def normalized(call: Call, x: Activation, mean: Any, scales: torch.Tensor, bias: Any) -> Activation:
    """`(x - mean) * scales + bias`, as this call computes it."""
    offsets = (0 if bias is None else bias) - mean * scales.double()
    op = ops.Affine(floats(scales, x.channels), floats(offsets, x.channels))
    return call.add_pointwise(op, x, is_learned=True)


FUNCTIONS[torch.nn.functional.batch_norm] = batch_norm  # torch.batch_norm has another order


@rule("clamp", "clip", "clamp_min")
def clamp(call: Call, input: Activation, min: Any = None, max: Any = None) -> Activation:
    require_constant(min, max)
    require(
        all(end is None or np.size(np.asarray(end)) == 1 for end in (min, max)),
        "each limit must be one number",
    )
    low = None if min is None or min == -math.inf else float(min)
    high = None if max is None or max == math.inf else float(max)
    return (call.add_learned if call.is_learned else call.add)(ops.Clamp(low, high), input)


@rule("clamp_max")
def clamp_max(call: Call, input: Activation, max: Any) -> Activation:
    return clamp(call, input, None, max)


@rule("relu")
def relu(call: Call, input: Activation, inplace: bool = False) -> Activation:
    return clamp(call, input, 0)


@rule("relu6")
def relu6(call: Call, input: Activation, inplace: bool = False) -> Activation:
    return clamp(call, input, 0, 6)


@rule("hardtanh")
def hardtanh(
    call: Call, input: Activation, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Activation:
    return clamp(call, input, min_val, max_val)


@rule("prelu")
def prelu(call: Call, input: Activation, weight: Constant) -> Activation:
    require_constant(weight)
    return call.add_pointwise(ops.PRelu(floats(weight, input.channels)), input)


@rule("leaky_relu")
def leaky_relu(
    call: Call, input: Activation, negative_slope: float = 0.01, inplace: bool = False
) -> Activation:
    return prelu(call, input, negative_slope)


def softmax(
    log: bool, call: Call, input: Activation, dim: Any, _stacklevel: int = 3, dtype: Any = None
) -> Activation:
    if dim is None:  # torch's own guess
        dim = 0 if len(input.shape) == 2 else 1
    return along(call, sample_axis(dim, input), lambda x: call.add(ops.Softmax(log), x), input)


def compare(is_above: bool, flip: bool, call: Call, input: Activation, other: Any) -> Activation:
    """A mask of 0 and 1, from which users make their own signs."""
    require(isinstance(other, int | float), "it must compare with a plain number")
    channels = input.channels
    thresholds = floats(other, channels)
    if is_above:
        thresholds = np.nextafter(thresholds, np.inf)
    bits = call.add(ops.Threshold(thresholds, np.full(channels, flip)), input)
    return call.add(ops.Affine(floats(0.5, channels), floats(0.5, channels)), bits, role="mask")


@rule("where")
def where(call: Call, condition: Activation, input: Any, other: Any) -> Activation:
    require(
        isinstance(input, int | float) and isinstance(other, int | float),
        "it must choose between two plain numbers",
    )
    channels = condition.channels
    return call.add(ops.Affine(floats(input - other, channels), floats(other, channels)), condition)


rule("softmax")(partial(softmax, False))
rule("log_softmax")(partial(softmax, True))
rule("ge")(partial(compare, False, False))
rule("gt")(partial(compare, True, False))
rule("lt")(partial(compare, False, True))
rule("le")(partial(compare, True, True))
