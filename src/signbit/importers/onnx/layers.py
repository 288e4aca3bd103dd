"""Converters for convolutions, dense layers, pools and padding."""

import numpy as np

from signbit.errors import require
from signbit.graph import Window
from signbit.graph.tensor import as_pair
from signbit.importers import builder
from signbit.importers.builder import Activation, affine, shifted
from signbit.importers.builder.activation import position
from signbit.importers.onnx.call import Bordered, NodeCall

_SAME = ("SAME_UPPER", "SAME_LOWER")


def conv(call: NodeCall) -> Activation:
    x, weights, groups = call.activation(), call.floats(1), call.attribute("group", 1)
    require(
        weights.ndim == x.rank and weights.size and groups >= 1,
        f"weights of shape {weights.shape} in {groups} groups do not fit input shape {x.shape}",
    )
    require(
        call.integers("kernel_shape") in ((), weights.shape[2:]),
        f"its kernel_shape does not fit weights of shape {weights.shape}",
    )
    sums = builder.convolve(x, weights, _window(call, x, weights.shape[2:]), groups)
    return shifted(sums, call.floats(2).reshape(-1, *[1] * (x.rank - 2))) if call.has(2) else sums


def matmul(call: NodeCall) -> Activation:
    """MatMul, by a constant matrix."""
    return builder.dense(call.activation(), call.floats(1).T)


def gemm(call: NodeCall) -> Activation:
    """Gemm, by a constant matrix."""
    x, weights = call.activation(), call.floats(1)
    require(x.rank == 2 and not call.attribute("transA", 0), "its input must be (batch, features)")
    sums = builder.dense(x, weights if call.attribute("transB", 0) else weights.T)
    sums = affine(sums, call.attribute("alpha", 1.0))
    if not call.has(2):
        return sums
    return shifted(sums, call.floats(2) * np.float32(call.attribute("beta", 1.0)))


def xnor_popcount(call: NodeCall) -> Activation:
    """The matches between operands of 0 and 1, from their product as -1 and +1."""
    weights = call.floats(1)
    sums = builder.dense(affine(call.activation(), 2, -1), 2 * weights.T - 1)
    return affine(sums, 0.5, len(weights) / 2)


def pool(call: NodeCall) -> Activation:
    """MaxPool or AveragePool."""
    is_max, border = call.node.op_type == "MaxPool", Window()
    mode, ceil_mode = call.attribute("auto_pad", "NOTSET"), bool(call.attribute("ceil_mode", 0))
    if is_max and isinstance(padded := call.inputs[0], Bordered):
        require(mode == "NOTSET", "its input is already padded")
        require(not ceil_mode, "ceil_mode cannot go with padding that counts as input")
        x, border = padded.inner, padded.border
    else:
        x = call.activation()
    window = _window(call, x, call.integers("kernel_shape"))
    window, ceil_mode = (
        window.with_border(border.before, border.after),
        ceil_mode and mode not in _SAME,
    )
    count_padding = bool(call.attribute("count_include_pad", 0))
    return builder.pool(x, "max" if is_max else "mean", window, ceil_mode, count_padding)


def global_pool(call: NodeCall) -> Activation:
    """The global pools, ReduceMean and ReduceMax."""
    x, op_type = call.activation(), call.node.op_type
    axes = list(range(1, len(x.shape)))
    if op_type.startswith("Reduce"):
        axes = [x.sample_axis(axis) for axis in call.integers("axes", 1) or [0]]
    keeps_axes = bool(call.attribute("keepdims", 1))
    require(keeps_axes or len(set(axes)) < len(x.shape), "it must leave an axis after the batch")
    return builder.reduce(x, "max" if "Max" in op_type else "mean", axes, keeps_axes)


def pad(call: NodeCall) -> Activation | Bordered:
    x, mode = call.activation(), call.attribute("mode", "constant")
    require(mode == "constant", f"it pads in mode {mode!r}. Pad with a constant")
    axes = [position(axis, x.rank) for axis in call.integers("axes", 3) or range(x.rank)]
    pads = np.zeros((2, x.rank), np.int64)
    pads[:, axes] = np.reshape(call.integers("pads", 1), (2, len(axes)))
    require(not pads[:, 0].any(), "it must leave the batch as it is")
    (before, after), value = pads[:, 1:].tolist(), call.scalar(2, "value", 0)
    if value == -np.inf and pads.any() and not pads[:, 1].any():
        return Bordered(x, Window(before=as_pair(before[1:], 0), after=as_pair(after[1:], 0)))
    return builder.pad(x, before, after, value)


def _window(call: NodeCall, x: Activation, size: tuple[int, ...]) -> Window:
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
