"""Converters for convolutions, dense layers, pools and padding."""

from dataclasses import replace

import numpy as np

from signbit.errors import require
from signbit.graph import Window, ops
from signbit.graph.tensor import as_pair
from signbit.onnx.importer.activation import Activation, Bordered
from signbit.onnx.importer.builder import Builder
from signbit.onnx.importer.call import Call, position, sample_axis
from signbit.onnx.importer.pointwise import scaled, shifted

_SAME = ("SAME_UPPER", "SAME_LOWER")


def conv(builder: Builder, call: Call) -> Activation:
    """Conv. Its weights stay real here: `fold` finds the binary ones."""
    x, weights, groups = call.activation(), call.floats(1), call.attribute("group", 1)
    require(
        weights.ndim == x.rank and weights.size and groups >= 1,
        f"weights of shape {weights.shape} in {groups} groups do not fit input shape {x.shape}",
    )
    require(
        call.integers("kernel_shape") in ((), weights.shape[2:]),
        f"its kernel_shape does not fit weights of shape {weights.shape}",
    )
    window = _window(call, x, weights.shape[2:])
    builder.storage.reserve(weights.shape)
    filters = weights.reshape(*weights.shape[:2], *window.size)
    sums = builder.result(ops.Conv(filters, window, groups), builder.plain(x))
    if not call.has(2):
        return sums
    return shifted(builder, sums, call.floats(2).reshape(-1, *[1] * (x.rank - 2)))


def matmul(builder: Builder, call: Call) -> Activation:
    """MatMul, by a constant matrix."""
    return _dense(builder, call.activation(), call.floats(1))


def gemm(builder: Builder, call: Call) -> Activation:
    """Gemm, by a constant matrix."""
    x, weights = call.activation(), call.floats(1)
    require(x.rank == 2 and not call.attribute("transA", 0), "its input must be (batch, features)")
    sums = _dense(builder, x, weights.T if call.attribute("transB", 0) else weights)
    sums = scaled(builder, sums, call.attribute("alpha", 1.0))
    if not call.has(2):
        return sums
    return shifted(builder, sums, call.floats(2) * np.float32(call.attribute("beta", 1.0)))


def xnor_popcount(builder: Builder, call: Call) -> Activation:
    """The matches between operands of 0 and 1, from their product as -1 and +1."""
    weights = call.floats(1)
    bits = shifted(builder, scaled(builder, call.activation(), 2), -1)
    sums = _dense(builder, bits, 2 * weights - 1)
    return shifted(builder, scaled(builder, sums, 0.5), len(weights) / 2)


def pool(builder: Builder, call: Call) -> Activation:
    """MaxPool or AveragePool."""
    is_max, border = call.node.op_type == "MaxPool", Window()
    if is_max and isinstance(padded := call.inputs[0], Bordered):
        require(call.attribute("auto_pad", "NOTSET") == "NOTSET", "its input is already padded")
        x, border = padded.inner, padded.border
    else:
        x = call.activation()
    window = _window(call, x, call.integers("kernel_shape"))
    before, after = _plus(window.before, border.before), _plus(window.after, border.after)
    window = replace(window, before=before, after=after)
    tensor = builder.plain(x)
    count_padding = bool(call.attribute("count_include_pad", 0))
    if call.attribute("ceil_mode", 0) and call.attribute("auto_pad", "NOTSET") not in _SAME:
        longer = _with_overhang(window, builder.type_of(tensor).plane)
        if longer != window:
            require(
                not border.is_padded and not (count_padding and window.is_padded),
                "ceil_mode cannot go with padding that counts as input. Turn one of them off",
            )
            window, count_padding = longer, False
    op = ops.MaxPool(window) if is_max else ops.AvgPool(window, count_padding)
    return builder.result(op, tensor)


def global_pool(builder: Builder, call: Call) -> Activation:
    """The global pools, and ReduceMean or ReduceMax over all axes but the channels."""
    x, op_type = call.activation(), call.node.op_type
    reduced = set(range(1, len(x.shape)))
    if op_type.startswith("Reduce"):
        reduced = {sample_axis(axis, x) for axis in call.integers("axes", 1) or [0]}
    kept = [axis for axis in range(len(x.shape)) if axis not in reduced]
    require(len(kept) == 1, "it must reduce every axis of a sample but the channels")
    tensor = builder.with_channels(x, kept[0])
    window = Window(builder.type_of(tensor).plane)
    pooled = builder.result(
        ops.MaxPool(window) if "Max" in op_type else ops.AvgPool(window), tensor
    )
    if not call.attribute("keepdims", 1):
        return pooled.reshaped((x.shape[kept[0]],))
    return builder.channels_back(pooled.tensor, kept[0])


