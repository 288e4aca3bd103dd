"""Max-pooling and batch norm in training, forward and backward.

What is kept for the backward pass is the pooled sums, as 16-bit integers where they fit, and which
tap won each window, in as many bits as that takes. Each thread adds its share of a statistic into a
row of float64 of its own. `vectors` holds per-channel numbers, one kind a row.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from signbit.backends.cpu.training.kernels.vectors import (
    COLUMNS,
    ap2,
    columns,
    load_mask,
    store_mask,
)
from signbit.compiler.codegen import Buffer, Builder, Value
from signbit.compiler.codegen.ir import f32, f64, i32, u16
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Position
from signbit.sizes import ceil_div


@dataclass(frozen=True)
class Norm:
    channels: int
    plane: tuple[int, int]  # before pooling
    pool: tuple[int, int]
    is_shift: bool
    gain: float  # multiplies the sums

    @property
    def pooled(self) -> tuple[int, int]:
        return self.plane[0] // self.pool[0], self.plane[1] // self.pool[1]

    @property
    def winner_bits(self) -> int:
        return (self.pool[0] * self.pool[1] - 1).bit_length()

    @property
    def winner_pitch(self) -> int:
        """The 16-bit words that hold one bit for each channel."""
        return ceil_div(self.channels, COLUMNS)

    def winner_planes(self, winners: Buffer, index: Any) -> list[Buffer]:
        start = index * self.winner_bits * self.winner_pitch
        return [winners.at(start + bit * self.winner_pitch) for bit in range(self.winner_bits)]

    def window(self, index: Any) -> list[Any]:
        """Where each tap of a pooled position starts."""
        at, (height, width) = Position.at(index, self.pooled), self.pool
        corner = (at.sample * self.plane[0] + at.y * height) * self.plane[1] + at.x * width
        offsets = [y * self.plane[1] + x for y in range(height) for x in range(width)]
        return [(corner + offset) * self.channels for offset in offsets]


def pool_and_measure(
    context: Context,
    norm: Norm,
    sums: Buffer,
    pooled: Buffer | None,
    winners: Buffer,
    statistics: Buffer,
    positions: Value,
) -> None:
    """Add up the pooled sums and their squares. With no `pooled`, the sums serve as they are."""
    k = context.k
    for index in context.share(positions):
        window, planes = norm.window(index), norm.winner_planes(winners, index)
        for channel, lanes in columns(k, norm.channels):
            best = sums.load(window[0] + channel, lanes).to(f32)
            winner = k.constant(0, i32.vector(lanes))
            for tap, start in enumerate(window[1:], start=1):
                x = sums.load(start + channel, lanes).to(f32)
                wins = (x > best) | x.differs(x)
                best, winner = k.select(wins, x, best), k.select(wins, tap, winner)
            for bit, plane in enumerate(planes):
                store_mask(plane, channel, (winner & 1 << bit).differs(0))
            if pooled is not None:
                narrow = best if pooled.element == f32 else best.to(i32).to(pooled.element)
                pooled[index * norm.channels + channel] = narrow
            wide = best.to(f64)
            _accumulate(context, norm, statistics, channel, wide, wide * wide)


def measure_against_centred(
    context: Context,
    norm: Norm,
    pooled: Buffer,
    gradient: Buffer | None,
    vectors: Buffer,
    statistics: Buffer,
    positions: Value,
) -> None:
    """Add up g and g * c, or g * AP2(c) in a shift norm. With no gradient, c stands for g."""
    for index in context.share(positions):
        for start, channel, centred in _centred(context.k, norm, pooled, vectors, index):
            g = centred if gradient is None else gradient.load(start, centred.type.lanes)
            product = g * (ap2(centred) if norm.is_shift else centred)
            _accumulate(context, norm, statistics, channel, g.to(f64), product.to(f64))


def normalize(
    context: Context, norm: Norm, pooled: Buffer, vectors: Buffer, result: Buffer, positions: Value
) -> None:
    """`vectors` holds the mean, the scale and the offset."""
    for index in context.share(positions):
        for start, channel, centred in _centred(context.k, norm, pooled, vectors, index):
            scale, offset = _rows(norm, vectors, channel, centred, (1, 2))
            result[start] = centred * scale + offset


def gradient_of_sums(
    context: Context,
    norm: Norm,
    pooled: Buffer,
    winners: Buffer,
    gradient: Buffer,
    vectors: Buffer,
    result: Buffer,
    positions: Value,
) -> None:
    """`vectors` holds the mean, and the factors of g, of 1 and of c or AP2(c)."""
    k = context.k
    for index in context.share(positions):
        window, planes = norm.window(index), norm.winner_planes(winners, index)
        for start, channel, centred in _centred(k, norm, pooled, vectors, index):
            lanes = centred.type.lanes
            scale, shift, slope = _rows(norm, vectors, channel, centred, (1, 2, 3))
            through_spread = (ap2(centred) if norm.is_shift else centred) * slope
            value = (gradient.load(start, lanes) - shift - through_spread) * scale
            bits = [load_mask(plane.view(u16), channel, lanes) for plane in planes]
            for tap, tap_start in enumerate(window):
                share = value
                for bit, is_set in enumerate(bits):
                    share = k.select(is_set if tap >> bit & 1 else ~is_set, share, 0)
                result[tap_start + channel] = share


def _centred(
    k: Builder, norm: Norm, pooled: Buffer, vectors: Buffer, index: Any
) -> Iterator[tuple[Any, Any, Value]]:
    """Loop over a position's channels: each vector's start, its channel, and it less the mean."""
    for channel, lanes in columns(k, norm.channels):
        start = index * norm.channels + channel
        x = pooled.load(start, lanes).to(f32)
        gained = x if norm.gain == 1 else x * norm.gain
        yield start, channel, gained - vectors.load(channel, lanes)


def _rows(
    norm: Norm, vectors: Buffer, channel: Any, like: Value, rows: tuple[int, ...]
) -> list[Value]:
    return [vectors.load(row * norm.channels + channel, like.type.lanes) for row in rows]


def _accumulate(
    context: Context, norm: Norm, statistics: Buffer, channel: Any, *terms: Value
) -> None:
    for row, term in enumerate(terms):
        total = statistics.at((context.part * len(terms) + row) * norm.channels + channel)
        total[0] = total.load(0, term.type.lanes) + term
