"""Rules for arithmetic, batch norm and activations."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from signbit.errors import require
from signbit.importers import builder
from signbit.importers.builder import Activation, functions
from signbit.importers.torch.rules.table import FUNCTIONS, TorchCall, along_channels, constant, rule

BATCH_STATISTICS = (
    "it uses the batch's own statistics. Keep running statistics, and use them in evaluation"
)


@rule("clone", "contiguous", "detach", "data", "cpu", "float", "to", "type", "type_as", "positive")
def identity(call: TorchCall, input: Activation, *args: Any, **kwargs: Any) -> Activation:
    return input


@rule("copy")
def copy(call: TorchCall, input: Any, other: Any, non_blocking: bool = False) -> Activation:
    require(isinstance(other, Activation), "it overwrites an activation with a constant")
    return other


@rule("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
def dropout(
    call: TorchCall, input: Activation, p: float, training: bool = True, inplace: bool = False
) -> Activation:
    require(not (training and p), "it drops values in evaluation too. Pass training=self.training")
    return input


@rule("add", "radd")
def add(call: TorchCall, input: Any, other: Any, *, alpha: float = 1) -> Activation:
    source = None if abs(alpha) == 1 else call.arithmetic  # torch may fuse the product and the sum
    if not isinstance(input, Activation):
        return builder.affine(other, alpha, constant(input), source)
    if not isinstance(other, Activation):
        return builder.affine(input, 1, constant(other * alpha), source)
    if alpha != 1:
        other = builder.affine(other, alpha, name=other.builder.role("alpha"))
    return builder.add(input, other)


@rule("sub", "subtract")
def subtract(call: TorchCall, input: Any, other: Any, *, alpha: float = 1) -> Activation:
    return add(call, input, other, alpha=-alpha)


@rule("mul", "multiply", "rmul")
def multiply(call: TorchCall, input: Any, other: Any) -> Activation:
    return functions.times(
        *(x if isinstance(x, Activation) else constant(x) for x in (input, other))
    )


@rule("div", "divide", "true_divide", "truediv")
def divide(call: TorchCall, input: Any, other: Any, *, rounding_mode: Any = None) -> Activation:
    require(rounding_mode is None, "rounding has no frozen form")
    if isinstance(other, Activation):
        return multiply(call, input, functions.reciprocal(other))
    with np.errstate(divide="ignore"):
        return builder.affine(input, 1 / constant(other).astype(np.float64), 0, call.arithmetic)


def batch_norm(
    call: TorchCall,
    input: Activation,
    running_mean: Any,
    running_var: Any,
    weight: Any,
    bias: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Activation:
    require(not training, BATCH_STATISTICS)
    deviations = np.sqrt(constant(running_var).astype(np.float64) + eps)
    scales = (1 if weight is None else constant(weight)) / deviations
    return normalized(call, input, running_mean, scales, bias)


def normalized(call: TorchCall, x: Activation, mean: Any, scales: Any, bias: Any) -> Activation:
    """`(x - mean) * scales + bias`, as this call computes it."""
    mean, scales, bias = (along_channels(0 if v is None else v, x) for v in (mean, scales, bias))
    x.builder.learned = True
    return builder.affine(x, scales, bias - mean * scales.astype(np.float64), call.arithmetic)


FUNCTIONS[torch.nn.functional.batch_norm] = batch_norm  # torch.batch_norm has another order


@rule("clamp", "clip", "clamp_min")
def clamp(call: TorchCall, input: Activation, min: Any = None, max: Any = None) -> Activation:
    ends = constant(-math.inf if min is None else min), constant(math.inf if max is None else max)
    require(all(end.size == 1 for end in ends), "each limit must be one number")
    return builder.clamp(input, *(end.item() for end in ends))


@rule("hardtanh")
def hardtanh(
    call: TorchCall,
    input: Activation,
    min_val: float = -1,
    max_val: float = 1,
    inplace: bool = False,
) -> Activation:
    return builder.clamp(input, min_val, max_val)


@rule("leaky_relu")
def leaky_relu(
    call: TorchCall, input: Activation, negative_slope: float = 0.01, inplace: bool = False
) -> Activation:
    return builder.prelu(input, negative_slope)


def softmax(
    log: bool, call: TorchCall, input: Activation, dim: Any, _stacklevel: int = 3, dtype: Any = None
) -> Activation:
    if dim is None:  # torch's own guess
        dim = 0 if len(input.shape) == 2 else 1
    return builder.softmax(input, input.sample_axis(dim), log)


rule("rsub")(lambda call, input, other: add(call, other, input, alpha=-1))
rule("rdiv", "rtruediv")(lambda call, input, other: divide(call, other, input))
rule("neg", "negative")(lambda call, input: multiply(call, input, -1))
rule("clamp_max")(lambda call, input, max: clamp(call, input, None, max))
rule("relu")(lambda call, input, inplace=False: builder.clamp(input, 0))
rule("relu6")(lambda call, input, inplace=False: builder.clamp(input, 0, 6))
rule("prelu")(lambda call, input, weight: builder.prelu(input, along_channels(weight, input)))
rule("softmax")(partial(softmax, False))
rule("log_softmax")(partial(softmax, True))
