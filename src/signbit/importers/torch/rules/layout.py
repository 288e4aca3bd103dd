"""Rules that only move values: reshapes, permutations, joins and borders."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from signbit.errors import require
from signbit.graph import Window
from signbit.graph.tensor import as_pair
from signbit.importers import builder
from signbit.importers.builder import Activation
from signbit.importers.torch.rules.table import TorchCall, rule


@rule("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
def reshape(call: TorchCall, input: Activation, *args: Any, **kwargs: Any) -> Activation:
    return input.reshaped(call.result_shape)


@rule("permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis", "mT", "T", "t")
def permute(call: TorchCall, input: Activation, *args: Any, **kwargs: Any) -> Activation:
    # Each axis of the probe is as long as its number, so the result's shape is the new order.
    batch, *axes = call.replay(torch.empty(tuple(range(input.rank)))).shape
    require(batch == 0, "it must keep the batch as the first axis")
    return replace(input.transposed([axis - 1 for axis in axes]), name=input.builder.name)


@rule("getitem")
def index(call: TorchCall, input: Activation, key: Any) -> Activation:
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
    whole = torch.empty(call.operand.shape, device="meta")
    steps = np.array(call.replay(whole).stride()[2:]) // whole.stride()[2:]
    return builder.pool(input, "max", Window(stride=as_pair(steps.tolist(), 1)), False, False)


@rule("cat", "concat", "concatenate")
def concatenate(call: TorchCall, tensors: Any, dim: int = 0, axis: Any = None) -> Activation:
    require(all(isinstance(x, Activation) for x in tensors), "it cannot join a constant")
    return builder.concat(tensors, tensors[0].sample_axis(dim if axis is None else axis))


@rule("pad")
def pad(
    call: TorchCall,
    input: Activation,
    pad: Sequence[int],
    mode: str = "constant",
    value: Any = None,
) -> Activation:
    require(mode == "constant", f"{mode!r} padding has no frozen form. Pad with a constant")
    rank = len(input.shape)
    widths = [*pad, *[0] * 2 * rank][: 2 * rank]  # torch lists the last axis first
    return builder.pad(input, widths[-2::-2], widths[::-2], float(value or 0))
