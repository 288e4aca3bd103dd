"""Kernels that take each channel by itself: pools, padding, and a tail with nothing ahead of it."""

from collections.abc import Iterator
from typing import Any

from signbit.compiler.codegen import Builder, Value
from signbit.compiler.codegen.ir import f32, i32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Position, StoredTensor, strip_width
from signbit.compiler.kernels.strips import Numbers, RunningMaximum, Strip
from signbit.compiler.kernels.tail import Tail, TailWriter
from signbit.graph import Window, ops

Pool = ops.MaxPool | ops.AvgPool | ops.Pad


def pool(context: Context, op: Pool | None, source: StoredTensor, tail: Tail) -> None:
    """Generate a pool or a pad, or with no op hand the source to the tail as it is."""
    k, result = context.k, tail.tensors[tail.source]
    width = strip_width(k.target, result.channels, 4 if k.lanes > 1 else 1)
    finish = TailWriter(context, tail, width)
    for at in context.positions(result.plane):
        for channel in k.range(0, result.channels, width):
            strip: Strip
            if op is None:
                strip = source.load(at, channel, width)
            elif isinstance(op, ops.MaxPool):
                maximum = RunningMaximum(k, width, result.grid)
                for tap in _taps(k, op.window, source, at):
                    maximum.include(source.load(tap, channel, width))
                strip = maximum.strip
            else:
                strip = _average(k, op, source, at, channel, width)
            finish(strip, at, channel)


def add_up(context: Context, op: ops.Conv, totals: StoredTensor, tail: Tail) -> None:
    """Generate a sum over all positions, whose source was added up as it was written."""
    finish, at = TailWriter(context, tail, 1), Position(0, 0, 0)
    for channel in context.k.range(op.filters):
        (total,) = totals.load(at, channel, 1).numbers(i32)
        finish(Numbers([total * op.byte_scale + op.byte_offset * op.fan_in]), at, channel)


def _average(
    k: Builder,
    op: ops.AvgPool | ops.Pad,
    source: StoredTensor,
    at: Position,
    channel: Any,
    width: int,
) -> Strip:
    totals = [k.variable(0, f32.vector(k.lanes)) for _ in range(0, width, k.lanes)]
    count = k.variable(0, f32)
    for tap in _taps(k, op.window, source, at):
        vectors = source.load(tap, channel, width).numbers(f32)
        for total, vector in zip(totals, vectors, strict=True):
            total += vector
        count += 1
    if isinstance(op, ops.Pad):
        return Numbers([total + (1 - count) * op.value for total in totals])
    divisor = op.window.taps if op.count_padding or not op.window.is_padded else count
    return Numbers([total / divisor for total in totals])


def _taps(k: Builder, window: Window, source: StoredTensor, at: Position) -> Iterator[Position]:
    """Loop over the places in a window that lie inside the source."""
    for y in _along(k, window, 0, at.y, source.layout.plane[0]):
        for x in _along(k, window, 1, at.x, source.layout.plane[1]):
            yield Position(at.sample, y, x)


def _along(k: Builder, window: Window, axis: int, output: Any, length: int) -> Iterator[Value]:
    corner = k.typed(output * window.stride[axis] - window.before[axis], k.index)
    for tap in k.range(window.size[axis]):
        coordinate = corner + tap * window.dilation[axis]
        if window.before[axis] or window.after[axis]:
            # Indices are unsigned, so one that lies before the start has wrapped past the end.
            with k.when(
                coordinate < length, 1 - window.before[axis] / (length + window.span(axis))
            ):
                yield coordinate
        else:
            yield coordinate
