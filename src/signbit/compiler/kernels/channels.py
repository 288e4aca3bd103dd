"""Kernels that combine each position's channels: softmax, and their sum or maximum."""

import math
import operator
from collections.abc import Iterator
from typing import Any

from signbit.compiler.codegen import Builder, Value
from signbit.compiler.codegen.ir import f32, i32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.elementary import exp, log
from signbit.compiler.kernels.layout import Position, StoredTensor
from signbit.compiler.kernels.strips import Numbers, reduce_lanes
from signbit.compiler.kernels.tail import Tail, TailWriter
from signbit.graph import ops


def softmax(context: Context, op: ops.Softmax, source: StoredTensor, tail: Tail) -> None:
    k, layout = context.k, source.layout
    finish = TailWriter(context, tail, k.lanes)
    for at in context.positions(layout.plane):
        largest, total = (k.variable(start, f32.vector(k.lanes)) for start in (-math.inf, 0))
        for _, x in _vectors(k, source, at):
            largest.set(k.max(largest, x))
        shift = reduce_lanes(k.max, largest)
        for _, x in _vectors(k, source, at):
            total += exp(k, x - shift)
        divisor = reduce_lanes(operator.add, total)
        log_divisor = log(k, divisor)
        for channel, x in _vectors(k, source, at):
            result = x - shift - log_divisor if op.log else exp(k, x - shift) / divisor
            finish(Numbers([result]), at, channel)


def reduce(context: Context, op: ops.ReduceChannels, source: StoredTensor, tail: Tail) -> None:
    k, layout = context.k, source.layout
    combine, neutral = (operator.add, 0.0) if op.kind == "sum" else (k.max, -math.inf)
    finish = TailWriter(context, tail, k.lanes)
    for at in context.positions(layout.plane):
        result = k.variable(neutral, f32.vector(k.lanes))
        for _, x in _vectors(k, source, at, neutral):
            result.set(combine(result, x))
        finish(Numbers([reduce_lanes(combine, result.get()).broadcast(k.lanes)]), at, 0)


def _vectors(
    k: Builder, source: StoredTensor, at: Position, fill: float = -math.inf
) -> Iterator[tuple[Any, Value]]:
    """Loop over a position's channels, with `fill` in the lanes past the last."""
    lane_numbers = k.constant(tuple(range(k.lanes)), i32.vector(k.lanes))
    for channel in k.range(0, source.layout.channels, k.lanes):
        (x,) = source.load(at, channel, k.lanes).numbers(f32)
        left = k.typed(source.layout.channels - channel, k.index).to(i32)
        yield channel, k.select(lane_numbers < left, x, fill)
