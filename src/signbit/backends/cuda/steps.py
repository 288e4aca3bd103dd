"""Each kernel with its parameters on the device, ready to launch.

A step is called with its input. It returns a new tensor, or fills `out`, which an earlier call with
at least as many samples returned. A binary is kept once its first results have been checked.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from signbit.backends.cuda import compiler, first_run, kernels, tiles
from signbit.backends.cuda.fusion import FusedConv
from signbit.backends.cuda.layout import (
    CHANNEL_BLOCK,
    Encoding,
    Operand,
    Shape,
    Strided,
    Tile,
    padded,
)
from signbit.graph import BIT, Tensor, Window, ops, reference
from signbit.sizes import ceil_div

_REMEDY = "Use device='cpu'"


class TensorCoreProduct:
    """A fused layer that reads bytes, or bits in `encoding`.

    With `packs`, it writes signs in that encoding too. Otherwise it writes a tensor for torch.
    """

    def __init__(
        self, layer: FusedConv, encoding: Encoding, packs: bool, device: torch.device
    ) -> None:
        conv, tail = layer.conv, layer.tail
        self._layer, self._encoding, self._packs = layer, encoding, packs
        reads = encoding if layer.input.grid == BIT else Encoding.INT8
        writes = encoding if packs else Encoding.INT8
        self._build = compiler.build if reads is Encoding.INT8 else compiler.build_one_bit
        self._binaries: dict[tuple[Tile, bool], Any] = {}
        self.name = f"{reads.instruction} tensor cores"

        values = np.asarray(conv.values(), np.int8)
        biases = _biases(layer, values)
        if isinstance(tail, ops.Threshold):
            signs, thresholds, flips = _comparisons(tail, biases, layer.pools_signs)
            values = values * signs[:, None, None, None]
            vectors = [_per_channel(thresholds), _flip_masks(flips, writes)]
        else:
            affine = np.tile(np.array([1, 0], np.float32), (conv.filters, 1))
            if tail is not None:
                affine = np.stack([tail.scales, tail.offsets], 1)
            vectors = [_per_channel(biases.astype(np.int32)), _per_channel(affine)]

        groups = _groups_in_bundle(conv)
        operand = _operand(layer, reads, groups)
        weights = _weight_rows(values, conv.groups, groups, operand.span, reads)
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
            packing=writes.value if isinstance(tail, ops.Threshold) else 0,
        )
        self.sample_bytes = _sample_bytes(layer.output, self.shape.packing)

    def __call__(self, x: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
        shape, output = self.shape, self._layer.output
        # Another product writes floats, even where they are within a byte's range.
        x = (x if shape.operand.is_bits else x.to(torch.uint8)).contiguous()
        if out is None:
            out = _empty(x, output, shape.packing)
            if not self._packs:
                out = out[..., : shape.filters].movedim(-1, 1)
                out = out.view(x.shape[0], *output.shape)
        positions = x.shape[0] * shape.pooled_plane[0] * shape.pooled_plane[1]
        tile = tiles.choose(shape, positions)
        args = (x, out, positions, *self._parameters, shape, tile)
        key = (tile, x.data_ptr() % 16 == 0)  # aligned input gets wide loads
        binary = self._binaries.get(key)
        if is_new := binary is None:
            options = {"num_warps": tile.warps, "num_stages": tile.stages}
            binary = self._build(kernels.product, *args, **options)
        binary[tiles.count(shape, positions, tile), 1, 1](*args)
        if is_new:
            what = f"the kernel of layer {self._layer.nodes[0].name!r}"
            first_run.check((x.device, shape, key), lambda: self._is_right(x, out), what, _REMEDY)
            self._binaries[key] = binary
        return out

    def _is_right(self, x: torch.Tensor, out: torch.Tensor) -> bool:
        layer = self._layer
        values, found = first_run.samples(x, len(x)), first_run.samples(out, len(x))
        if layer.input.grid == BIT:
            values = _unpacked(values, layer.input, self._encoding)
        if self._packs:
            found = _unpacked(found, layer.output, self._encoding)
        return np.array_equal(found, layer.reference(values), equal_nan=True)


class Encode:
    """A threshold that reads any tensor of torch's and writes signs in `encoding`."""

    name = "compare and pack"
    ROWS = 32

    def __init__(
        self, op: ops.Threshold, tensor: Tensor, encoding: Encoding, device: torch.device
    ) -> None:
        self._op, self._output, self._encoding = op, tensor, encoding
        vectors = (_per_channel(op.thresholds[:, 0]), _flip_masks(op.flips, encoding))
        self._parameters = [torch.tensor(vector, device=device) for vector in vectors]
        self._binaries: dict[tuple[Strided, bool], Any] = {}
        self.sample_bytes = _sample_bytes(tensor, encoding.value)

    def __call__(self, x: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
        if out is None:
            out = _empty(x, self._output, self._encoding.value)
        x = x.reshape(x.shape[0], self._output.channels, -1)
        samples, channels, each = x.shape
        layout = Strided(channels, each, x.stride(), self._encoding.value)
        args = (x, out, samples * each, *self._parameters, layout, self.ROWS)
        key = (layout, x.data_ptr() % 16 == 0)
        binary = self._binaries.get(key)
        if is_new := binary is None:
            binary = compiler.build(kernels.encode, *args)
        blocks = ceil_div(samples * each, self.ROWS) * padded(channels) // CHANNEL_BLOCK
        binary[blocks, 1, 1](*args)
        if is_new:
            what = "the kernel that packs signs"
            first_run.check((x.device, x.dtype, key), lambda: self._is_right(x, out), what, _REMEDY)
            self._binaries[key] = binary
        return out

    def _is_right(self, x: torch.Tensor, out: torch.Tensor) -> bool:
        values = first_run.samples(x, len(x)).astype(np.float32)
        found = _unpacked(first_run.samples(out, len(x)), self._output, self._encoding)
        return np.array_equal(found, reference.apply(self._op, [values], self._output))


def _unpacked(packed: np.ndarray, tensor: Tensor, encoding: Encoding) -> np.ndarray:
    """Packed signs as +1 and -1, in the shape of `tensor`."""
    signs = encoding.unpack(packed)[..., : tensor.channels]
    return np.moveaxis(signs, -1, 1)


def _empty(batch: torch.Tensor, tensor: Tensor, packing: int) -> torch.Tensor:
    """Room for a batch's results, channels-last: signs, or floats if `packing` is 0."""
    width = padded(tensor.channels) // packing if packing else tensor.channels
    dtype = torch.int8 if packing else torch.float32
    return batch.new_empty((batch.shape[0], *tensor.shape[1:], width), dtype=dtype)


def _sample_bytes(tensor: Tensor, packing: int) -> int:
    if packing:
        return math.prod(tensor.plane) * padded(tensor.channels) // packing
    return 4 * tensor.size


def _biases(layer: FusedConv, values: NDArray[np.int8]) -> NDArray[np.int64]:
    """What the kernel's sums lack, for each filter. It multiplies bytes as x - 128."""
    conv = layer.conv
    each = 128 * conv.byte_scale + _outside(conv) if layer.input.grid != BIT else 0
    return each * values.sum((1, 2, 3), np.int64)


def _outside(conv: ops.Conv) -> int:
    """The operand that a byte of 0 is taken for. That is what a load gives outside the image."""
    return conv.pad_value if conv.window.is_padded else conv.byte_offset


def _operand(layer: FusedConv, encoding: Encoding, groups: int) -> Operand:
    x, conv = layer.input, layer.conv
    terms = x.channels // conv.groups
    if x.grid == BIT:
        width, span = (padded(count) // encoding.value for count in (x.channels, groups * terms))
        fill = encoding.byte_of(conv.pad_value if conv.window.is_padded else 0)
        return Operand(True, encoding.value, x.plane, width, span, terms, fill)
    span, correction = groups * terms, conv.byte_offset - _outside(conv)
    return Operand(False, 1, x.plane, x.channels, span, terms, 0, conv.byte_scale, correction)


def _groups_in_bundle(conv: ops.Conv) -> int:
    """How many groups run as one dense product, with weights of zero between them.

    It is the fewest whose channels and filters both fill whole blocks.
    """
    common = math.gcd(CHANNEL_BLOCK, conv.weights.shape[1], conv.filters // conv.groups)
    return min(conv.groups, CHANNEL_BLOCK // common)


def _weight_rows(
    values: NDArray[np.int8], groups: int, bundled: int, span: int, encoding: Encoding
) -> NDArray[np.int8]:
    """One row for each filter: tap after tap, `span` bytes each, with zeros wherever it is idle."""
    filters, terms = values.shape[:2]
    by_tap = values.reshape(groups, filters // groups, terms, -1).swapaxes(2, 3)
    spread = np.zeros((*by_tap.shape[:3], span * encoding.value), np.int8)
    for place in range(bundled):
        spread[place::bundled, ..., place * terms : (place + 1) * terms] = by_tap[place::bundled]
    rows = encoding.pack(spread).reshape(filters, -1)
    return _per_channel(np.pad(rows, [(0, 0), (0, -rows.shape[1] % tiles.DEEPEST)]))


def _comparisons(
    op: ops.Threshold, biases: NDArray[np.int64], pools_signs: bool
) -> tuple[NDArray[np.int8], NDArray[np.int32], NDArray[np.bool_]]:
    """A sign for each filter's weights, and the threshold and flip for its sums without bias.

    The kernel pools sums. That is also the pool of their signs if no comparison is flipped, so in
    that case a flipped filter is negated: x < t is -x >= 1 - t.
    """
    thresholds = op.whole_thresholds()[:, 0] - biases
    negated = op.flips & pools_signs
    return (
        np.where(negated, -1, 1).astype(np.int8),
        np.where(negated, 1 - thresholds, thresholds).astype(np.int32),
        op.flips ^ negated,
    )


def _flip_masks(flips: NDArray[np.bool_], encoding: Encoding) -> NDArray[np.int8]:
    """The bits whose XOR negates the flipped channels of one position."""
    signs = np.where(_per_channel(flips), -1, 1).astype(np.int8)
    return encoding.pack(signs) ^ np.int8(encoding.byte_of(1))


def _per_channel(array: np.ndarray) -> np.ndarray:
    """`array` with zeros for the channels that pad the last block."""
    return np.pad(array, [(0, padded(len(array)) - len(array))] + [(0, 0)] * (array.ndim - 1))
