"""Between the kernels' layout and *planes*: a plain row-major array with channels first.

The caller's input and scores are planes, and so is whatever is reshaped or permuted. These kernels
touch nothing outside such an array. Where a plane fills a vector, they transpose square tiles
of channels and positions in registers.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from signbit.compiler.codegen import Buffer, Builder, Value
from signbit.compiler.codegen.ir import f32, i16, i32, u8
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import (
    Position,
    StoredTensor,
    fill_zeros,
    strip_cases,
    strip_width,
)
from signbit.compiler.kernels.strips import Numbers
from signbit.compiler.kernels.tail import Tail, TailWriter
from signbit.sizes import ceil_div

_PIXELS_AT_ONCE = 16
_CHANNELS_AT_ONCE = 4


def from_planes(context: Context, planes: Buffer, tail: Tail, channels_last: bool = False) -> None:
    """Generate a kernel that hands planes of bytes or floats to a tail."""
    k, tensor = context.k, tail.tensors[tail.source]
    channels, positions = tensor.channels, tensor.size // tensor.channels
    if context.row is not None:
        _row_from_planes(context, planes, tail, (1, channels) if channels_last else (positions, 1))
        return
    match tail:
        case Tail(nodes=[], stores=[(_, result)]) if channels_last:
            if result.buffer.element == planes.element:
                _copy_rows(context, planes, result)
                return
        case Tail(nodes=[], stores=[(_, result)]) if _are_pixels(k, planes, result):
            _interleave_pixels(context, planes, result)
            return
    wide = f32 if planes.element == f32 else i32
    width = strip_width(k.target, channels, 2 if k.lanes > 1 else 1)
    finish = TailWriter(context, tail, width)
    run = _run_length(k, positions)
    tile = k.on_stack(wide, run * width)
    fill_zeros(tile, run * width)
    for sample, first in _runs(context, positions, run):
        corner = planes.at(sample * tensor.size + first * (channels if channels_last else 1))
        for channel in k.range(0, channels, width):
            if channels_last or positions == 1:
                for count in strip_cases(k, channel, width, channels):
                    for index, start in itertools.product(range(run), range(0, count, k.lanes)):
                        lanes = min(k.lanes, count - start)
                        values = corner.load(index * channels + channel + start, lanes)
                        tile[index * width + start] = values.to(wide)
            else:
                for start in k.range(0, min(width, channels), k.lanes):
                    rows = [k.min(channel + start + lane, channels - 1) for lane in range(k.lanes)]
                    loaded = [corner.load(row * positions, run).to(wide) for row in rows]
                    for index, column in enumerate(transposed(k, loaded)):
                        tile[index * width + start] = column
            for index in k.range(run):
                at = Position.at(sample * positions + first + index, tensor.plane)
                finish(Numbers.load(tile, index * width, width), at, channel)


def _row_from_planes(
    context: Context, planes: Buffer, tail: Tail, pitches: tuple[int, int]
) -> None:
    """One lane has nothing to transpose. `pitches` lead to the next channel and position."""
    k, tensor = context.k, tail.tensors[tail.source]
    wide, last = f32 if planes.element == f32 else i32, tensor.channels - 1
    width = min(_CHANNELS_AT_ONCE, 1 << last.bit_length())
    finish, row = TailWriter(context, tail, width), context.row * tensor.plane[1]
    for at in context.positions(tensor.plane):
        values = planes.at((row + at.x) * pitches[1])
        for channel in k.range(0, tensor.channels, width):
            own = [channel + index for index in range(width)]
            if tensor.channels % width:
                own = [k.min(each, last) for each in own]
            finish(Numbers([values[each * pitches[0]].to(wide) for each in own]), at, channel)


def _copy_rows(context: Context, planes: Buffer, result: StoredTensor) -> None:
    """With its channels last, an array differs from the kernels' layout only by the border."""
    k, (height, width) = context.k, result.layout.plane
    length = width * result.layout.channels
    run = min(k.lanes, length)
    for row in context.share(context.samples * height):
        destination = result.at(Position(row // height, row % height, 0))
        for start in k.range(0, length, run):
            at = k.min(start, length - run)
            destination[at] = planes.load(row * length + at, run)


def _are_pixels(k: Builder, planes: Buffer, result: StoredTensor) -> bool:
    """Whether a few channels of bytes stay whole. A square tile of them would be mostly empty."""
    is_narrow = result.layout.channels <= 4 and result.layout.plane[1] >= _PIXELS_AT_ONCE
    stays_whole = planes.element == u8 and result.buffer.element in (u8, i16)
    return k.lanes > 1 and stays_whole and is_narrow


def _interleave_pixels(context: Context, planes: Buffer, result: StoredTensor) -> None:
    k, layout, run = context.k, result.layout, _PIXELS_AT_ONCE
    channels, (height, width) = layout.channels, layout.plane
    order = [channel * run + pixel for pixel in range(run) for channel in range(channels)]
    for row in context.share(context.samples * height):
        for start in k.range(0, width, run):
            at = Position(row // height, row % height, k.min(start, width - run))
            corner = planes.at(at.sample * channels * layout.positions + at.y * width + at.x)
            a, b, c, d = (corner.load(n % channels * layout.positions, run) for n in range(4))
            both = range(2 * run)
            pixels = a.shuffle(both, b).shuffle(order, c.shuffle(both, d))
            result.at(at)[0] = pixels.to(result.buffer.element)


def to_planes(context: Context, source: StoredTensor, planes: Buffer) -> None:
    """Generate a kernel that writes an activation as planes."""
    k, layout = context.k, source.layout
    channels, positions = layout.channels, layout.positions
    run = _run_length(k, positions)
    tile = k.on_stack(f32, k.lanes * run)
    for sample, first in _runs(context, positions, run):
        corner = planes.at(sample * channels * positions + first)
        places = [
            Position.at(sample * positions + first + index, layout.plane) for index in range(run)
        ]
        for channel in k.range(0, channels, k.lanes):
            loaded = [source.load(at, channel, k.lanes).numbers(f32)[0] for at in places]
            for lane, row in enumerate(transposed(k, loaded)):
                tile[lane * run] = row
            for lane in k.range(k.min(channels - channel, k.lanes)):
                corner[(channel + lane) * positions] = tile.load(lane * run, run).to(planes.element)


def permute(
    context: Context, source: Buffer, shape: Sequence[int], axes: Sequence[int], result: Buffer
) -> None:
    """Generate a copy of planes of `shape` with their axes reordered."""
    k, size = context.k, math.prod(shape)

    def copy(rest: Sequence[int], source: Buffer, result: Buffer) -> None:
        if not rest:
            result[0] = source[0].to(result.element)
            return
        pitch, result_pitch = math.prod(shape[rest[0] + 1 :]), math.prod(shape[a] for a in rest[1:])
        for index in k.range(shape[rest[0]]):
            copy(rest[1:], source.at(index * pitch), result.at(index * result_pitch))

    for sample in context.share(context.samples):
        copy(axes, source.at(sample * size), result.at(sample * size))


def _run_length(k: Builder, positions: int) -> int:
    """How many positions are moved together: a power of two."""
    return min(k.lanes, 2 ** int(math.log2(positions)))


def _runs(context: Context, positions: int, run: int) -> Iterator[tuple[Any, Any]]:
    """Loop over samples and the starts of runs. A plane's last run overlaps the one before."""
    runs = ceil_div(positions, run)
    if positions % run == 0:
        for index in context.share(context.samples * runs):
            yield index // runs, index % runs * run
        return
    # One thread must do both of the runs that overlap.
    for index in context.share(context.samples * (runs - 1)):
        start = index % (runs - 1)
        for number in context.k.range(start, start + 1 + (start + 1) // (runs - 1)):
            yield index // (runs - 1), context.k.min(number * run, positions - run)


def transposed(k: Builder, rows: list[Value]) -> list[Value]:
    """The columns of a matrix whose sides are powers of two."""
    count, length = len(rows), rows[0].type.lanes
    if length == 1:
        return [k.vector(rows)]
    # Each round interleaves the two halves of the matrix, read row after row.
    mixed = [lane // 2 + lane % 2 * length for lane in range(2 * length)]
    for _ in range(int(math.log2(count))):
        pairs = zip(rows[: count // 2], rows[count // 2 :], strict=True)
        rows = [a.shuffle(half, b) for a, b in pairs for half in (mixed[:length], mixed[length:])]
    if count <= length:
        return [
            row.shuffle(range(at, at + count)) if count < length else row
            for row in rows
            for at in range(0, length, count)
        ]
    while len(rows) > length:
        whole = range(2 * rows[0].type.lanes)
        rows = [a.shuffle(whole, b) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    return rows
