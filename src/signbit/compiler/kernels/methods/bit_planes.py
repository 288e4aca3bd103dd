"""Codes of a few bits times weights of a few bits, as a weighted sum of binary products.

The input is stored as one plane for each bit of its codes. A binary method takes the planes as
further positions, which share each load of weights. The weights are a sum of planes of +1 and -1
too, and it takes those as further blocks of filters.

A filter with P weights of +1, and m mismatches with a plane, sums that plane's bits to P - m.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from signbit.compiler.codegen import Buffer, Target, Value
from signbit.compiler.codegen.ir import i32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Layout, Storage
from signbit.compiler.kernels.methods.base import ConvShape, Method
from signbit.compiler.kernels.methods.bit_slices import BitSlices
from signbit.compiler.kernels.methods.byte_counts import ByteCounts
from signbit.compiler.kernels.methods.popcount import Popcount
from signbit.compiler.kernels.methods.shuffle import Shuffle
from signbit.compiler.kernels.methods.staged import STRIP, StagedMethod, Tile
from signbit.graph import BIT, Grid, ops

# Each plane has its own code, and past these, products of bytes cost less on every target.
_WIDEST_INPUT, _WIDEST_WEIGHTS = Grid(0, 15), Grid(-3, 3)


class PopcountPlanes(Method):
    name = "bit planes"
    binary: ClassVar[type[Method]] = Popcount

    def __init__(self, target: Target, shape: ConvShape, source: Layout | None = None) -> None:
        self.target, self.shape = target, shape
        self.inner = self.binary(target, _binary(shape), source)
        self.geometry, self.most_rows = self.inner.geometry, self.inner.most_rows
        assert shape.weights
        self.weight_grid, self.shares = shape.weights, _shares(shape.weights)

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        if not (shape.weights and shape.multiplies(_WIDEST_INPUT, _WIDEST_WEIGHTS)):
            return False
        # Groups go by a filter's place, which a second plane of weights would shift.
        takes_planes = shape.weights == BIT or shape.groups == 1
        is_centred = shape.weights.low == -shape.weights.high and shape.weights.step <= 2
        return takes_planes and is_centred and cls.binary.accepts(target, _binary(shape))

    @property
    def code_bits(self) -> int:
        return _code_bits(self.shape)

    def storage(self) -> Storage:
        return Storage.BITS

    def instructions(self) -> float:
        return self.inner.instructions() * self.code_bits * len(self.shares)

    def tile_rows(self, positions: int) -> int:
        return max(1, self.inner.tile_rows(positions * self.code_bits) // self.code_bits)

    def pack(self, op: ops.Conv) -> np.ndarray:
        planes = self._weight_planes(op)
        return np.concatenate([self.inner.pack(replace(op, weights=x, grid=BIT)) for x in planes])

    def scaling(self, op: ops.Conv) -> tuple[int, Any]:
        pairs = zip(self.shares, self._weight_planes(op), strict=True)
        ones = sum(share * plane.sum((1, 2, 3)) for share, plane in pairs)
        return -1, (2**self.code_bits - 1) * ones >> self._halvings

    def totals(
        self, context: Context, corners: list[Buffer], weights: Buffer, block: Any
    ) -> list[list[Value]]:
        bits, most, pitch = self.code_bits, self.most_rows, self.geometry.source.plane_pitch
        planes = [corner.at(bit * pitch) for corner in corners for bit in range(bits)]
        tile: list[list[Any]] = [[0] * self.vectors for _ in corners]
        for number, share in enumerate(self.shares):
            own_block = block + number * self.geometry.blocks
            for first in range(0, len(planes), most):
                rows = self.inner.totals(context, planes[first : first + most], weights, own_block)
                for index, mismatches in enumerate(rows, first):
                    for vector, count in enumerate(mismatches):
                        tile[index // bits][vector] += count * (share << index % bits)
        return [[total >> self._halvings for total in totals] for totals in tile]

    @property
    def _halvings(self) -> int:
        """Planes of +1 and -1 give levels that lie two apart, so closer ones are half their sum."""
        return 2 - self.weight_grid.step

    def _weight_planes(self, op: ops.Conv) -> list[np.ndarray]:
        *low, last = self.shares
        is_high = op.weights > sum(low)
        rest = op.weights - is_high * np.uint8(last)
        return [*(rest & share != 0 for share in low), is_high]


class ShufflePlanes(PopcountPlanes):
    binary = Shuffle


class SlicedPlanes(StagedMethod, PopcountPlanes):
    """Each plane is staged in the work area, and a slot gets their weighted sum."""

    binary: ClassVar[type[Method]] = BitSlices
    inner: StagedMethod

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        takes_planes = shape.weights == BIT and shape.multiplies(_WIDEST_INPUT, BIT)
        return takes_planes and cls.binary.accepts(target, _binary(shape))

    @property
    def work_bytes(self) -> int:
        return self.inner.work_bytes + self.code_bits * self.inner.slot_bytes

    def stage(self, context: Context, tile: Tile) -> None:
        k, inner = context.k, self.inner
        staged = tile.work.at(inner.work_bytes)
        for bit in k.range(self.code_bits):
            plane = tile.corner.at(bit * self.geometry.source.plane_pitch)
            inner.stage(
                context, replace(tile, corner=plane, slots=staged.at(bit * inner.slot_bytes))
            )
        planes = [staged.at(bit * inner.slot_bytes) for bit in range(self.code_bits)]
        for first in k.range(0, self.shape.filters, STRIP):
            totals = tile.slots.view(i32).along(first, 1)
            own = [x.view(inner.total).along(first, 1) for x in planes]
            for start in range(0, STRIP, k.lanes):
                totals[start] = sum(inner.read(x, start) << bit for bit, x in enumerate(own))


class CountedPlanes(SlicedPlanes):
    binary = ByteCounts


def _code_bits(shape: ConvShape) -> int:
    assert shape.source.grid
    return max(1, shape.source.grid.high.bit_length())


def _binary(shape: ConvShape) -> ConvShape:
    """The product of the input's planes and one plane of weights."""
    bits, source = _code_bits(shape), replace(shape.source, grid=BIT)
    return replace(shape, source=source, weights=BIT, samples=shape.samples * bits)


def _shares(grid: Grid) -> list[int]:
    """What each plane adds to a code. The last is cut so that all of them give the highest."""
    powers = [2**bit for bit in range(grid.bits - 1)]
    return [*powers, grid.levels - 1 - sum(powers)]
