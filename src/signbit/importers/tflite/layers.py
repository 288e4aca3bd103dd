"""The built-in operators that sum or compare many elements."""

from functools import partial
from typing import Any, Literal

import numpy as np
import tflite

from signbit.errors import require
from signbit.importers import builder
from signbit.importers.builder import Activation, functions
from signbit.importers.builder.layers import Reduction
from signbit.importers.builder.transposed import convolve_transposed
from signbit.importers.tflite.call import OperatorCall, activated, on_images, window_over
from signbit.importers.tflite.moves import reshaped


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
    window = window_over(x.shape, options.Padding(), weights.shape[2:], stride, dilation)
    groups = max(1, x.shape[-1] // weights.shape[1])
    sums = on_images(x, partial(builder.convolve, weights=weights, window=window, groups=groups))
    return activated(_biased(call, sums), options.FusedActivationFunction())


def transposed_convolution(call: OperatorCall) -> Activation:
    options, size = call.operator.options(tflite.TransposeConvOptions), call.result_shape[:2]
    weights, stride = call.constant(1).transpose(3, 0, 1, 2), (options.StrideH(), options.StrideW())
    window = window_over(size, options.Padding(), weights.shape[2:], stride)
    sums = on_images(call.activation(2), lambda x: convolve_transposed(x, weights, window, size))
    return activated(_biased(call, sums, 3), options.FusedActivationFunction())


def dense(call: OperatorCall) -> Activation:
    options = call.operator.options(tflite.FullyConnectedOptions)
    require(options.WeightsFormat() == 0, "its weights are shuffled")
    x, weights = call.activation(), call.constant(1)
    x = reshaped(x, (*call.result_shape[:-1], weights.shape[-1]))
    return activated(_biased(call, builder.dense(x, weights)), options.FusedActivationFunction())


def _biased(call: OperatorCall, sums: Activation, index: int = 2) -> Activation:
    sums.builder.name = sums.builder.role("bias")
    return builder.shifted(sums, call.constant(index)) if call.has(index) else sums


def pool(kind: Literal["max", "mean"], call: OperatorCall) -> Activation:
    x, options = call.activation(), call.operator.options(tflite.Pool2DOptions)
    size = options.FilterHeight(), options.FilterWidth()
    window = window_over(x.shape, options.Padding(), size, (options.StrideH(), options.StrideW()))
    pooled = on_images(x, lambda x: builder.pool(x, kind, window, False, not window.is_padded))
    return activated(pooled, options.FusedActivationFunction())


def reduction(kind: Reduction, call: OperatorCall) -> Activation:
    x = call.activation()
    axes = [x.sample_axis(axis) for axis in call.integers(1)]
    return builder.reduce(x, kind, axes, keeps_axes=len(call.result_shape) == len(x.shape))


def l2_normalization(call: OperatorCall) -> Activation:
    x = call.activation()
    return functions.normalized(x, 2, [len(x.shape) - 1], least=1e-6)


def softmax(log: bool, call: OperatorCall) -> Activation:
    x = call.activation()
    beta = 1 if log else call.operator.options(tflite.SoftmaxOptions).Beta()
    return builder.softmax(builder.affine(x, beta), len(x.shape) - 1, log)
