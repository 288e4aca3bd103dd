"""Softmax over channels. The exponential and logarithm are polynomials, as bundles have no libm."""

import math
from collections.abc import Iterator
from typing import Any

from signbit.compiler.codegen import Builder, Value
from signbit.compiler.codegen.ir import f32, i32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Position, StoredTensor
from signbit.compiler.kernels.strips import Numbers, reduce_lanes
from signbit.compiler.kernels.tail import Tail, TailWriter
from signbit.graph import ops

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_LOWEST_POWER = -88.0  # whose exponential comes out as exactly zero


def softmax(context: Context, op: ops.Softmax, source: StoredTensor, tail: Tail) -> None:
    k, layout = context.k, source.layout
    finish = TailWriter(context, tail, k.lanes)
    for index in context.share(context.samples * layout.positions):
        at = Position.at(index, layout.plane)
        largest, total = (k.variable(start, f32.vector(k.lanes)) for start in (-math.inf, 0))
        for _, x in _vectors(k, source, at):
            largest.set(k.max(largest, x))
        shift = reduce_lanes(k.max, largest)
        for _, x in _vectors(k, source, at):
            total += _exp(k, x - shift)
        divisor = reduce_lanes(lambda a, b: a + b, total)
        log_divisor = _log(k, divisor)
        for channel, x in _vectors(k, source, at):
            result = x - shift - log_divisor if op.log else _exp(k, x - shift) / divisor
            finish(Numbers([result]), at, channel)


def _vectors(k: Builder, source: StoredTensor, at: Position) -> Iterator[tuple[Any, Value]]:
    """Loop over a position's channels, with minus infinity in the lanes past the last."""
    lane_numbers = k.constant(tuple(range(k.lanes)), i32.vector(k.lanes))
    for channel in k.range(0, source.layout.channels, k.lanes):
        (x,) = source.load(at, channel, k.lanes).numbers(f32)
        left = k.typed(source.layout.channels - channel, k.index).to(i32)
        yield channel, k.select(lane_numbers < left, x, -math.inf)


def _exp(k: Builder, x: Value) -> Value:
    """e^x for x <= 0, as 2^n times a series in what is left."""
    x = k.max(x, _LOWEST_POWER)
    n = (x * math.log2(math.e) - 0.5).to(i32)
    # Taking log(2) in two parts keeps the first product exact.
    rest = x - n.to(f32) * 0.693359375 - n.to(f32) * (math.log(2) - 0.693359375)
    power = ((n + _EXPONENT_BIAS) << _MANTISSA_BITS).view(f32)
    return power * _polynomial(k, rest, [1 / math.factorial(term) for term in range(8)])


def _log(k: Builder, x: Value) -> Value:
    """log(x) for x >= 1, from its exponent and the series of atanh."""
    n = (x.view(i32) >> _MANTISSA_BITS) - _EXPONENT_BIAS
    mantissa = (x.view(i32) - (n << _MANTISSA_BITS)).view(f32)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(k, ratio * ratio, [2 / odd for odd in range(1, 16, 2)])
    return n.to(f32) * math.log(2) + ratio * series


def _polynomial(k: Builder, x: Value, coefficients: list[float]) -> Value:
    total = k.constant(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = k.multiply_add(total, x, coefficient)
    return total