def pad(builder: Builder, call: Call) -> Activation | Bordered:
    """Pad, channels first or last."""
    x, mode = call.activation(), call.attribute("mode", "constant")
    require(mode == "constant", f"it pads in mode {mode!r}. Pad with a constant")
    axes = [position(axis, x.rank) for axis in call.integers("axes", 3) or range(x.rank)]
    pads = np.zeros((2, x.rank), np.int64)
    pads[:, axes] = np.reshape(call.integers("pads", 1), (2, len(axes)))
    value = call.scalar(2, "value", 0)
    if not pads.any():
        return x
    ends = [axis for axis in (0, x.rank - 2) if not pads[:, axis + 1].any()]
    require(
        ends and not pads[:, 0].any() and x.rank <= 4,
        "it must pad only the height and width, and leave the batch and the channels",
    )
    is_channels_last = not x.is_in_order or builder.type_of(x.tensor).channels != x.shape[0]
    channels = ends[-1] if is_channels_last and value != -np.inf else ends[0]
    before, after = (as_pair(np.delete(side[1:], channels).tolist(), 0) for side in pads)
    if value == -np.inf and channels == 0:
        return Bordered(x, Window(before=before, after=after))
    padded = builder.add(ops.Pad(before, after, value), builder.with_channels(x, channels))
    return builder.channels_back(padded, channels)


def _dense(builder: Builder, x: Activation, weights: np.ndarray) -> Activation:
    """The product of `x` and a matrix, along the last axis of `x`."""
    require(
        weights.ndim == 2 and weights.size and len(weights) == x.shape[-1],
        f"weights of shape {weights.shape} do not fit input shape {x.shape}",
    )
    builder.storage.reserve(weights.shape)
    axis = len(x.shape) - 1
    if axis == 0:  # the weights move, so that the activations need not
        filters, tensor = x.in_tensor_order(weights.T), builder.flat(x).tensor
    else:
        filters, tensor = weights.T, builder.with_channels(x, axis)
    op = ops.Conv(np.ascontiguousarray(filters)[:, :, None, None])
    return builder.channels_back(builder.add(op, tensor), axis)


def _window(call: Call, x: Activation, size: tuple[int, ...]) -> Window:
    lengths = x.shape[1:]
    spatial = len(lengths)
    require(spatial in (1, 2), f"it slides over {spatial} axes, and only 1 or 2 are supported")
    stride = call.integers("strides") or (1,) * spatial
    dilation = call.integers("dilations") or (1,) * spatial
    pads = call.integers("pads") or (0,) * 2 * spatial
    require(
        len(size) == len(stride) == len(dilation) == len(pads) / 2 == spatial and min(stride) >= 1,
        f"its window does not fit input shape {x.shape}",
    )
    before, after = pads[:spatial], pads[spatial:]
    mode = call.attribute("auto_pad", "NOTSET")
    require(mode == "NOTSET" or not any(pads), f"it has both pads and auto_pad {mode!r}. Keep one")
    if mode in _SAME:
        totals = [
            (length - 1) // step * step + (taps - 1) * gap + 1 - length
            for length, taps, step, gap in zip(lengths, size, stride, dilation, strict=True)
        ]
        # ONNX Runtime pads a pool as if it had no dilation, and crops where a total is negative.
        require(
            call.node.op_type == "Conv" or (max(dilation) == 1 and min(totals) >= -1),
            f"runtimes disagree on auto_pad {mode!r} for a pool that is dilated, or whose stride "
            "is longer than its window. Export it with explicit pads",
        )
        totals = [max(0, total) for total in totals]
        less, more = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
        before, after = (less, more) if mode == "SAME_UPPER" else (more, less)
    else:
        require(mode in ("NOTSET", "VALID"), f"auto_pad {mode!r} is unknown")
    return Window.of(size, stride, dilation, before, after)


def _with_overhang(window: Window, plane: tuple[int, int]) -> Window:
    """More padding, for a last window that starts within the input but does not fit."""
    after = list(window.after)
    for axis, length in enumerate(plane):
        start = window.count(axis, length) * window.stride[axis] - window.before[axis]
        end = start + window.span(axis)
        if start < length and end - window.stride[axis] < length + after[axis]:
            after[axis] = end - length
    return replace(window, after=(after[0], after[1]))


def _plus(a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    return a[0] + b[0], a[1] + b[1]
