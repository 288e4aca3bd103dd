"""From floats to sign bits and gradient masks, and back."""

from dataclasses import dataclass
from typing import Any

from signbit.backends.cpu.training.kernels.vectors import (
    columns,
    flat,
    load_mask,
    magnitude,
    store_mask,
)
from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.codegen.ir import f32, i32, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Layout, Position, StoredTensor


@dataclass(frozen=True)
class Signing:
    """With dropout there are two copies of the signs, and a dropped sign is +1 in the first and -1
    in the second. The mean of their products is then the product with zeros in those places."""

    layout: Layout
    stochastic: bool = False
    dropout: float = 0.0


def pack_signs(
    context: Context,
    signing: Signing,
    x: Buffer,
    signs: Buffer,
    masks: Buffer,
    samples: Value,
    seed: Value,
) -> None:
    """Write the signs of `x`, and where its gradient passes. Both start out as zeros."""
    k, layout = context.k, signing.layout
    packed = StoredTensor(layout, signs)
    for index in context.share(samples * layout.positions):
        first = packed.at(Position.at(index, layout.plane))
        for channel, lanes in columns(k, layout.channels):
            start = index * layout.channels + channel
            values = x.load(start, lanes)
            passes = magnitude(values) <= 1
            if signing.stochastic:
                positive = values > _uniform(start, lanes, seed) * 2 - 1
            else:
                positive = values >= 0
            if signing.dropout:
                kept = _uniform(start, lanes, ~seed) >= signing.dropout
                store_mask(first.at(samples * layout.sample_pitch), channel, positive & kept)
                positive, passes = positive | ~kept, passes & kept
            store_mask(first, channel, positive)
            store_mask(masks.at(index * layout.pitch), channel, passes)


def select_by_bits(
    context: Context, layout: Layout, bits: Buffer, x: Buffer | None, result: Buffer, rows: Value
) -> None:
    """Write `x` where a bit is set and 0 elsewhere, or with no `x`, +1 and -1."""
    k = context.k
    for row in context.share(rows):
        for channel, lanes in columns(k, layout.channels):
            start = row * layout.channels + channel
            if_set, if_clear = (1, -1) if x is None else (x.load(start, lanes), 0)
            is_set = load_mask(bits.at(row * layout.pitch), channel, lanes)
            result[start] = k.select(is_set, if_set, if_clear, f32)


def approx_sign_gradient(
    context: Context, _: None, gradient: Buffer, x: Buffer, result: Buffer, count: Value
) -> None:
    for start, lanes in flat(context, count):
        slope = context.k.max(0, 2 - 2 * magnitude(x.load(start, lanes)))
        result[start] = gradient.load(start, lanes) * slope


def _uniform(start: Any, lanes: int, seed: Value) -> Value:
    """Numbers in [0, 1) that depend on the seed and on each element's index, not on the threads."""
    k = seed.k
    state = k.constant(tuple(range(lanes)), u32.vector(lanes)) + k.typed(start, k.index).to(u32)
    for key, multiplier in ((seed, 0x9E3779B1), (seed >> 32, 0x85EBCA6B), (seed >> 16, 0xC2B2AE35)):
        state = (state + key.to(u32)) * multiplier
        state ^= state >> 15
    return (state >> 8).view(i32).to(f32) * 2.0**-24
