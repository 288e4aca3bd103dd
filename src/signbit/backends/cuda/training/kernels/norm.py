"""Max-pool and batch norm, ordinary or shift-based, forward and backward.

A thread block takes a few channels over one chunk of the positions. A statistic needs every chunk,
so the work comes in passes: each block leaves its partial sums, and in the next pass each adds up
those of its own channels. With a single chunk, as in a dense layer, all passes are one launch.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from signbit.backends.cuda.training.kernels.images import empty_images
from signbit.backends.cuda.training.kernels.powers import ap2

ROWS = tl.constexpr(128)
CHANNELS = tl.constexpr(32)
MOST_CHUNKS = tl.constexpr(64)
_ROWS_OF_ONE_LAUNCH = 256


@dataclass(frozen=True)
class Spec:
    """What is done to sums of this shape. A named tuple would lose its properties in a kernel."""

    channels: int
    plane: tuple[int, int]
    pool: tuple[int, int]
    shift: bool
    gain: float  # multiplies the sums first
    eps: float

    @property
    def pooled_plane(self) -> tuple[int, int]:
        return self.plane[0] // self.pool[0], self.plane[1] // self.pool[1]

    @property
    def taps(self) -> int:
        return self.pool[0] * self.pool[1]


class Saved(NamedTuple):
    """What the backward pass needs."""

    pooled: Tensor
    winners: Tensor | None  # which tap of the pool each came from
    statistics: Tensor  # each channel's mean and inverse deviation


def forward(
    sums: Tensor,
    spec: Spec,
    affine: tuple[Tensor, Tensor],
    running: tuple[Tensor, Tensor, Tensor],
    momentum: float,
    dtype: torch.dtype,
) -> tuple[Tensor, Saved]:
    """Normalise, and update the `running` mean, variance (or inverse deviation) and count."""
    out = empty_images((*sums.shape[:2], *spec.pooled_plane), dtype, sums.device)
    saved = Saved(
        torch.empty_like(out, dtype=sums.dtype) if spec.taps > 1 else sums,
        torch.empty_like(out, dtype=torch.uint8) if spec.taps > 1 else None,
        sums.new_empty((2, spec.channels), dtype=torch.float32),
    )
    passes = (0, 1, 2) if spec.shift else (0, 2)
    _launch(_forward, passes, spec, out, sums, *saved, *affine, *running, momentum)
    return out, saved


def backward(
    gradient: Tensor, spec: Spec, saved: Saved, gamma: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the sums, of gamma and of beta."""
    for_sums = empty_images((*gradient.shape[:2], *spec.plane), dtype, gradient.device)
    if spec.plane[0] % spec.pool[0] or spec.plane[1] % spec.pool[1]:
        for_sums.zero_()
    for_gamma, for_beta = torch.empty_like(gamma), torch.empty_like(gamma)
    _launch(_backward, (0, 1), spec, gradient, *saved, gamma, for_sums, for_gamma, for_beta)
    return for_sums, for_gamma, for_beta


def _launch(kernel: Any, passes: tuple[int, ...], spec: Spec, pooled: Tensor, *args: Any) -> None:
    rows = pooled.numel() // spec.channels
    tiles = triton.cdiv(rows, MOST_CHUNKS.value * ROWS.value)
    chunk = rows if rows <= _ROWS_OF_ONE_LAUNCH else tiles * ROWS.value
    grid = (triton.cdiv(spec.channels, CHANNELS.value), triton.cdiv(rows, chunk))
    partial = pooled.new_empty((2, grid[1], spec.channels), dtype=torch.float32)
    launches = [(0, passes[-1])] if grid[1] == 1 else [(each, each) for each in passes]
    for first, last in launches:
        # Without fused multiply-adds, every pass rounds `sum * gain` alike.
        kernel[grid](
            pooled,
            *args,
            partial,
            rows,
            chunk,
            spec,
            first,
            last,
            num_warps=8,
            enable_fp_fusion=False,
        )


