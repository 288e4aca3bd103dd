"""Converters for the ops that move elements or work along an axis."""

import math
from dataclasses import replace

import numpy as np

from signbit.errors import require
from signbit.graph import limits, ops
from signbit.onnx.importer import constants, signs
from signbit.onnx.importer.activation import Activation, Ranking
from signbit.onnx.importer.builder import Builder
from signbit.onnx.importer.call import Call, position, sample_axis


def shape(builder: Builder, call: Call) -> np.ndarray:
    """Shape, which is a constant."""
    return constants.shape_of(call, (builder.batch, *call.activation().shape))


def reshape(builder: Builder, call: Call) -> Activation:
    """Reshape, Flatten, Squeeze or Unsqueeze."""
    x = _movable(builder, call.activation())
    result = constants.RESHAPES[call.node.op_type](call, (builder.batch, *x.shape))
    require(
        result[:1] == (builder.batch,) and 2 <= len(result) <= limits.MAX_RANK + 1,
        f"it must keep the batch as the first axis, followed by 1 to {limits.MAX_RANK} others",
    )
    x = replace(x.reshaped(result[1:]), name=builder.name)
    if x.step:
        levels = x.step.levels.reshape(3, *[1] * len(x.shape))
        x = replace(x, step=replace(x.step, pivot=x.step.pivot.reshape(()), levels=levels))
    return x


def transpose(builder: Builder, call: Call) -> Activation:
    """Transpose, which only changes the view."""
    x = _movable(builder, call.activation())
    order = call.integers("perm")
    require(
        order[:1] == (0,) and sorted(order) == list(range(x.rank)),
        "it must keep the batch as the first axis, and name each of the others once",
    )
    return replace(builder.transposed(x, [axis - 1 for axis in order[1:]]), name=builder.name)


def concat(builder: Builder, call: Call) -> Activation:
    """Concat, along any axis of a sample."""
    parts = [call.activation(index) for index in range(len(call.inputs))]
    require(len({x.rank for x in parts}) == 1, "its inputs differ in their number of axes")
    axis = sample_axis(call.attribute("axis", 0), parts[0])
    joined = builder.add(ops.Concat(), *(builder.with_channels(x, axis) for x in parts))
    return builder.channels_back(joined, axis)


def softmax(builder: Builder, call: Call) -> Activation:
    """Softmax or LogSoftmax."""
    x, op = call.activation(), ops.Softmax(log=call.node.op_type == "LogSoftmax")
    axis = sample_axis(call.attribute("axis", -1 if call.opset >= 13 else 1), x)
    # Before opset 13 it spans that axis and all later ones.
    spanned = x if call.opset >= 13 else x.reshaped((*x.shape[:axis], math.prod(x.shape[axis:])))
    result = builder.add(op, builder.with_channels(spanned, axis))
    return builder.channels_back(result, axis).reshaped(x.shape)


def ranking(builder: Builder, call: Call) -> Ranking:
    """TopK or ArgMax, which are dropped so that the model returns its scores."""
    x = call.activation()
    axis = position(call.attribute("axis", -1 if call.node.op_type == "TopK" else 0), x.rank)
    require(axis == 1 and call.attribute("largest", 1), "it must pick the highest class scores")
    return Ranking(x)


def _movable(builder: Builder, x: Activation) -> Activation:
    """A step that is the same for every element can stay open while they move."""
    is_uniform = x.step and x.step.pivot.size == 1 and x.step.levels.size == 3
    return x if is_uniform else signs.realized(builder, x)
