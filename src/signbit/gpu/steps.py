"""Each kernel with its parameters on the device, ready to launch.

A step is called with its input. It returns a new tensor, or fills `out`, which an earlier call with
at least as many samples returned.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from signbit.gpu import kernels, tiles
from signbit.gpu.fusion import Layer
from signbit.gpu.layout import CHANNEL_BLOCK, Operand, Shape, Strided, Tile, padded
from signbit.graph import Kind, Tensor, Window, ops
from signbit.sizes import ceil_div


class Product:
    """A fused layer that reads bytes, or packed signs.

    With `packs`, it returns packed signs too. Otherwise it returns a tensor for torch.
    """

    name = "int8 tensor cores"

    def __init__(self, layer: Layer, packs: bool, device: torch.device) -> None:
        conv, tail = layer.conv, layer.tail
        self._output, self._packs = layer.output, packs
        self._binaries: dict[tuple[Tile, bool], Any] = {}

        values = np.asarray(conv.values(), np.int8)
        biases = _biases(layer, values)
        if isinstance(tail, ops.Threshold):
            signs, thresholds, flips = _comparisons(tail, biases, layer.pools_signs)
            values = values * signs[:, None, None, None]
            vectors = [_per_channel(thresholds), _flip_masks(flips)]
        else:
            affine = np.tile(np.array([1, 0], np.float32), (conv.filters, 1))
            if tail is not None:
                affine = np.stack([tail.scales, tail.offsets], 1)
            vectors = [_per_channel(biases.astype(np.int32)), _per_channel(affine)]

        groups = _groups_in_bundle(conv)
        operand = _operand(layer, groups)
        weights = _weight_rows(values, conv.groups, groups, operand.span)
        self._parameters = [torch.tensor(array, device=device) for array in (weights, *vectors)]
        self.shape = Shape(
            operand,
            conv.window,
            plane=conv.window.output_plane(operand.plane),
            filters=conv.filters,
            bundle=padded(conv.filters // conv.groups * groups),
            depth=weights.shape[1],
            pool=layer.pool or Window(),
            pooled_plane=layer.output.plane,
            writes_signs=isinstance(tail, ops.Threshold),
        )
        self.sample_bytes = _sample_bytes(layer.output, self.shape.writes_signs)

    def __call__(self, x: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
        x, shape = x.contiguous(), self.shape
        if out is None:
            out = _empty(x, self._output, shape.writes_signs)
            if not self._packs:
                out = out[..., : shape.filters].movedim(-1, 1)
                out = out.view(x.shape[0], *self._output.shape)
        positions = x.shape[0] * shape.pooled_plane[0] * shape.pooled_plane[1]
        tile = tiles.choose(shape, positions)
        args = (x, out, positions, *self._parameters, shape, tile)
        key = (tile, x.data_ptr() % 16 == 0)  # aligned input gets wide loads
        if (binary := self._binaries.get(key)) is None:
            binary = self._binaries[key] = _build(
                kernels.product, *args, num_warps=tile.warps, num_stages=tile.stages
            )
        binary[tiles.count(shape, positions, tile), 1, 1](*args)
        return out


class Encode:
    """A threshold that reads any tensor of torch's and writes packed signs."""

    name = "compare and pack"
    ROWS = 32

    def __init__(self, op: ops.Threshold, tensor: Tensor, device: torch.device) -> None:
        self._output = tensor
        vectors = (_per_channel(op.thresholds), _flip_masks(op.flips))
        self._parameters = [torch.tensor(vector, device=device) for vector in vectors]
        self._binaries: dict[tuple[Strided, bool], Any] = {}
        self.sample_bytes = _sample_bytes(tensor, signs=True)

    def __call__(self, x: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
        if out is None:
            out = _empty(x, self._output, signs=True)
        x = x.reshape(x.shape[0], self._output.channels, -1)
        samples, channels, each = x.shape
        layout = Strided(channels, each, x.stride())
        args = (x, out, samples * each, *self._parameters, layout, self.ROWS)
        key = (layout, x.data_ptr() % 16 == 0)
        if (binary := self._binaries.get(key)) is None:
            binary = self._binaries[key] = _build(kernels.encode, *args)
        blocks = ceil_div(samples * each, self.ROWS) * padded(channels) // CHANNEL_BLOCK
        binary[blocks, 1, 1](*args)
        return out


def _build(kernel: Any, *args: Any, **options: Any) -> Any:
    """The binary for arguments like these. Launching it skips Triton's costly dispatch."""
    # A fused multiply-add would round once where the reference rounds twice.
    return kernel.warmup(*args, grid=(1,), enable_fp_fusion=False, **options)


def _empty(batch: torch.Tensor, tensor: Tensor, signs: bool) -> torch.Tensor:
    """Room for a batch's results, channels-last: packed signs, or floats."""
    width = padded(tensor.channels) if signs else tensor.channels
    dtype = torch.int8 if signs else torch.float32
    return batch.new_empty((batch.shape[0], *tensor.shape[1:], width), dtype=dtype)


def _sample_bytes(tensor: Tensor, signs: bool) -> int:
    return math.prod(tensor.plane) * padded(tensor.channels) if signs else 4 * tensor.size


def _biases(layer: Layer, values: NDArray[np.int8]) -> NDArray[np.int64]:
    """What the kernel's sums lack, for each filter. It multiplies bytes as x - 128."""
    conv = layer.conv
    each = 128 * conv.byte_scale + _outside(conv) if layer.input.kind is Kind.BYTE else 0
    return each * values.sum((1, 2, 3), np.int64)


def _outside(conv: ops.Conv) -> int:
    """The operand that a byte of 0 is taken for. That is what a load gives outside the image."""
    return conv.pad_value if conv.window.is_padded else conv.byte_offset


def _operand(layer: Layer, groups: int) -> Operand:
    x, conv = layer.input, layer.conv
    span = x.channels // conv.groups * groups
    if x.kind is Kind.BIT:
        fill = conv.pad_value if conv.window.is_padded else 0
        return Operand(True, x.plane, padded(x.channels), padded(span), fill)
    correction = conv.byte_offset - _outside(conv)
    return Operand(False, x.plane, x.channels, span, 0, conv.byte_scale, correction)


def _groups_in_bundle(conv: ops.Conv) -> int:
    """How many groups run as one dense product, with weights of zero between them.

    It is the fewest whose channels and filters both fill whole blocks.
    """
    common = math.gcd(CHANNEL_BLOCK, conv.weights.shape[1], conv.filters // conv.groups)
    return min(conv.groups, CHANNEL_BLOCK // common)


def _weight_rows(
    values: NDArray[np.int8], groups: int, bundled: int, span: int
) -> NDArray[np.int8]:
    """One row for each filter: tap after tap, `span` bytes each, with zeros wherever it is idle."""
    filters, terms = values.shape[:2]
    by_tap = values.reshape(groups, filters // groups, terms, -1).swapaxes(2, 3)
    spread = np.zeros((*by_tap.shape[:3], span), np.int8)
    for place in range(bundled):
        spread[place::bundled, ..., place * terms : (place + 1) * terms] = by_tap[place::bundled]
    rows = spread.reshape(filters, -1)
    depth = padded(rows.shape[1], tiles.DEEPEST)
    return np.pad(rows, [(0, padded(filters) - filters), (0, depth - rows.shape[1])])


def _comparisons(
    op: ops.Threshold, biases: NDArray[np.int64], pools_signs: bool
) -> tuple[NDArray[np.int8], NDArray[np.int32], NDArray[np.bool_]]:
    """A sign for each filter's weights, and the threshold and flip for its sums without bias.

    The kernel pools sums. That is also the pool of their signs if no comparison is flipped, so in
    that case a flipped filter is negated: x < t is -x >= 1 - t.
    """
    thresholds = op.whole_thresholds() - biases
    negated = op.flips & pools_signs
    return (
        np.where(negated, -1, 1).astype(np.int8),
        np.where(negated, 1 - thresholds, thresholds).astype(np.int32),
        op.flips ^ negated,
    )


def _flip_masks(flips: NDArray[np.bool_]) -> NDArray[np.int8]:
    """The bits whose XOR negates the flipped channels of one position."""
    return np.where(_per_channel(flips), 1 ^ -1, 0).astype(np.int8)


def _per_channel(array: np.ndarray) -> np.ndarray:
    """`array` with zeros for the channels that pad the last block."""
    result = np.zeros((padded(len(array)), *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    return result
