"""Converters for the ops that move elements or work along an axis."""

import math
from dataclasses import replace

from signbit.errors import require
from signbit.graph import limits
from signbit.importers import builder
from signbit.importers.builder import Activation
from signbit.importers.builder.activation import position
from signbit.importers.onnx import constants
from signbit.importers.onnx.call import NodeCall, Ranking


def reshape(call: NodeCall) -> Activation:
    """Reshape, Flatten, Squeeze or Unsqueeze."""
    x = call.activation()
    result = constants.RESHAPES[call.node.op_type](call, (call.batch, *x.shape))
    require(
        result[:1] == (call.batch,) and 2 <= len(result) <= limits.MAX_RANK + 1,
        f"it must keep the batch as the first axis, followed by 1 to {limits.MAX_RANK} others",
    )
    return x.reshaped(result[1:])


def transpose(call: NodeCall) -> Activation:
    x, order = call.activation(), call.integers("perm")
    require(
        order[:1] == (0,) and sorted(order) == list(range(x.rank)),
        "it must keep the batch as the first axis, and name each of the others once",
    )
    return replace(x.transposed([axis - 1 for axis in order[1:]]), name=x.builder.name)


def concat(call: NodeCall) -> Activation:
    parts = [call.activation(index) for index in range(len(call.inputs))]
    return builder.concat(parts, parts[0].sample_axis(call.attribute("axis", 0)))


def softmax(call: NodeCall) -> Activation:
    """Softmax or LogSoftmax."""
    x = call.activation()
    axis = x.sample_axis(call.attribute("axis", -1 if call.opset >= 13 else 1))
    # Before opset 13 it spans that axis and all later ones.
    spanned = x if call.opset >= 13 else x.reshaped((*x.shape[:axis], math.prod(x.shape[axis:])))
    return builder.softmax(spanned, axis, call.node.op_type == "LogSoftmax").reshaped(x.shape)


def ranking(call: NodeCall) -> Ranking:
    """TopK or ArgMax, which are dropped so that the model returns its scores."""
    x = call.activation()
    axis = position(call.attribute("axis", -1 if call.node.op_type == "TopK" else 0), x.rank)
    require(axis == 1 and call.attribute("largest", 1), "it must pick the highest class scores")
    return Ranking(x)
