"""Floats or bytes times any weights, by multiply-add.

Each lane holds one weight of one filter, and a step broadcasts one input. `SignedAdd` keeps binary
weights at one bit each, and turns them into +1 and -1 once for all the positions of a tile.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Target, Type, Value
from signbit.compiler.codegen.ir import f32, i32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.geometry import Cursor
from signbit.compiler.kernels.layout import Storage, load_strip, strip_width
from signbit.compiler.kernels.methods.base import ConvShape, Method
from signbit.compiler.kernels.strips import pack_bits
from signbit.graph import BIT, BYTE, ops
from signbit.graph.limits import MAX_EXACT

_CACHED_WEIGHTS = 2**16  # so many floats stay in the second-level cache


class Multiply(Method):
    name = "multiply"
    for_depthwise = False

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        # Bits times bits never run on floats, whatever a layer of very few channels might save.
        is_other = cls.for_depthwise or not shape.multiplies(BIT, BIT)
        return shape.is_depthwise == cls.for_depthwise and is_other

    def instructions(self) -> float:
        # Floats take 32 times the room of bits, which a microcontroller or a cache may not have.
        is_large = (
            self.target.lanes == 1 or self.shape.filters * self.shape.fan_in > _CACHED_WEIGHTS
        )
        return _multiply_add(self.target) * (4 if self.shape.weights and is_large else 1)

    def storage(self) -> Storage:
        # Vector code converts bytes once, ahead of the layer. A microcontroller has no room to.
        keeps_bytes = self.target.lanes == 1 or self.needs_integers
        return (
            Storage.BYTES if keeps_bytes and self.shape.source.is_within(BYTE) else Storage.FLOATS
        )

    @property
    def needs_integers(self) -> bool:
        """Whether raw bytes may have a sum that float32 cannot hold, though the true sum fits."""
        largest = BYTE.high * (self.shape.weights or BIT).bound * self.shape.fan_in
        return self.shape.is_whole and self.shape.source.is_within(BYTE) and largest > MAX_EXACT

    def pack(self, op: ops.Conv) -> np.ndarray:
        return self.arranged(op.values().astype(np.float32, copy=False))

    def arranged(self, weights: np.ndarray) -> np.ndarray:
        return self.geometry.in_blocks(self.geometry.spread(weights))

    def element(self) -> Type:
        """What the products are summed in."""
        return i32 if self.needs_integers else f32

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
                start = (block * self.steps + step.number) * geometry.width
                loaded = load_strip(weights, start, geometry.width).numbers(element)
                for corner, totals in zip(corners, tile, strict=True):
                    inputs = self.inputs(corner, step.offset, block)
                    for total, x, factors in zip(totals, inputs, loaded, strict=True):
                        total.set(k.multiply_add(x, factors, total))
        return [[*totals] for totals in tile]


class SignedAdd(Multiply):
    name = "signed add"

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


def _multiply_add(target: Target) -> int:
    """Its instructions. One lane has no tile large enough to hide the two loads."""
    return 1 if target.lanes > 1 else 3
