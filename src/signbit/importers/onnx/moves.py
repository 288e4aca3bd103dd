"""Converters for slices, splits, repeats, pixel shuffles and resizing."""

from collections.abc import Callable

import numpy as np
from onnx import AttributeProto

from signbit.errors import require
from signbit.graph.ops.resampling import Alignment, source_places
from signbit.importers.builder import Activation, moves
from signbit.importers.builder.activation import position
from signbit.importers.onnx import constants
from signbit.importers.onnx.call import NodeCall, Result
from signbit.sizes import ceil_div

_KEEP_THE_BATCH = "it must leave the batch as it is"
_ALIGNMENTS: dict[str, Alignment] = {
    "align_corners": "align_corners",
    "asymmetric": "asymmetric",
    "half_pixel": "half_pixel",
    "pytorch_half_pixel": "half_pixel",  # but for a result of length 1
}
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
}


def slice_(call: NodeCall) -> Activation:
    x = call.activation()
    samples, *parts = constants.slices(call, x.rank)
    require(range(call.batch)[samples] == range(call.batch), _KEEP_THE_BATCH)
    return moves.sliced(x, parts)


def split(call: NodeCall) -> tuple[Activation, ...]:
    x, count = call.activation(), len(call.node.output)
    axis = x.sample_axis(call.attribute("axis", 0))
    require(call.attribute("num_outputs", count) == count, "its num_outputs is wrong")
    length, share = x.shape[axis], ceil_div(x.shape[axis], count)
    sizes = call.integers("split", 1) or (*[share] * (count - 1), length - share * (count - 1))
    require(
        len(sizes) == count and sum(sizes) == length and min(sizes) >= 1,
        f"it cannot split an axis of length {length} into {count} parts of {sizes}",
    )
    parts = np.split(moves.places(x, length), np.cumsum(sizes)[:-1])
    return tuple(moves.gather(x, {axis: part}) for part in parts)


def gather(call: NodeCall) -> Activation:
    x, indices = call.activation(), call.constant(1)
    axis = x.sample_axis(call.attribute("axis", 0))
    require(indices.dtype.kind == "i", "its indices must be integers")
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    require(shape, "it must leave an axis after the batch")
    flat = indices.ravel().astype(np.int64)
    return moves.gather(x, {axis: np.where(flat < 0, flat + x.shape[axis], flat)}).reshaped(shape)


def tile(call: NodeCall) -> Activation:
    x, repeats = call.activation(), call.integers("repeats", 1)
    require(len(repeats) == x.rank and repeats[0] == 1, _KEEP_THE_BATCH)
    return moves.tiled(x, [length * n for length, n in zip(x.shape, repeats[1:], strict=True)])


def expand(call: NodeCall) -> Activation:
    x = call.activation()
    batch, *shape = np.broadcast_shapes((call.batch, *x.shape), call.integers("shape", 1))
    require(batch == call.batch and len(shape) == len(x.shape), _KEEP_THE_BATCH)
    return moves.tiled(x, shape)


def depth_to_space(call: NodeCall) -> Activation:
    x, side, mode = call.activation(), call.attribute("blocksize", 0), call.attribute("mode", "DCR")
    require(
        x.rank == 4 and side >= 1 and mode in ("DCR", "CRD"),
        "it needs an image, a blocksize, and the mode DCR or CRD",
    )
    return moves.depth_to_space(x, (side, side), by_channel=mode == "CRD")


def resize(call: NodeCall) -> Activation:
    """Resize, or the Upsample of earlier opsets."""
    x, mode = call.activation(), call.attribute("mode", "nearest")
    is_old = call.opset < 11
    how = call.attribute("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
    rounding = call.attribute("nearest_mode", "floor" if is_old else "round_prefer_floor")
    require(
        mode in ("nearest", "linear") and how in _ALIGNMENTS and rounding in _ROUNDINGS,
        f"it resizes in mode {mode!r}, with coordinates {how!r}. Use nearest or linear, with "
        f"one of {', '.join(_ALIGNMENTS)}",
    )
    shape, scales = _resized_shape(call, x)
    changed = [a for a, n in enumerate(x.shape) if shape[a] != n or (scales and scales[a] != 1)]
    require(
        how != "pytorch_half_pixel" or all(shape[axis] > 1 for axis in changed),
        "it resizes an axis to length 1, on which runtimes disagree. Use a slice or a mean",
    )
    require(not is_old or min(scales or [1]) >= 1, "before opset 11 it can only enlarge")
    if mode == "nearest":
        indices = {}
        for axis in changed:
            count, scale = len(moves.places(x, shape[axis])), scales[axis] if scales else None
            exact = source_places(x.shape[axis], count, _ALIGNMENTS[how], scale)
            nearest = _ROUNDINGS[rounding](exact.astype(np.float32))  # as runtimes compute it
            indices[axis] = nearest.clip(0, x.shape[axis] - 1).astype(np.int64)
        return moves.gather(x, indices)
    channels = len(shape) - 1 if 0 in changed else 0
    require(channels not in changed, "it must leave the first axis or the last as it is")
    size = np.delete(shape, channels).tolist()
    factors = scales and np.delete(scales, channels).tolist()
    return x.along(channels, lambda x: moves.resize(x, size, _ALIGNMENTS[how], factors))


def _resized_shape(call: NodeCall, x: Activation) -> tuple[list[int], list[float] | None]:
    """A sample's new shape, and the scales along its axes if they are given."""
    require(
        call.attribute("keep_aspect_ratio_policy", "stretch") == "stretch"
        and not call.attribute("antialias", 0),
        "antialias and keep_aspect_ratio_policy are not supported",
    )
    axes = [position(axis, x.rank) for axis in call.integers("axes") or range(x.rank)]
    shape, index = np.array([call.batch, *x.shape]), 1 if call.opset < 11 else 2
    given = call.floats(index) if call.has(index) else call.find("scales", AttributeProto.FLOATS)
    if given is None or not len(given):
        shape[axes] = call.integers("sizes", 3)
        require(shape[0] == call.batch, _KEEP_THE_BATCH)
        return shape[1:].tolist(), None
    scales = np.ones(x.rank, np.float32)
    scales[axes] = given
    require(scales[0] == 1, _KEEP_THE_BATCH)
    return list(map(int, shape[1:].astype(np.float32) * scales[1:])), scales[1:].tolist()


CONVERTERS: dict[str, Callable[[NodeCall], Result]] = {
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "Gather": gather,
    "Resize": resize,
    "Slice": slice_,
    "SpaceToDepth": lambda call: moves.space_to_depth(
        call.activation(), call.attribute("blocksize", 0)
    ),
    "Split": split,
    "Tile": tile,
    "Upsample": resize,
}