@triton.jit(do_not_specialize=["rows", "chunk"])
def _forward(
    out, sums, pooled, winners, statistics, gamma, beta,
    running_mean, running_spread, batches, momentum,
    partial, rows, chunk, SPEC: tl.constexpr, FIRST: tl.constexpr, LAST: tl.constexpr,
):  # fmt: skip
    channel, exists, begin, end = _share(rows, chunk, SPEC)
    # Moments are taken about the first value, so that a large mean cannot swamp the variance.
    pivot, _ = _pool(sums, tl.zeros((1,), tl.int32), channel, exists[None, :], SPEC)
    pivot = tl.reshape(pivot, (CHANNELS,)).to(tl.float32) * SPEC.gain

    if FIRST == 0:
        total = tl.zeros((ROWS, CHANNELS), tl.float32)
        squares = tl.zeros((ROWS, CHANNELS), tl.float32)
        start = begin
        while start < end:
            row, at, live = _tile(start, end, channel, exists, SPEC)
            best, winner = _pool(sums, row, channel, live, SPEC)
            if SPEC.taps > 1:
                tl.store(pooled + at, best, live)
                tl.store(winners + at, winner, live)
            apart = tl.where(live, best.to(tl.float32) * SPEC.gain - pivot[None, :], 0.0)
            total += apart
            squares += apart * apart
            start += ROWS
        _leave(partial, 0, total, channel, exists, SPEC)
        if not SPEC.shift:
            _leave(partial, 1, squares, channel, exists, SPEC)

    if LAST > 0:
        drift = tl.div_rn(_gather(partial, 0, channel, exists, SPEC), rows.to(tl.float32))
        mean = pivot + drift

    if SPEC.shift and FIRST <= 1 and LAST >= 1:
        products = tl.zeros((ROWS, CHANNELS), tl.float32)
        start = begin
        while start < end:
            row, at, live = _tile(start, end, channel, exists, SPEC)
            centred = _centred(pooled + at, live, mean, SPEC)
            products += centred * ap2(centred)
            start += ROWS
        _leave(partial, 1, products, channel, exists, SPEC)

    if LAST == 2:
        variance = tl.div_rn(_gather(partial, 1, channel, exists, SPEC), rows.to(tl.float32))
        if not SPEC.shift:
            variance = tl.maximum(variance - drift * drift, 0.0, tl.PropagateNan.ALL)
        inv_std = tl.div_rn(1.0, tl.sqrt_rn(variance + SPEC.eps))
        scale = _factor(tl.load(gamma + channel, exists, 0), SPEC) * _factor(inv_std, SPEC)
        offset = tl.load(beta + channel, exists, 0)
        start = begin
        while start < end:
            row, at, live = _tile(start, end, channel, exists, SPEC)
            centred = _centred(pooled + at, live, mean, SPEC)
            tl.store(out + at, centred * scale[None, :] + offset[None, :], live)
            start += ROWS
        if tl.program_id(1) == 0:
            tl.store(statistics + channel, mean, exists)
            tl.store(statistics + SPEC.channels + channel, inv_std, exists)
            spread = inv_std if SPEC.shift else variance * rows / (rows - 1)
            _follow(running_mean + channel, mean, momentum, exists)
            _follow(running_spread + channel, spread, momentum, exists)
            if tl.program_id(0) == 0:
                tl.store(batches, tl.load(batches) + 1)


@triton.jit(do_not_specialize=["rows", "chunk"])
def _backward(
    gradient, pooled, winners, statistics, gamma, for_sums, for_gamma, for_beta,
    partial, rows, chunk, SPEC: tl.constexpr, FIRST: tl.constexpr, LAST: tl.constexpr,
):  # fmt: skip
    channel, exists, begin, end = _share(rows, chunk, SPEC)
    mean = tl.load(statistics + channel, exists, 0)
    inv_std = _factor(tl.load(statistics + SPEC.channels + channel, exists, 0), SPEC)

    if FIRST == 0:
        total = tl.zeros((ROWS, CHANNELS), tl.float32)
        products = tl.zeros((ROWS, CHANNELS), tl.float32)
        start = begin
        while start < end:
            row, at, live = _tile(start, end, channel, exists, SPEC)
            g = tl.load(gradient + at, live, 0).to(tl.float32)
            total += g
            products += g * _factor(_centred(pooled + at, live, mean, SPEC), SPEC)
            start += ROWS
        _leave(partial, 0, total, channel, exists, SPEC)
        _leave(partial, 1, products, channel, exists, SPEC)

    if LAST == 1:
        d_beta = _gather(partial, 0, channel, exists, SPEC)
        d_gamma = _gather(partial, 1, channel, exists, SPEC) * inv_std
        scale = _factor(tl.load(gamma + channel, exists, 0), SPEC) * inv_std * SPEC.gain
        level, slope = d_beta / rows, d_gamma * inv_std / rows
        start = begin
        while start < end:
            row, at, live = _tile(start, end, channel, exists, SPEC)
            g = tl.load(gradient + at, live, 0).to(tl.float32)
            g -= level[None, :]
            g -= _factor(_centred(pooled + at, live, mean, SPEC), SPEC) * slope[None, :]
            g *= scale[None, :]
            winner = tl.load(winners + at, live) if SPEC.taps > 1 else 0
            for tap in tl.static_range(tl.constexpr(SPEC.taps)):
                routed = tl.where(winner == tap, g, 0.0)
                tl.store(for_sums + _under_pool(row, tap, channel, SPEC), routed, live)
            start += ROWS
        if tl.program_id(1) == 0:
            tl.store(for_gamma + channel, d_gamma, exists)
            tl.store(for_beta + channel, d_beta, exists)


