"""Rules that only move values: reshapes, permutations, joins and borders."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from signbit.errors import require
from signbit.freezing.call import Activation, Call
from signbit.freezing.rules.table import rule, sample_axis
from signbit.graph import Window, ops
from signbit.graph.tensor import as_pair


def reshaped(call: Call, x: Activation, shape: tuple[int, ...]) -> Activation:
    """A reshape in the service of another op."""
    return x if shape == x.shape else call.add(ops.Reshape(shape), x, role="reshape")


def permuted(call: Call, x: Activation, axes: Sequence[int]) -> Activation:
    """A permutation in the service of another op."""
    is_idle = list(axes) == sorted(axes)
    return x if is_idle else call.add(ops.Permute(tuple(axes)), x, role="permute")


def along(
    call: Call, axis: int, channel_op: Callable[..., Activation], *inputs: Activation
) -> Activation:
    """Apply an op that works along the channels to another axis."""
    order = [axis, *(other for other in range(len(inputs[0].shape)) if other != axis)]
    result = channel_op(*(permuted(call, x, order) for x in inputs))
    return permuted(call, result, [order.index(other) for other in range(len(order))])


@rule("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
def reshape(call: Call, input: Activation, *args: Any, **kwargs: Any) -> Activation:
    return call.add(ops.Reshape(call.result_shape), input)


@rule("permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis", "mT", "T", "t")
def permute(call: Call, input: Activation, *args: Any, **kwargs: Any) -> Activation:
    # Each axis of the probe is as long as its number, so the result's shape is the new order.
    batch, *axes = call.replay(torch.empty(tuple(range(len(input.shape) + 1)))).shape
    require(batch == 0, "it must keep the batch as the first axis")
    return call.add(ops.Permute(tuple(axis - 1 for axis in axes)), input)


@rule("getitem")
def index(call: Call, input: Activation, key: Any) -> Activation:
    parts = key if isinstance(key, tuple) else (key,)
    is_basic = all(part is None or part is ... or type(part) in (int, slice) for part in parts)
    if is_basic and math.prod(call.result_shape) == math.prod(input.shape):
        return reshape(call, input)
    require(
        is_basic
        and len(input.shape) == len(call.result_shape) <= 3
        and all(part is ... or (type(part) is slice and not part.start) for part in parts),
        "an index may only add or drop an axis of length 1, or take every n-th position",
    )
    strides = call.replay(torch.empty(call.operand.shape, device="meta")).stride()
    steps = np.array(strides[2:]) // (input.shape[-1], 1)[3 - len(input.shape) :]
    return call.add(ops.MaxPool(Window(stride=as_pair(steps.tolist(), 1))), input)


@rule("cat", "concat", "concatenate")
def concatenate(call: Call, tensors: Sequence[Any], dim: int = 0, axis: Any = None) -> Activation:
    require(all(isinstance(x, Activation) for x in tensors), "it cannot join a constant")
    along_axis = sample_axis(dim if axis is None else axis, tensors[0])
    return along(call, along_axis, lambda *parts: call.add(ops.Concat(), *parts), *tensors)


@rule("pad")
def pad(
    call: Call, input: Activation, pad: Sequence[int], mode: str = "constant", value: Any = None
) -> Activation:
    require(mode == "constant", f"{mode!r} padding has no frozen form. Pad with a constant")
    require(min(pad, default=0) >= 0, "negative padding has no frozen form")
    rank, value = len(input.shape), float(value or 0)
    widths = [*pad, *[0] * 2 * rank][: 2 * rank]  # torch lists the last axis first
    before, after = widths[-2::-2], widths[::-2]
    x = input
    for axis in range(1 if rank <= 3 else rank):
        if before[axis] or after[axis]:  # not a position, so it becomes the rows of a plane
            outer, inner = x.shape[:axis], x.shape[axis + 1 :]
            x = reshaped(call, x, (math.prod(outer), x.shape[axis], math.prod(inner)))
            x = call.add(ops.Pad((before[axis], 0), (after[axis], 0), value), x)
            x = reshaped(call, x, (*outer, x.shape[1], *inner))
    if rank <= 3 and any(before[1:] + after[1:]):
        x = call.add(ops.Pad(as_pair(before[1:], 0), as_pair(after[1:], 0), value), x)
    return x
