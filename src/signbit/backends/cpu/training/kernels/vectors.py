"""What the training kernels do with a vector of 16 floats, or with what is left of one."""

import math
from collections.abc import Iterator
from typing import Any

from signbit.compiler.codegen import Buffer, Builder, Value
from signbit.compiler.codegen.ir import f32, i32, u16, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.tail import ROUNDER

COLUMNS = 16  # floats in a cache line

_ONE = 1 << 23
# Adding this carries into the exponent just when the significand is above sqrt(2).
_CARRY = 2 * _ONE - 1 - math.isqrt(2 * _ONE * _ONE)


def columns(k: Builder, count: int) -> Iterator[tuple[Any, int]]:
    """Loop over `count` channels: the start and the lanes of each vector."""
    return k.in_turns(count, COLUMNS)


def flat(context: Context, count: Value) -> Iterator[tuple[Any, int]]:
    """The same for a call's share of an array whose length is known only when it runs."""
    for vector in context.share(count // COLUMNS):
        yield vector * COLUMNS, COLUMNS
    for _ in context.first_share():
        for index in context.k.range(count - count % COLUMNS, count):
            yield index, 1


def load(buffer: Buffer, start: Any, lanes: int) -> Value:
    """So many elements, with zeros to fill the vector."""
    vector = buffer.load(start, lanes)
    if lanes == COLUMNS:
        return vector
    zeros = vector.k.constant(0, vector.type)
    return vector.shuffle([min(lane, lanes) for lane in range(COLUMNS)], zeros)


def store(buffer: Buffer, start: Any, vector: Value, lanes: int) -> None:
    buffer[start] = vector if lanes == COLUMNS else vector.shuffle(range(lanes))


def per_channel(vector: Buffer, length: int, channel: Any, lanes: int) -> Value:
    """From a vector that has a number for each channel, or one for all."""
    return vector[0].broadcast(COLUMNS) if length == 1 else load(vector, channel, lanes)


def load_mask(words: Buffer, channel: Any) -> Value:
    """The bits of the vector of channels that starts at a multiple of `COLUMNS`."""
    return words.address.k.bits_to_mask(words.view(u16)[channel // COLUMNS].to(u32), COLUMNS)


def store_mask(words: Buffer, channel: Any, mask: Value, lanes: int) -> None:
    words.view(u16)[channel // COLUMNS] = (mask.k.mask_to_bits(mask) & (1 << lanes) - 1).to(u16)


def nearest(x: Value) -> Value:
    """The nearest whole number, or the even one of two, for magnitudes below 2^22."""
    return x + ROUNDER - ROUNDER


def magnitude(x: Value) -> Value:
    return (x.view(i32) & 0x7FFFFFFF).view(f32)


def ap2(x: Value) -> Value:
    """`signbit.nn.ap2`, for anything but NaN."""
    k = x.k
    is_denormal = magnitude(x) < 2.0**-126
    rounded = ((k.select(is_denormal, x * _ONE, x).view(i32) + _CARRY) & -_ONE).view(f32)
    return k.select(is_denormal, rounded * (1 / _ONE), rounded)
