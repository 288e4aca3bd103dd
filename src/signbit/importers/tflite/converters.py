"""Which function converts which operator."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tflite

from signbit.errors import require
from signbit.graph import ops
from signbit.importers import builder
from signbit.importers.builder import Activation, functions
from signbit.importers.tflite import larq, layers, moves, pointwise
from signbit.importers.tflite.call import OperatorCall, Value

Converter = Callable[[OperatorCall], Value | Sequence[Value]]


def _unary(function: Callable[..., Activation], *arguments: Any) -> Converter:
    return lambda call: function(call.activation(), *arguments)


CONVERTERS: dict[str, Converter] = {
    "LceBconv2d": larq.convolution,
    "LceBMaxPool2d": larq.max_pool,
    "LceQuantize": larq.quantize,
    "LceDequantize": larq.quantize,
    "CONV_2D": layers.convolution,
    "DEPTHWISE_CONV_2D": layers.depthwise,
    "TRANSPOSE_CONV": layers.transposed_convolution,
    "FULLY_CONNECTED": layers.dense,
    "MAX_POOL_2D": partial(layers.pool, "max"),
    "AVERAGE_POOL_2D": partial(layers.pool, "mean"),
    "MEAN": partial(layers.reduction, "mean"),
    "SUM": partial(layers.reduction, "sum"),
    "REDUCE_MAX": partial(layers.reduction, "max"),
    "REDUCE_MIN": partial(layers.reduction, "min"),
    "RESHAPE": moves.reshape,
    "SQUEEZE": moves.reshape,
    "EXPAND_DIMS": moves.reshape,
    "TRANSPOSE": moves.transpose,
    "CONCATENATION": moves.concatenation,
    "PAD": moves.pad,
    "PADV2": moves.pad,
    "MIRROR_PAD": moves.mirror_pad,
    "SPLIT": moves.split,
    "SPLIT_V": moves.split,
    "SLICE": moves.plain_slice,
    "STRIDED_SLICE": moves.strided_slice,
    "RESIZE_NEAREST_NEIGHBOR": moves.resize_nearest,
    "RESIZE_BILINEAR": moves.resize_bilinear,
    "DEPTH_TO_SPACE": moves.depth_to_space,
    "SPACE_TO_DEPTH": moves.space_to_depth,
    "L2_NORMALIZATION": layers.l2_normalization,
    "SOFTMAX": partial(layers.softmax, False),
    "LOG_SOFTMAX": partial(layers.softmax, True),
    "ADD": partial(pointwise.of_two, functions.plus, tflite.AddOptions),
    "SUB": partial(pointwise.of_two, functions.minus, tflite.SubOptions),
    "MUL": partial(pointwise.of_two, functions.times, tflite.MulOptions),
    "DIV": partial(pointwise.of_two, functions.divided, tflite.DivOptions),
    "MAXIMUM": partial(pointwise.extreme, ops.Maximum()),
    "MINIMUM": partial(pointwise.extreme, ops.Minimum()),
    "NEG": _unary(builder.affine, -1),
    "ABS": _unary(functions.absolute),
    "SQUARE": _unary(functions.power, 2),
    "SQRT": _unary(functions.power, 0.5),
    "RSQRT": _unary(functions.power, -0.5),
    "RELU": _unary(builder.clamp, 0),
    "RELU6": _unary(builder.clamp, 0, 6),
    "RELU_N1_TO_1": _unary(builder.clamp, -1, 1),
    "RELU_0_TO_1": _unary(builder.clamp, 0, 1),
    "LEAKY_RELU": pointwise.leaky_relu,
    "PRELU": lambda call: builder.prelu(call.activation(), call.constant(1)),
    "HARD_SWISH": _unary(functions.hard_swish),
    "LOGISTIC": _unary(Activation.pointwise, ops.Sigmoid()),
    "TANH": _unary(Activation.pointwise, ops.Tanh()),
    "DEQUANTIZE": pointwise.widen,
}


def convert(call: OperatorCall) -> Value | Sequence[Value]:
    """The value of an operator's output, or of each."""
    kind = call.operator.kind
    require(kind != "QUANTIZE", "it has int8 activations. Convert the model without quantising it")
    require(kind in CONVERTERS, "signbit has no such op. docs/tflite.md lists those that it has")
    return CONVERTERS[kind](call)
