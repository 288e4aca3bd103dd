"""Larq Compute Engine's custom operators. In their packed tensors a set bit is -1."""

from collections.abc import Sequence

import numpy as np
from tflite import Padding

from signbit.errors import require
from signbit.graph import BIT, Window, ops
from signbit.importers import builder
from signbit.importers.builder import Activation, formulas
from signbit.importers.tflite.call import WORD_BITS, OperatorCall, activated, on_images, window_over
from signbit.sizes import ceil_div


def quantize(call: OperatorCall) -> Activation:
    """The sign. A convolution of the old form takes it itself."""
    x = call.activation()
    if x.type.grid == BIT:
        return x
    return x.pointwise(ops.Threshold.sign(x.type.channels), x.builder.role("sign"))


def max_pool(call: OperatorCall) -> Activation:
    x = quantize(call)
    window = _window(call, x, _pair(call, "filter_{}"), _pair(call, "stride_{}"))
    return on_images(x, lambda x: builder.pool(x, "max", window, False, False))


def convolution(call: OperatorCall) -> Activation:
    """Its result is an activation, a scale and a bias on the sums, or else a threshold's bits."""
    x, option = quantize(call), call.operator.custom_option
    require(option("channels_in") == x.shape[-1], f"its channels do not fit input shape {x.shape}")
    require(option("pad_values") in (0, 1), "it must pad with 0 or 1")
    weights, groups = _unpacked(x, call.constant(1, np.int32))
    steps = _pair(call, "stride_{}"), _pair(call, "dilation_{}_factor")
    window = _window(call, x, weights.shape[2:], *steps)
    conv = ops.Conv(weights, window, groups, option("pad_values"))
    sums = on_images(x, lambda x: x.apply(conv))
    x.builder.name = x.builder.role("output")
    if call.has(4):  # the most mismatches that still give +1
        least_sums = conv.fan_in - 2.0 * call.constant(4, np.int32)
        return formulas.realized(formulas.compare(sums, least_sums, -1, 1))
    scale, bias = call.constant(2), call.constant(3)
    # The engine scales twice the mismatches, which rounds otherwise than scaling the sums.
    top = (bias + conv.fan_in * scale.astype(np.float64)).astype(np.float32)

    def as_engine(values: ops.Floats) -> ops.Floats:
        return (values - conv.fan_in) * scale + top

    sums = activated(sums, option("fused_activation_function"))
    return builder.affine(sums, scale, bias, lambda _: as_engine, x.builder.role("scale"))


def _unpacked(x: Activation, packed: np.ndarray) -> tuple[np.ndarray, int]:
    """Where the weights are +1, with their axes in torch's order, and the number of groups."""
    channels = x.shape[-1]
    require(packed.ndim == 4, f"its weights have shape {packed.shape}")
    groups = ceil_div(channels, WORD_BITS) // packed.shape[3]
    require(
        ceil_div(channels, WORD_BITS) == packed.shape[3]
        or channels == groups * packed.shape[3] * WORD_BITS,
        f"weights of shape {packed.shape} do not fit {channels} channels",
    )
    x.builder.reserve((*packed.shape[:3], channels // groups))
    bits = np.unpackbits(packed.view(np.uint8), 3, channels // groups, bitorder="little")
    return np.ascontiguousarray(np.moveaxis(bits == 0, 3, 1)), groups


def _window(call: OperatorCall, x: Activation, *geometry: Sequence[int]) -> Window:
    """The two forms number the paddings differently, so the result's shape tells which it is."""
    unpadded = window_over(x.shape, Padding.VALID, *geometry)
    is_valid = unpadded.output_plane(x.shape) == call.result_shape[:2]
    return unpadded if is_valid else window_over(x.shape, Padding.SAME, *geometry)


def _pair(call: OperatorCall, pattern: str) -> list[int]:
    return [call.operator.custom_option(pattern.format(axis)) for axis in ("height", "width")]
