"""The built-in operators that work across elements."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np
import tflite

from signbit.errors import require
from signbit.importers import builder
from signbit.importers.builder import Activation
from signbit.importers.builder.layers import Reduction
from signbit.importers.tflite.call import OperatorCall, activated, on_images, window_over


def convolution(call: OperatorCall) -> Activation:
    weights = call.constant(1).transpose(0, 3, 1, 2)
    return _convolved(call, weights, call.operator.options(tflite.Conv2DOptions))


def depthwise(call: OperatorCall) -> Activation:
    weights = call.constant(1).transpose(3, 0, 1, 2)
    return _convolved(call, weights, call.operator.options(tflite.DepthwiseConv2DOptions))


def _convolved(call: OperatorCall, weights: np.ndarray, options: Any) -> Activation:
    x = call.activation()
    stride = options.StrideH(), options.StrideW()
    dilation = options.DilationHFactor(), options.DilationWFactor()
    window = window_over(x, options.Padding(), weights.shape[2:], stride, dilation)
    groups = max(1, x.shape[-1] // weights.shape[1])
    sums = on_images(x, partial(builder.convolve, weights=weights, window=window, groups=groups))
    return activated(_biased(call, sums), options.FusedActivationFunction())


def dense(call: OperatorCall) -> Activation:
    options = call.operator.options(tflite.FullyConnectedOptions)
    require(options.WeightsFormat() == 0, "its weights are shuffled")
    x, weights = call.activation(), call.constant(1)
    x = x.reshaped(_same_size(x, (*call.result_shape[:-1], weights.shape[-1])))
    return activated(_biased(call, builder.dense(x, weights)), options.FusedActivationFunction())


def _biased(call: OperatorCall, sums: Activation) -> Activation:
    sums.builder.name = sums.builder.role("bias")
    return builder.shifted(sums, call.constant(2)) if call.has(2) else sums


def pool(kind: Literal["max", "mean"], call: OperatorCall) -> Activation:
    x, options = call.activation(), call.operator.options(tflite.Pool2DOptions)
    size = options.FilterHeight(), options.FilterWidth()
    window = window_over(x, options.Padding(), size, (options.StrideH(), options.StrideW()))
    pooled = on_images(x, lambda x: builder.pool(x, kind, window, False, not window.is_padded))
    return activated(pooled, options.FusedActivationFunction())


def reduction(kind: Reduction, call: OperatorCall) -> Activation:
    x = call.activation()
    axes = [x.sample_axis(axis) for axis in call.integers(1)]
    return builder.reduce(x, kind, axes, keeps_axes=len(call.result_shape) == len(x.shape))


def reshape(call: OperatorCall) -> Activation:
    x = call.activation()
    return x.reshaped(_same_size(x, call.result_shape))


def _same_size(x: Activation, shape: tuple[int, ...]) -> tuple[int, ...]:
    require(
        min(shape) > 0 and math.prod(shape) == math.prod(x.shape),
        f"it cannot reshape {x.shape} to {shape!s:.80}",
    )
    return shape


def transpose(call: OperatorCall) -> Activation:
    x, order = call.activation(), call.integers(1)
    require(sorted(order) == list(range(x.rank)), f"{order!s:.80} is no order of its axes")
    return x.transposed([x.sample_axis(axis) for axis in order[1:]])


def concatenation(call: OperatorCall) -> Activation:
    options = call.operator.options(tflite.ConcatenationOptions)
    parts = [call.activation(index) for index in range(len(call.operator.inputs))]
    joined = builder.concat(parts, parts[0].sample_axis(options.Axis()))
    return activated(joined, options.FusedActivationFunction())


def pad(call: OperatorCall) -> Activation:
    value = call.constant(2).item() if call.has(2) else 0.0
    return builder.pad(call.activation(), *_borders(call), value)


def _borders(call: OperatorCall) -> tuple[list[int], list[int]]:
    """The widths before and after each axis of a sample."""
    widths = call.integers(1)
    require(len(widths) == 2 * call.activation().rank, "it needs two widths for each axis")
    require(not any(widths[:2]), "it pads the batch")
    return widths[2::2], widths[3::2]


def softmax(log: bool, call: OperatorCall) -> Activation:
    x = call.activation()
    beta = 1 if log else call.operator.options(tflite.SoftmaxOptions).Beta()
    return builder.softmax(builder.affine(x, beta), len(x.shape) - 1, log)
