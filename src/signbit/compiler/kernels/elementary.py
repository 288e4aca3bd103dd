"""Elementary functions from sums and products, because bundles have no libm."""

import math

from signbit.compiler.codegen import Builder, Value
from signbit.compiler.codegen.ir import f32, i32

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_LOWEST_POWER = -88.0  # whose exponential comes out as exactly zero
_TANH_SERIES = [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835]  # in x squared; within rounding below 1/4
_NAN_BITS = 0x7FC00000


def exp(k: Builder, x: Value) -> Value:
    """e^x for x <= 0, as 2^n times a series in what is left."""
    x = k.max(x, _LOWEST_POWER)
    n = (x * math.log2(math.e) - 0.5).to(i32)
    # Taking log(2) in two parts keeps the first product exact.
    rest = x - n.to(f32) * 0.693359375 - n.to(f32) * (math.log(2) - 0.693359375)
    power = ((n + _EXPONENT_BIAS) << _MANTISSA_BITS).view(f32)
    return power * _polynomial(k, rest, [1 / math.factorial(term) for term in range(8)])


def log(k: Builder, x: Value) -> Value:
    """log(x) for x >= 1, from its exponent and the series of atanh."""
    n = (x.view(i32) >> _MANTISSA_BITS) - _EXPONENT_BIAS
    mantissa = (x.view(i32) - (n << _MANTISSA_BITS)).view(f32)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(k, ratio * ratio, [2 / odd for odd in range(1, 16, 2)])
    return n.to(f32) * math.log(2) + ratio * series


def sigmoid(k: Builder, x: Value) -> Value:
    small = exp(k, k.min(x, 0 - x))
    return k.select(x < 0, small, 1) / (1 + small)


def tanh(k: Builder, x: Value) -> Value:
    """From the exponential, and from its series near 0, where that would cancel."""
    small = exp(k, k.min(x, 0 - x) * 2)
    far = k.select(x < 0, small - 1, 1 - small) / (1 + small)
    return k.select(x * x < 1 / 16, x * _polynomial(k, x * x, _TANH_SERIES), far)


def sqrt(k: Builder, x: Value) -> Value:
    """Every chip with vectors has the instruction. The others take Heron's steps."""
    if k.lanes > 1:
        return k.sqrt(x)
    # Halving the exponent comes within 7%, and each step squares the error.
    root = ((x.view(i32) >> 1) + (_EXPONENT_BIAS << _MANTISSA_BITS - 1)).view(f32)
    for _ in range(3):
        root = (root + x / root) * 0.5
    return k.select(x > 0, root, k.select(x < 0, k.constant(_NAN_BITS, i32).view(f32), x))


def _polynomial(k: Builder, x: Value, coefficients: list[float]) -> Value:
    total = k.constant(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = k.multiply_add(total, x, coefficient)
    return total
