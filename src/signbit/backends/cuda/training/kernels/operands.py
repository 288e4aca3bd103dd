"""Taking signs on the way forward, and applying their gradient on the way back.

What the backward pass needs of an activation is kept in planes of one bit an element: whether the
gradient passes, whether the sign is +1, and, with dropout, whether it was kept. A thread block
takes a tile of 8 rows, and a column's 8 elements make one byte, so no bit moves between threads.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

COLUMNS = tl.constexpr(512)
TILE = 8 * COLUMNS.value


class Rule(NamedTuple):
    """How numbers become an operand."""

    binary: bool
    stochastic: bool
    dropout: float = 0.0

    @property
    def is_random(self) -> bool:
        return self.stochastic or self.dropout > 0


class Packed(NamedTuple):
    """One side of a product. The last two are for the backward pass, if there will be one."""

    values: Tensor  # int8, or float32 for a real operand
    bits: Tensor | None  # (planes, bytes)
    copy: Tensor | None  # the values in the gradient's type, unless the bits hold them


def pack(
    x: Tensor, weight: Tensor, rules: tuple[Rule, Rule], gradient_type: torch.dtype | None
) -> tuple[Packed, Packed]:
    """Both operands of a product, in one launch."""

    def allocate(source: Tensor, rule: Rule, as_bits: bool) -> Packed:
        values = torch.empty_like(source, dtype=torch.int8 if rule.binary else torch.float32)
        if gradient_type is None:
            return Packed(values, None, None)
        planes = (3 if rule.dropout else 2) if as_bits else 1
        bits = source.new_empty((planes, _tiles(source) * COLUMNS.value), dtype=torch.uint8)
        copy = None if as_bits else torch.empty_like(source, dtype=gradient_type)
        return Packed(values, bits, copy)

    left, right = allocate(x, rules[0], rules[0].binary), allocate(weight, rules[1], False)
    # Drawn by torch, so that it follows `torch.manual_seed` and differs in each replay.
    random = any(rule.is_random for rule in rules)
    seed = torch.randint(2**62, (1,), device=x.device) if random else None
    _pack_both[(_tiles(x) + _tiles(weight),)](
        x, *left, x.numel(), weight, *right, weight.numel(), seed, *rules, enable_fp_fusion=True
    )
    return left, right


def unpack(bits: Tensor, values: Tensor) -> Tensor:
    """Fill `values` with the -1, 0 and +1 that `pack` kept as bits."""
    _unpack[(_tiles(values),)](bits, values, values.numel(), len(bits) == 3, enable_fp_fusion=True)
    return values


def pass_gradients(
    *sides: tuple[Tensor | None, Tensor, torch.dtype],
) -> tuple[Tensor | None, Tensor | None]:
    """From each operand's (gradient, bits, type), the gradient in that type, 0 where stopped."""
    results: list[Tensor | None] = []
    arguments: list[Tensor | int | None] = []
    tiles = 0
    for gradient, bits, dtype in sides:
        if gradient is None:
            results.append(None)
            arguments += [None, None, None, 0]
            continue
        in_place = gradient.dtype == dtype
        results.append(gradient if in_place else torch.empty_like(gradient, dtype=dtype))
        arguments += [None if in_place else gradient, bits, results[-1], gradient.numel()]
        tiles += _tiles(gradient)
    _pass_both[(tiles,)](*arguments, enable_fp_fusion=True)
    return results[0], results[1]


def _tiles(tensor: Tensor) -> int:
    return triton.cdiv(tensor.numel(), TILE)


@triton.jit
def _pack_both(
    x, x_values, x_bits, x_copy, x_size,
    w, w_values, w_bits, w_copy, w_size,
    seed, X_RULE: tl.constexpr, W_RULE: tl.constexpr,
):  # fmt: skip
    tile, x_tiles = tl.program_id(0), tl.cdiv(x_size, 8 * COLUMNS)
    if tile < x_tiles:
        _pack(x, x_values, x_bits, x_copy, x_size, tile, seed, X_RULE)
    else:
        _pack(w, w_values, w_bits, w_copy, w_size, tile - x_tiles, seed, W_RULE)


