"""Rules for slices, splits, repeats, shuffles and upsampling."""

import math
from typing import Any

import numpy as np
import torch

from signbit.errors import require
from signbit.graph import Tensor
from signbit.importers.builder import Activation, moves
from signbit.importers.torch.rules.table import TorchCall, rule

SPLITS = ("split", "split_with_sizes", "tensor_split", "chunk", "unbind")
_AXIS_BY_AXIS = "it must pick along each axis by itself, and keep their order"


@rule("getitem", "narrow", "select", "index_select", "flip", "roll", "channel_shuffle", *SPLITS)
@rule("repeat", "repeat_interleave", "tile", "expand", "expand_as", "broadcast_to")
def gather(call: TorchCall, input: Activation, *args: Any, **kwargs: Any) -> Activation:
    """A call that picks places along each axis by itself. A run on their numbers shows which."""
    require(not _holds_activation([*args, *kwargs.values()]), "an index may not follow the input")
    Tensor(call.result_shape)  # refuses one past the limits, before it takes any memory
    (along, samples), *picks = (_picks(call, axis) for axis in range(input.rank))
    require(
        along == 0 and (samples == np.arange(len(samples))).all(), "it mixes the samples of a batch"
    )
    taken = {along for along, _ in picks}
    indices, order = {}, []
    for axis, (along, numbers) in enumerate(picks):
        # One place may be repeated along an axis that stays where it was.
        if along is None and len(call.result_shape) == len(input.shape) and axis + 1 not in taken:
            along, numbers = axis + 1, numbers.repeat(call.result_shape[axis])
        indices[axis] = numbers
        order += [along] if along and len(numbers) > 1 else []
    require(
        order == sorted(set(order))
        and math.prod(map(len, indices.values())) == math.prod(call.result_shape),
        _AXIS_BY_AXIS,
    )
    return moves.gather(input, indices).reshaped(call.result_shape)


def _picks(call: TorchCall, axis: int) -> tuple[int | None, np.ndarray]:
    """The result's axis along which the operand's place on `axis` changes, and those places."""
    shape = call.operand.shape
    numbers, later_axes = torch.arange(shape[axis], dtype=torch.float32), len(shape) - axis - 1
    places = call.replay(numbers.view(-1, *[1] * later_axes).expand(shape)).numpy()
    changing = [along for along in range(places.ndim) if np.diff(places, axis=along).any()]
    require(len(changing) <= 1, _AXIS_BY_AXIS)
    line = tuple(slice(None) if along in changing else 0 for along in range(places.ndim))
    return changing[0] if changing else None, np.ravel(places[line]).astype(np.int64)


def _holds_activation(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_activation, value))
    return isinstance(value, Activation)


@rule("pixel_shuffle")
def pixel_shuffle(call: TorchCall, input: Activation, upscale_factor: int) -> Activation:
    return moves.depth_to_space(input, (upscale_factor, upscale_factor), by_channel=True)


@rule("pixel_unshuffle")
def pixel_unshuffle(call: TorchCall, input: Activation, downscale_factor: int) -> Activation:
    return moves.space_to_depth(input, downscale_factor, by_channel=True)


@rule("interpolate")
def interpolate(
    call: TorchCall,
    input: Activation,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Activation:
    if mode.startswith("nearest"):
        return gather(call, input)
    require(
        mode in ("linear", "bilinear") and not antialias,
        "the modes are nearest, linear and bilinear, with no antialiasing",
    )
    plane, scales = call.result_shape[1:], None
    if scale_factor is not None and not recompute_scale_factor:
        factors = np.broadcast_to(scale_factor, len(plane))
        # Torch copies an axis whose length stays the same.
        scales = np.where(np.equal(plane, input.shape[1:]), 1.0, factors).tolist()
    return moves.resize(input, plane, "align_corners" if align_corners else "half_pixel", scales)
