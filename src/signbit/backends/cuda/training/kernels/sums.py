"""The forward product: a convolution as a matrix product on tensor cores, with exact sums.

Row r of the left operand is the window at one position of one sample, gathered as it is loaded.
Signs are multiplied in int8 and summed in int32. A real input is split into two parts that TF32
holds, which is exact for whole numbers of up to 22 bits.
"""

from collections.abc import Hashable
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from signbit.backends.cuda.training.kernels.images import empty_images
from signbit.graph.tensor import Window

# About the number of multiprocessors of a large GPU: smaller tiles pay until each has one.
_ENOUGH_BLOCKS = 96


class _Shape(NamedTuple):
    plane: tuple[int, int]
    output_plane: tuple[int, int]
    channels: int  # in one group
    filters: int  # in one group
    groups: int
    window: Window
    padding_value: int


class _Tile(NamedTuple):
    rows: int
    filters: int
    depth: int


def convolve(
    x: Tensor, weight: Tensor, dtype: torch.dtype, window: Window, groups: int, padding_value: int
) -> tuple[Tensor, Hashable]:
    """The sums of an int8 or float32 input under int8 weights, in a type that holds them.

    The second result tells apart the compiled kernels that may have made them.
    """
    plane = (x.shape[2], x.shape[3])
    height, width = window.output_plane(plane)
    filters, channels = len(weight) // groups, weight.shape[1]
    shape = _Shape(plane, (height, width), channels, filters, groups, window, padding_value)
    rows = len(x) * height * width
    sums = empty_images((len(x), len(weight), height, width), dtype, x.device)
    tile = _choose_tile(rows, shape, x.element_size())
    warps = 8 if tile.rows > 64 else 4
    _convolve[(_blocks(rows, shape, tile),)](
        x, weight, sums, rows, shape, tile, num_warps=warps, num_stages=3, enable_fp_fusion=True
    )
    return sums, (shape, tile, x.dtype, dtype)


def _choose_tile(rows: int, shape: _Shape, element_size: int) -> _Tile:
    def fitted(size: int, largest: int, smallest: int) -> int:
        return max(smallest, min(largest, triton.next_power_of_2(size)))

    fan_in = shape.channels * shape.window.taps
    for height, width, depth in ((128, 128, 128), (64, 64, 256), (64, 32, 256), (64, 16, 256)):
        tile = _Tile(
            height, fitted(shape.filters, width, 16), fitted(fan_in, depth // element_size, 32)
        )
        if _blocks(rows, shape, tile) >= _ENOUGH_BLOCKS:
            break
    return tile


def _blocks(rows: int, shape: _Shape, tile: _Tile) -> int:
    return triton.cdiv(rows, tile.rows) * triton.cdiv(shape.filters, tile.filters) * shape.groups


@triton.jit(do_not_specialize=["rows"])
def _convolve(x, weights, out, rows, SHAPE: tl.constexpr, TILE: tl.constexpr):
    WINDOW: tl.constexpr = SHAPE.window
    HEIGHT: tl.constexpr = SHAPE.plane[0]
    WIDTH: tl.constexpr = SHAPE.plane[1]
    OUT_HEIGHT: tl.constexpr = SHAPE.output_plane[0]
    OUT_WIDTH: tl.constexpr = SHAPE.output_plane[1]
    ALL_CHANNELS: tl.constexpr = SHAPE.channels * SHAPE.groups
    FAN_IN: tl.constexpr = SHAPE.channels * WINDOW.taps
    COLUMN_TILES: tl.constexpr = (SHAPE.filters + TILE.filters - 1) // TILE.filters
    ROWS: tl.constexpr = TILE.rows
    FILTERS: tl.constexpr = TILE.filters
    REAL: tl.constexpr = x.dtype.element_ty == tl.float32

    block = tl.program_id(0)
    column = block % COLUMN_TILES * FILTERS + tl.arange(0, FILTERS)
    group = block // COLUMN_TILES % SHAPE.groups
    row = block // (COLUMN_TILES * SHAPE.groups) * ROWS + tl.arange(0, ROWS)

    # Rows and filters past the end repeat the last one, which spares the loop two masks.
    position = tl.minimum(row, rows - 1)
    top = position // OUT_WIDTH % OUT_HEIGHT * WINDOW.stride[0] - WINDOW.before[0]
    left = position % OUT_WIDTH * WINDOW.stride[1] - WINDOW.before[1]
    corner = (position // (OUT_HEIGHT * OUT_WIDTH) * HEIGHT + top) * WIDTH + left
    x += corner * ALL_CHANNELS + group * SHAPE.channels
    weights += (group * SHAPE.filters + tl.minimum(column, SHAPE.filters - 1)) * FAN_IN

    sums = tl.zeros((ROWS, FILTERS), tl.float32 if REAL else tl.int32)
    for start in range(0, FAN_IN, TILE.depth):
        k = start + tl.arange(0, TILE.depth)
        if SHAPE.channels % TILE.depth == 0:  # one tap, so its arithmetic is done once
            tap = tl.full((TILE.depth,), start // SHAPE.channels, tl.int32)
            channel = k - tap * SHAPE.channels
        else:
            tap, channel = k // SHAPE.channels, k % SHAPE.channels
        down = tap // WINDOW.size[1] * WINDOW.dilation[0]
        across = tap % WINDOW.size[1] * WINDOW.dilation[1]
        used = (k < FAN_IN) | (FAN_IN % TILE.depth == 0)
        inside = used[None, :]
        if WINDOW.is_padded:
            inside &= (top[:, None] + down[None, :]).to(tl.uint32) < HEIGHT
            inside &= (left[:, None] + across[None, :]).to(tl.uint32) < WIDTH
        offset = (down * WIDTH + across) * ALL_CHANNELS + channel
        a = tl.load(x[:, None] + offset[None, :], inside, SHAPE.padding_value)
        w = tl.load(weights[None, :] + k[:, None], used[:, None], 0)
        if REAL:
            high = (a.to(tl.int32, bitcast=True) & -0x2000).to(tl.float32, bitcast=True)
            sums = tl.dot(high, w.to(tl.float32), sums, input_precision="tf32")
            sums = tl.dot(a - high, w.to(tl.float32), sums, input_precision="tf32")
        else:
            sums = tl.dot(a, w, sums, out_dtype=tl.int32)

    out += row[:, None] * (SHAPE.filters * SHAPE.groups) + group * SHAPE.filters + column[None, :]
    exists = (row < rows)[:, None] & (column < SHAPE.filters)[None, :]
    tl.store(out, sums.to(out.dtype.element_ty), exists)