@triton.jit
def _share(rows, chunk, SPEC: tl.constexpr):
    """This block's channels, which of them exist, and its range of rows."""
    channel = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    channel = tl.max_contiguous(tl.multiple_of(channel, 4), 4)  # one layout for every type
    begin = tl.program_id(1) * chunk
    return channel, channel < SPEC.channels, begin, tl.minimum(begin + chunk, rows)


@triton.jit
def _tile(start, end, channel, exists, SPEC: tl.constexpr):
    row = start + tl.arange(0, ROWS)
    at = row[:, None] * SPEC.channels + channel[None, :]
    return row, at, (row < end)[:, None] & exists[None, :]


@triton.jit
def _under_pool(row, TAP: tl.constexpr, channel, SPEC: tl.constexpr):
    """Where the sums are that one tap of the pool sees from these pooled positions."""
    HEIGHT: tl.constexpr = SPEC.pooled_plane[0]
    WIDTH: tl.constexpr = SPEC.pooled_plane[1]
    if SPEC.taps > 1:
        down = row // WIDTH % HEIGHT * SPEC.pool[0] + TAP // SPEC.pool[1]
        across = row % WIDTH * SPEC.pool[1] + TAP % SPEC.pool[1]
        row = (row // (HEIGHT * WIDTH) * SPEC.plane[0] + down) * SPEC.plane[1] + across
    return row[:, None] * SPEC.channels + channel[None, :]


@triton.jit
def _pool(sums, row, channel, live, SPEC: tl.constexpr):
    best = tl.load(sums + _under_pool(row, 0, channel, SPEC), live, 0)
    winner = tl.zeros(best.shape, tl.int32)
    for tap in tl.static_range(1, tl.constexpr(SPEC.taps)):
        value = tl.load(sums + _under_pool(row, tap, channel, SPEC), live, 0)
        wins = (value > best) | (value != value)
        best, winner = tl.where(wins, value, best), tl.where(wins, tap, winner)
    return best, winner.to(tl.uint8)


@triton.jit
def _centred(pointers, live, mean, SPEC: tl.constexpr):
    x = tl.load(pointers, live, 0).to(tl.float32) * SPEC.gain
    return tl.where(live, x - mean[None, :], 0.0)


@triton.jit
def _factor(x, SPEC: tl.constexpr):
    """What stands for `x` in a product."""
    return ap2(x) if SPEC.shift else x


@triton.jit
def _leave(partial, slot, terms, channel, exists, SPEC: tl.constexpr):
    chunk = slot * tl.num_programs(1) + tl.program_id(1)
    tl.store(partial + chunk * SPEC.channels + channel, tl.sum(terms, 0), exists)
    tl.debug_barrier()  # the next pass may follow in this launch


@triton.jit
def _gather(partial, slot, channel, exists, SPEC: tl.constexpr):
    chunk, chunks = tl.arange(0, MOST_CHUNKS)[:, None], tl.num_programs(1)
    at = (slot * chunks + chunk) * SPEC.channels + channel[None, :]
    return tl.sum(tl.load(partial + at, (chunk < chunks) & exists[None, :], 0), 0)


@triton.jit
def _follow(running, value, momentum, exists):
    before = tl.load(running, exists, 0)
    tl.store(running, before + (value - before) * momentum, exists)
