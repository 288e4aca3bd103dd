"""Kernels that pick, repeat or blend positions and channels.

A position's channels lie together, so moving positions moves whole strips, and so does taking a run
of channels. Any other choice of channels is known when the code is generated, and becomes shuffles
of vectors.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from signbit.compiler.codegen import Value
from signbit.compiler.codegen.ir import f32, i32, u8, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Position, Storage, StoredTensor, strip_width
from signbit.compiler.kernels.strips import WORD, Bits, Numbers, Strip
from signbit.compiler.kernels.tail import Tail, TailWriter
from signbit.graph import ops
from signbit.sizes import ceil_div

Resampling = ops.Gather | ops.DepthToSpace | ops.Resize | ops.PackBits

_MOST_SHUFFLED = 4096  # channels, whose shuffles are unrolled and whose results lie on the stack


def resample(context: Context, op: Resampling, source: StoredTensor, tail: Tail) -> None:
    """Generate the op's kernel."""
    match op:
        case ops.Gather():
            _gather(context, op, source, tail)
        case ops.DepthToSpace():
            _depth_to_space(context, op, source, tail)
        case ops.Resize():
            _resize(context, op, source, tail)
        case ops.PackBits():
            _pack_bits(context, source, tail)


class _Result:
    """The loops over a result's positions and strips, and the tail that takes each strip."""

    def __init__(self, context: Context, tail: Tail, copies_bits: bool = False) -> None:
        k, self.context = context.k, context
        self.type = tail.tensors[tail.source]
        self.width = strip_width(k.target, self.type.channels, 4 if k.lanes > 1 else 1)
        if copies_bits and not tail.nodes and all(_holds_signs(x) for _, x in tail.stores):
            self.width = max(self.width, WORD)  # even on a chip with no vectors
        self.finish = TailWriter(context, tail, self.width)

    def positions(self) -> Iterator[Position]:
        return self.context.positions(self.type.plane)

    def channels(self) -> Iterator[Any]:
        return self.context.k.range(0, self.type.channels, self.width)


def _gather(context: Context, op: ops.Gather, source: StoredTensor, tail: Tail) -> None:
    k, (picked, *plane) = context.k, op.indices
    on_planes = ops.Gather((picked, *[None] * (2 - len(plane)), *plane))  # a series is one row
    channels, rows, columns = on_planes.arrays((source.layout.channels, *source.layout.plane))
    row, column, start = _lookup(context, rows), _lookup(context, columns), int(channels[0])
    is_run = bool((np.diff(channels) == 1).all())
    result = _Result(context, tail, is_run and _holds_signs(source))
    width, channels = result.width, np.pad(channels, (0, -len(channels) % result.width), "edge")

    def positions() -> Iterator[tuple[Position, Position]]:
        return ((at, Position(at.sample, row(at.y), column(at.x))) for at in result.positions())

    if is_run:
        for at, origin in positions():
            for channel in result.channels():
                result.finish(_run(source, origin, start + channel, start, width), at, channel)
    elif k.lanes > 1 and len(channels) <= _MOST_SHUFFLED:
        staged = k.on_stack(f32 if source.buffer.element == f32 else i32, len(channels))
        for at, origin in positions():
            for offset in range(0, len(channels), k.lanes):
                staged[offset] = _shuffled(source, origin, channels[offset : offset + k.lanes])
            for channel in result.channels():
                result.finish(Numbers.load(staged, channel, width), at, channel)
    else:
        index = _lookup(context, channels)
        for at, origin in positions():
            for channel in result.channels():
                values = [source.element(origin, index(channel + lane)) for lane in range(width)]
                vectors = [k.vector(values[n : n + k.lanes]) for n in range(0, width, k.lanes)]
                result.finish(Numbers(vectors), at, channel)


