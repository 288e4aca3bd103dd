"""Converters for convolutions, dense layers, pools and padding."""

from dataclasses import replace

import numpy as np

from signbit.errors import require
from signbit.graph import Window
from signbit.graph.onnx_names import CHANNELS_LAST_DOMAIN
from signbit.graph.tensor import as_pair
from signbit.importers import builder
from signbit.importers.builder import Activation, affine, functions, moves, shifted
from signbit.importers.builder.activation import position
from signbit.importers.builder.transposed import convolve_transposed
from signbit.importers.onnx.call import Bordered, NodeCall, Patches

_SAME = ("SAME_UPPER", "SAME_LOWER")
_REDUCTIONS: dict[str, builder.layers.Reduction] = {
    "GlobalAveragePool": "mean",
    "GlobalMaxPool": "max",
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceSum": "sum",
}


def conv(call: NodeCall) -> Activation:
    x, filters = call.activation(), call.floats(1)
    if call.node.domain == CHANNELS_LAST_DOMAIN:
        filters = np.moveaxis(filters, -1, 1)
    return _with_bias(call, _convolved(call, x, filters))


def conv_transpose(call: NodeCall) -> Activation:
    x, weights, groups = call.activation(), call.floats(1), call.attribute("group", 1)
    kernel, mode = weights.shape[2:], call.attribute("auto_pad", "NOTSET")
    require(
        mode in ("NOTSET", "VALID") and not call.integers("output_shape"),
        "runtimes disagree on its auto_pad and output_shape. Export it with explicit pads",
    )
    require(
        weights.size and groups >= 1 and call.integers("kernel_shape") in ((), kernel),
        f"its kernel_shape or its {groups} groups do not fit weights of shape {weights.shape}",
    )
    window, extra = _window(call, x, kernel), call.integers("output_padding") or (0,) * len(kernel)
    size = [
        (length - 1) * window.stride[axis]
        + window.span(axis)
        + more
        - window.before[axis]
        - window.after[axis]
        for axis, length, more in zip(range(2 - len(kernel), 2), x.shape[1:], extra, strict=True)
    ]
    return _with_bias(call, convolve_transposed(x, weights, window, size, groups))


def _with_bias(call: NodeCall, sums: Activation) -> Activation:
    if not call.has(2):
        return sums
    return shifted(sums, call.floats(2).reshape(-1, *[1] * (sums.rank - 2)))


def integer_layer(call: NodeCall) -> Activation:
    """ConvInteger or MatMulInteger, which take a zero point from each operand."""
    x = shifted(replace(call.activation(), is_integer=False), -call.scalar(2, "zero point", 0))
    weights = call.constant(1).astype(np.float32) - np.float32(call.scalar(3, "zero point", 0))
    is_conv = call.node.op_type == "ConvInteger"
    return replace(
        _convolved(call, x, weights) if is_conv else _product(x, weights), is_integer=True
    )


def _convolved(call: NodeCall, x: Activation, weights: np.ndarray) -> Activation:
    groups = call.attribute("group", 1)
    require(
        weights.ndim == x.rank and weights.size and groups >= 1,
        f"weights of shape {weights.shape} in {groups} groups do not fit input shape {x.shape}",
    )
    require(
        call.integers("kernel_shape") in ((), weights.shape[2:]),
        f"its kernel_shape does not fit weights of shape {weights.shape}",
    )
    return builder.convolve(x, weights, _window(call, x, weights.shape[2:]), groups)


def matmul(call: NodeCall) -> Activation:
    """MatMul, by a constant matrix."""
    x = call.inputs[0]
    return _product(x if isinstance(x, Patches) else call.activation(), call.floats(1))


def im2col(call: NodeCall) -> Patches:
    """QONNX's first half of a convolution, on a channels-last image."""
    x, size, stride = call.activation(), call.integers("kernel_size"), call.integers("stride")
    dilation, pads = call.integers("dilations") or (1, 1), call.integers("pad_amount") or (0,) * 4
    require(
        x.rank == len(pads) == 4 and len(size) == len(stride) == len(dilation) == 2,
        f"its window does not fit input shape {x.shape}",
    )
    window = Window.of(size, stride, dilation, pads[:2], pads[2:])
    return Patches(x.transposed([2, 0, 1]), window, call.attribute("pad_value", 0))


