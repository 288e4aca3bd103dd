"""The built-in operators that pick, repeat, join or blend elements."""

import math
from typing import Any

import numpy as np
import tflite

from signbit.errors import require
from signbit.graph.ops.resampling import Alignment, source_places
from signbit.importers import builder
from signbit.importers.builder import Activation, moves
from signbit.importers.tflite.call import OperatorCall, activated, on_images


def reshaped(x: Activation, shape: tuple[int, ...]) -> Activation:
    require(
        min(shape) > 0 and math.prod(shape) == math.prod(x.shape),
        f"it cannot reshape {x.shape} to {shape!s:.80}",
    )
    return x.reshaped(shape)


def reshape(call: OperatorCall) -> Activation:
    return reshaped(call.activation(), call.result_shape)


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


def mirror_pad(call: OperatorCall) -> Activation:
    is_reflect = (
        call.operator.options(tflite.MirrorPadOptions).Mode() == tflite.MirrorPadMode.REFLECT
    )
    require(is_reflect, "it pads in mode SYMMETRIC. Pad with REFLECT or a constant")
    return moves.extended(call.activation(), *_borders(call), "reflect")


def split(call: OperatorCall) -> list[Activation]:
    """The results' shapes give the parts' lengths."""
    x_index, axis_index = (1, 0) if call.operator.kind == "SPLIT" else (0, 2)
    x, (axis,) = call.activation(x_index), call.integers(axis_index)
    ends = np.cumsum([part.shape[axis] for part in call.operator.outputs])
    axis = x.sample_axis(axis)
    parts = np.split(moves.places(x, x.shape[axis]), ends[:-1])
    return [moves.gather(x, {axis: part}) for part in parts]


def strided_slice(call: OperatorCall) -> Activation:
    x, options = call.activation(), call.operator.options(tflite.StridedSliceOptions)
    require(
        not (options.EllipsisMask() or options.NewAxisMask() or options.Offset()),
        "it must give a range for each axis. Reshape and slice in separate steps",
    )
    slices = []
    for axis, (start, stop, step) in enumerate(zip(*map(call.integers, (1, 2, 3)), strict=True)):
        first = None if options.BeginMask() >> axis & 1 else start
        last = None if options.EndMask() >> axis & 1 else stop
        is_index = options.ShrinkAxisMask() >> axis & 1
        slices.append(
            slice(first, (first or 0) + 1 or None) if is_index else slice(first, last, step)
        )
    return _sliced(call, x, slices)


def plain_slice(call: OperatorCall) -> Activation:
    ranges = zip(call.integers(1), call.integers(2), strict=True)
    slices = [slice(start, None if size < 0 else start + size) for start, size in ranges]
    return _sliced(call, call.activation(), slices)


def _sliced(call: OperatorCall, x: Activation, slices: list[slice]) -> Activation:
    batch, *others = slices
    require(range(call.batch)[batch] == range(call.batch), "it slices the batch")
    return reshaped(moves.sliced(x, others), call.result_shape)


def resize_nearest(call: OperatorCall) -> Activation:
    x = call.activation()
    alignment = _alignment(call.operator.options(tflite.ResizeNearestNeighborOptions))
    rounding, indices = 0 if alignment == "asymmetric" else 0.5, {}
    for axis, count in enumerate(call.result_shape[:2]):
        places = source_places(x.shape[axis], len(moves.places(x, count)), alignment, None)
        indices[axis] = np.floor(places + rounding).astype(np.int64).clip(0, x.shape[axis] - 1)
    return moves.gather(x, indices)


def resize_bilinear(call: OperatorCall) -> Activation:
    alignment = _alignment(call.operator.options(tflite.ResizeBilinearOptions))
    size = call.result_shape[:2]
    return on_images(call.activation(), lambda x: moves.resize(x, size, alignment, None))


def _alignment(options: Any) -> Alignment:
    if options.AlignCorners():
        return "align_corners"
    return "half_pixel" if options.HalfPixelCenters() else "asymmetric"


def depth_to_space(call: OperatorCall) -> Activation:
    block = call.operator.options(tflite.DepthToSpaceOptions).BlockSize()
    return on_images(call.activation(), lambda x: moves.depth_to_space(x, (block, block)))


def space_to_depth(call: OperatorCall) -> Activation:
    block = call.operator.options(tflite.SpaceToDepthOptions).BlockSize()
    return on_images(call.activation(), lambda x: moves.space_to_depth(x, block))