def _depth_to_space(
    context: Context, op: ops.DepthToSpace, source: StoredTensor, tail: Tail
) -> None:
    result, (down, across) = _Result(context, tail, _holds_signs(source)), op.block
    count = result.type.channels
    for at in result.positions():
        origin = Position(at.sample, at.y // down, at.x // across)
        start = (at.y % down * across + at.x % across) * count
        for channel in result.channels():
            result.finish(_run(source, origin, start + channel, count, result.width), at, channel)


def _resize(context: Context, op: ops.Resize, source: StoredTensor, tail: Tail) -> None:
    k, result = context.k, _Result(context, tail)
    rows, columns = (
        [context.constant(x.astype(np.uint32) if x.dtype.kind == "i" else x) for x in tables]
        for tables in map(op.neighbours, (0, 1), source.layout.plane)
    )

    def blend(first: list[Value], second: list[Value], weight: Value) -> list[Value]:
        pairs = zip(first, second, strict=True)
        return [k.multiply_add(b, weight, a * (1 - weight)) for a, b in pairs]

    def load(sample: Any, y: Value, x: Value, channel: Any) -> list[Value]:
        at = Position(sample, y.to(k.index), x.to(k.index))
        return source.load(at, channel, result.width).numbers(f32)

    for at in result.positions():
        top, bottom, down = (table[at.y] for table in rows)
        left, right, across = (table[at.x] for table in columns)
        for channel in result.channels():
            upper, lower = (
                blend(load(at.sample, y, left, channel), load(at.sample, y, right, channel), across)
                for y in (top, bottom)
            )
            result.finish(Numbers(blend(upper, lower, down)), at, channel)


def _pack_bits(context: Context, source: StoredTensor, tail: Tail) -> None:
    """Bits lie in little-endian words, so their bytes are the result."""
    result = _Result(context, tail)
    for at in result.positions():
        for channel in result.channels():
            result.finish(Numbers.load(source.at(at).view(u8), channel, result.width), at, channel)


def _holds_signs(x: StoredTensor) -> bool:
    return x.layout.storage is Storage.BITS and not x.layout.code_bits


def _run(source: StoredTensor, at: Position, start: Any, multiple: int, width: int) -> Strip:
    """The strip from channel `start`, which lies whole strips past a multiple of `multiple`."""
    if not _holds_signs(source) or multiple % min(width, WORD) == 0:
        return source.load(at, start, width)
    k, words = source.buffer.address.k, source.at(at).at(start // WORD)
    shift = k.typed(start % WORD, k.index).to(u32)
    pairs = [(words[n], words[n + 1]) for n in range(ceil_div(width, WORD))]
    # In two steps, as one shift by a whole word would be undefined.
    return Bits([low >> shift | high << 1 << (WORD - 1 - shift) for low, high in pairs], width)


def _shuffled(source: StoredTensor, at: Position, channels: np.ndarray) -> Value:
    """A vector of these channels, merged from the source's vectors that hold them."""
    lanes = len(channels)
    numbers, places = np.divmod(channels, lanes)
    vectors = {
        n: source.load(at, n * lanes, lanes).numbers()[0] for n in np.unique(numbers).tolist()
    }
    merged = vectors[numbers[0]]
    for number, vector in vectors.items():
        order = np.where(numbers == number, lanes + places, np.arange(lanes))
        merged = merged.shuffle(order.tolist(), vector)
    return merged


def _lookup(context: Context, indices: np.ndarray) -> Callable[[Any], Any]:
    """A function from a place to its index, which needs no table for a slice or an even repeat."""
    first, places = int(indices[0]), np.arange(len(indices))
    step = int(indices[-1] - first) // max(1, len(indices) - 1)
    if step >= 0 and (indices == first + places * step).all():
        return lambda place: place * step + first
    repeats = int((indices == first).sum())
    if (indices == first + places // repeats).all():
        return lambda place: place // repeats + first
    table = context.constant(indices.astype(np.uint32))
    return lambda place: table[place].to(context.k.index)