def _product(x: Activation | Patches, matrix: np.ndarray) -> Activation:
    if isinstance(x, Activation):
        return builder.dense(x, matrix.T)
    shape, patch = matrix.shape, (*x.window.size, x.inner.shape[0])
    require(
        len(shape) == 2 and shape[0] == np.prod(patch),
        f"weights of shape {shape} do not fit patches of shape {patch}",
    )
    filters = matrix.T.reshape(-1, *patch).transpose(0, 3, 1, 2)
    return builder.convolve(x.inner, filters, x.window, 1, x.pad_value).transposed([1, 2, 0])


def gemm(call: NodeCall) -> Activation:
    """Gemm, by a constant matrix."""
    x, weights = call.activation(), call.floats(1)
    require(x.rank == 2 and not call.attribute("transA", 0), "its input must be (batch, features)")
    sums = _product(x, weights.T if call.attribute("transB", 0) else weights)
    sums = affine(sums, call.attribute("alpha", 1.0))
    if not call.has(2):
        return sums
    return shifted(sums, call.floats(2) * np.float32(call.attribute("beta", 1.0)))


def xnor_popcount(call: NodeCall) -> Activation:
    """The matches between operands of 0 and 1, from their product as -1 and +1."""
    x, weights = call.inputs[0], call.floats(1)
    if isinstance(x, Patches):
        x = replace(x, inner=affine(x.inner, 2, -1), pad_value=2 * x.pad_value - 1)
    else:
        x = affine(call.activation(), 2, -1)
    sums = _product(x, 2 * weights - 1)
    return affine(sums, 0.5, len(weights) / 2)


def pool(call: NodeCall) -> Activation:
    """MaxPool or AveragePool."""
    is_max, border = call.node.op_type.startswith("MaxPool"), Window()
    mode, ceil_mode = call.attribute("auto_pad", "NOTSET"), bool(call.attribute("ceil_mode", 0))
    if is_max and isinstance(padded := call.inputs[0], Bordered):
        require(mode == "NOTSET", "its input is already padded")
        require(not ceil_mode, "ceil_mode cannot go with padding that counts as input")
        x, border = padded.inner, padded.border
    else:
        x = call.activation()
    size = call.integers("kernel_shape")
    window = _window(call, x, size).with_border(border.before, border.after)
    ceil_mode = ceil_mode and mode not in _SAME
    count_padding = bool(call.attribute("count_include_pad", 0))
    return builder.pool(x, "max" if is_max else "mean", window, ceil_mode, count_padding)


def global_pool(call: NodeCall) -> Activation:
    """The global pools and the reductions."""
    x, op_type = call.activation(), call.node.op_type
    axes = list(range(1, len(x.shape)))
    if op_type.startswith("Reduce"):
        axes = [x.sample_axis(axis) for axis in call.integers("axes", 1) or [0]]
    keeps_axes = bool(call.attribute("keepdims", 1))
    require(keeps_axes or len(set(axes)) < len(x.shape), "it must leave an axis after the batch")
    if op_type in ("ReduceL1", "ReduceL2"):
        return functions.norm(x, int(op_type[-1]), axes, keeps_axes)
    return builder.reduce(x, _REDUCTIONS[op_type], axes, keeps_axes)


def pad(call: NodeCall) -> Activation | Bordered:
    x, mode = call.activation(), call.attribute("mode", "constant")
    axes = [position(axis, x.rank) for axis in call.integers("axes", 3) or range(x.rank)]
    pads = np.zeros((2, x.rank), np.int64)
    pads[:, axes] = np.reshape(call.integers("pads", 1), (2, len(axes)))
    require(not pads[:, 0].any(), "it must leave the batch as it is")
    (before, after), value = pads[:, 1:].tolist(), call.scalar(2, "value", 0)
    if mode != "constant":
        return moves.extended(x, before, after, mode)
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
    window = Window.of(size, stride, dilation, pads[:spatial], pads[spatial:])
    mode = call.attribute("auto_pad", "NOTSET")
    require(mode == "NOTSET" or not any(pads), f"it has both pads and auto_pad {mode!r}. Keep one")
    if mode not in _SAME:
        require(mode in ("NOTSET", "VALID"), f"auto_pad {mode!r} is unknown")
        return window
    # ONNX Runtime pads a pool as if it had no dilation, and crops an end that no window reaches.
    crops = np.any(np.subtract(lengths, 1) % stride > size)
    require(
        call.node.op_type == "Conv" or (max(dilation) == 1 and not crops),
        f"runtimes disagree on auto_pad {mode!r} for a pool that is dilated, or whose stride "
        "is longer than its window. Export it with explicit pads",
    )
    same = window.padded_same(as_pair(lengths, 1))
    return same if mode == "SAME_UPPER" else replace(same, before=same.after, after=same.before)
