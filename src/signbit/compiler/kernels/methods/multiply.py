"""Floats or bytes times any weights, by multiply-add.

Each lane holds one weight of one filter, and a step broadcasts one input. `SignedAdd` keeps binary
weights at one bit each, and turns them into +1 and -1 once for all the positions of a tile.
`IntegerMultiply` does the same for codes of any width.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Target, Type, Value
from signbit.compiler.codegen.ir import f32, i32, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.geometry import Cursor
from signbit.compiler.kernels.layout import Storage, load_strip, strip_width
from signbit.compiler.kernels.methods.base import CACHED_WEIGHTS, ConvShape, Method
from signbit.compiler.kernels.strips import pack_bits
from signbit.graph import BIT, BYTE, INT8, INT16, Grid, ops
from signbit.graph.limits import MAX_EXACT
from signbit.graph.packing import pack_codes
from signbit.sizes import ceil_div


class Multiply(Method):
    name = "multiply"
    for_depthwise = False
    for_integers = False
    widens_codes = True  # it stores any weights as floats

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        # Bits times bits never run on floats, whatever a layer of very few channels might save.
        is_other = cls.for_depthwise or not shape.multiplies(BIT, BIT)
        kind = shape.is_depthwise, _needs_integers(target, shape)
        return kind == (cls.for_depthwise, cls.for_integers) and is_other

    def instructions(self) -> float:
        return _multiply_add(self.target)

    def cost(self) -> float:
        # Floats take 32 times the room of bits, which a microcontroller or a cache may not have.
        is_large = self.target.lanes == 1 or self.shape.filters * self.shape.fan_in > CACHED_WEIGHTS
        return super().cost() * (4 if self.widens_codes and self.shape.weights and is_large else 1)

    def storage(self) -> Storage:
        # Vector code converts bytes once, ahead of the layer. A microcontroller has no room to.
        keeps_bytes = self.target.lanes == 1 and self.shape.source.is_within(BYTE)
        return Storage.BYTES if keeps_bytes else Storage.FLOATS

    def pack(self, op: ops.Conv) -> np.ndarray:
        return self.arranged(op.values().astype(np.float32, copy=False))

    def arranged(self, weights: np.ndarray) -> np.ndarray:
        return self.geometry.in_blocks(self.geometry.spread(weights))

    def element(self) -> Type:
        """What the products are summed in."""
        return f32

    def weights_at(self, weights: Buffer, start: Any) -> list[Value]:
        """A block's weights for one step, from the one with this number on."""
        return load_strip(weights, start, self.geometry.width).numbers(self.element())

    def walk(self, k: Builder) -> Iterator[list[Cursor]]:
        return self.geometry.walk(k, unroll=3)

    def inputs(self, corner: Buffer, offset: Any, block: Any) -> list[Value]:
        """What one step multiplies each vector of weights by."""
        return [corner[offset].to(self.element()).broadcast(self.target.lanes)] * self.vectors

    def totals(
        self, context: Context, corners: list[Buffer], weights: Buffer, block: Any
    ) -> list[list[Value]]:
        k, geometry, element = context.k, self.geometry, self.element()
        corners = self.in_group(context, corners, block)
        tile = [
            [k.variable(0, element.vector(k.lanes)) for _ in range(self.vectors)] for _ in corners
        ]
        for steps in self.walk(k):
            for step in steps:
                loaded = self.weights_at(
                    weights, (block * self.steps + step.number) * geometry.width
                )
                for corner, totals in zip(corners, tile, strict=True):
                    inputs = self.inputs(corner, step.offset, block)
                    for total, x, factors in zip(totals, inputs, loaded, strict=True):
                        total.set(k.multiply_add(x, factors, total))
        return [[*totals] for totals in tile]


class SignedAdd(Multiply):
    name = "signed add"
    widens_codes = False

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        # A bit cannot say zero, so no block may reach into two groups.
        in_group = shape.filters // shape.groups
        is_whole_blocks = in_group % strip_width(target, in_group, 4) == 0
        stays_in_group = shape.groups == 1 or is_whole_blocks or cls.for_depthwise
        return shape.weights == BIT and stays_in_group and super().accepts(target, shape)

    def instructions(self) -> float:
        return 1.5 * _multiply_add(self.target)

    def pack(self, op: ops.Conv) -> np.ndarray:
        return pack_bits(self.arranged(op.weights).ravel())

    def element(self) -> Type:
        return f32 if self.geometry.source.storage is Storage.FLOATS else i32


class IntegerMultiply(Multiply):
    """Bytes times codes. One lane unpacks them as it goes, so a weight takes only its width."""

    name = "integer multiply"
    for_integers = True
    widens_codes = False

    def instructions(self) -> float:
        return _multiply_add(self.target) + 1

    def element(self) -> Type:
        return i32

    def storage(self) -> Storage:
        return Storage.of(self.shape.source, self.target)

    def block_width(self, most_vectors: int) -> int:
        width = super().block_width(most_vectors)
        # A code may not be able to say zero, so no block may reach into two groups.
        is_grouped = self.packed_grid and self.shape.groups > 1
        return math.gcd(width, self.shape.filters // self.shape.groups) if is_grouped else width

    @property
    def packed_grid(self) -> Grid | None:
        grid = self.shape.weights
        return grid if grid and grid.bits < 8 and self.target.lanes == 1 else None

    def pack(self, op: ops.Conv) -> np.ndarray:
        if not self.packed_grid:
            return self.arranged(op.values())
        codes = pack_codes(self.arranged(op.weights), self.packed_grid.bits)
        return np.pad(codes, (0, 1))  # a read may pass the last code

    def weights_at(self, weights: Buffer, start: Any) -> list[Value]:
        if not (grid := self.packed_grid):
            return super().weights_at(weights, start)
        return read_levels(weights, grid, start, self.geometry.width)


def read_levels(codes: Buffer, grid: Grid, start: Any, count: int) -> list[Value]:
    """Some of the weights that `pack_codes` packed. `start` is a multiple of `count`."""
    k, levels = codes.address.k, []
    most_skipped = 8 - math.gcd(8, count * grid.bits)
    together = (32 - 7) // grid.bits if most_skipped + count * grid.bits > 32 else count
    for done in range(0, count, together):
        first, wanted = k.typed((start + done) * grid.bits, k.index), min(together, count - done)
        most_skipped = 7 if done else most_skipped
        octets = codes.at(first // 8)
        word: Any = 0
        for index in range(ceil_div(most_skipped + wanted * grid.bits, 8)):
            word |= octets[index].to(u32) << 8 * index
        word >>= (first % 8).to(u32) if most_skipped else 0
        fields = (word >> index * grid.bits & 2**grid.bits - 1 for index in range(wanted))
        levels += [code.view(i32) * grid.step + grid.low for code in fields]
    return levels


def _needs_integers(target: Target, shape: ConvShape) -> bool:
    """Whether it multiplies codes. Only full bytes times bits may use floats, if those suffice."""
    if target.is_microcontroller and shape.source.grid not in (BIT, BYTE):
        return shape.multiplies(INT16, INT8)  # which saves a chip with no FPU its floats
    fits_floats = shape.source.grid == BYTE and BYTE.high * shape.fan_in <= MAX_EXACT
    return shape.multiplies(BYTE, INT8) and not (shape.weights == BIT and fits_floats)


def _multiply_add(target: Target) -> int:
    """Its instructions. WebAssembly fuses none, and one lane has no tile to hide the two loads."""
    return 3 if target.lanes == 1 else 2 if target.is_webassembly else 1