@triton.jit
def _pack(source, values, bits, copy, size, tile, seed, RULE: tl.constexpr):
    at = _elements(tile)
    x = tl.load(source + at, at < size, 0).to(tl.float32)
    passes = tl.full(at.shape, True, tl.int1)
    if RULE.binary:
        passes = tl.abs(x) <= 1
        positive = x > 2 * _uniform(seed, 0) - 1 if RULE.stochastic else x >= 0
        x = tl.where(positive, 1.0, -1.0)
    if RULE.dropout > 0:
        kept = _uniform(seed, 1) >= RULE.dropout
        x, passes = tl.where(kept, x, 0.0), passes & kept
    tl.store(values + at, x.to(values.dtype.element_ty), at < size)
    if copy is not None:
        tl.store(copy + at, x, at < size)
    if bits is not None:
        _store_plane(bits, 0, size, tile, passes)
        if copy is None:
            _store_plane(bits, 1, size, tile, positive)
            if RULE.dropout > 0:
                _store_plane(bits, 2, size, tile, kept)


@triton.jit
def _unpack(bits, values, size, DROPOUT: tl.constexpr):
    tile = tl.program_id(0)
    x = tl.where(_load_plane(bits, 1, size, tile), 1.0, -1.0)
    if DROPOUT:
        x = tl.where(_load_plane(bits, 2, size, tile), x, 0.0)
    at = _elements(tile)
    tl.store(values + at, x, at < size)


@triton.jit
def _pass_both(x_source, x_bits, x_result, x_size, w_source, w_bits, w_result, w_size):
    tile, x_tiles = tl.program_id(0), tl.cdiv(x_size, 8 * COLUMNS)
    if tile < x_tiles:
        if x_result is not None:
            _pass(x_source, x_bits, x_result, x_size, tile)
    elif w_result is not None:
        _pass(w_source, w_bits, w_result, w_size, tile - x_tiles)


@triton.jit
def _pass(source, bits, result, size, tile):
    at, passes = _elements(tile), _load_plane(bits, 0, size, tile)
    if source is not None:
        tl.store(result + at, tl.where(passes, tl.load(source + at, at < size), 0), at < size)
    elif tl.min(passes.to(tl.int32)) == 0:  # clipped weights all pass, and then nothing is touched
        tl.store(result + at, tl.where(passes, tl.load(result + at, at < size), 0), at < size)


@triton.jit
def _elements(tile):
    return (tile * 8 + tl.arange(0, 8))[:, None] * COLUMNS + _columns()[None, :]


@triton.jit
def _columns():
    # Runs of four give tensors of every width one layout over the threads.
    return tl.max_contiguous(tl.multiple_of(tl.arange(0, COLUMNS), 4), 4)


@triton.jit
def _plane(bits, plane, size, tile):
    return bits + (plane * tl.cdiv(size, 8 * COLUMNS) + tile) * COLUMNS + _columns()


@triton.jit
def _store_plane(bits, plane, size, tile, flags):
    byte = tl.sum(flags.to(tl.int32) << tl.arange(0, 8)[:, None], 0)
    tl.store(_plane(bits, plane, size, tile), byte.to(tl.uint8))


@triton.jit
def _load_plane(bits, plane, size, tile):
    byte = tl.load(_plane(bits, plane, size, tile)).to(tl.int32)
    return (byte[None, :] >> tl.arange(0, 8)[:, None] & 1) != 0


@triton.jit
def _uniform(seed, stream):
    """A tile of numbers in [0, 1). One call of the generator gives four."""
    QUARTER: tl.constexpr = COLUMNS // 4
    row = tl.program_id(0) * 8 + tl.arange(0, 8)
    counter = row[:, None] * QUARTER + tl.arange(0, QUARTER)[None, :]
    a, b, c, d = tl.randint4x(tl.load(seed) + stream, counter)
    words = tl.reshape(tl.join(tl.join(a, b), tl.join(c, d)), (8, COLUMNS))
    return (words.to(tl.uint32, bitcast=True) >> 8).to(tl.float32) * 2.0**-24
