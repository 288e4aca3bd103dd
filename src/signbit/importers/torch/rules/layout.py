"""Rules that only move values: reshapes, permutations, joins and borders."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from signbit.errors import require
from signbit.importers import builder
from signbit.importers.builder import Activation, moves
from signbit.importers.torch.rules.table import TorchCall, rule

_BORDERS = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@rule("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
def reshape(call: TorchCall, input: Activation, *args: Any, **kwargs: Any) -> Activation:
    return input.reshaped(call.result_shape)


@rule("permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis", "mT", "T", "t")
def permute(call: TorchCall, input: Activation, *args: Any, **kwargs: Any) -> Activation:
    # Each axis of the probe is as long as its number, so the result's shape is the new order.
    batch, *axes = call.replay(torch.empty(tuple(range(input.rank)))).shape
    require(batch == 0, "it must keep the batch as the first axis")
    return replace(input.transposed([axis - 1 for axis in axes]), name=input.builder.name)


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
    rank = len(input.shape)
    widths = [*pad, *[0] * 2 * rank][: 2 * rank]  # torch lists the last axis first
    if mode == "constant":
        return builder.pad(input, widths[-2::-2], widths[::-2], float(value or 0))
    return moves.extended(input, widths[-2::-2], widths[::-2], _BORDERS[mode])
