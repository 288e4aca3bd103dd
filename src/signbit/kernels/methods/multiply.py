"""Floats or bytes times any weights, by multiply-add.

Each lane holds one weight of one filter, and a step broadcasts one input. `SignedAdd` keeps binary
weights at one bit each, and turns them into +1 and -1 once for all the positions of a tile.
"""

from typing import Any

import numpy as np

from signbit.codegen import Buffer, Target, Type, Value
from signbit.codegen.ir import f32, i32
from signbit.graph import ops
from signbit.kernels.context import Context
from signbit.kernels.layout import Storage, load_strip, strip_width
from signbit.kernels.methods.base import Method, as_numbers
from signbit.kernels.strips import pack_bits


class Multiply(Method):
    name = "multiply"

    def pack(self, weights: np.ndarray) -> np.ndarray:
        return self.arranged(as_numbers(weights, np.float32))

    def arranged(self, weights: np.ndarray) -> np.ndarray:
        return self.geometry.in_blocks(self.geometry.spread(weights))

    def element(self) -> Type:
        """What the products are summed in."""
        return f32

    def totals(
        self, context: Context, corners: list[Buffer], weights: Buffer, block: Any
    ) -> list[list[Value]]:
        k, geometry, element = context.k, self.geometry, self.element()
        corners = self.in_group(context, corners, block)
        tile = [
            [k.variable(0, element.vector(k.lanes)) for _ in range(self.vectors)] for _ in corners
        ]
        for steps in geometry.walk(k, unroll=3):
            for step in steps:
                start = (block * geometry.steps + step.number) * geometry.width
                loaded = load_strip(weights, start, geometry.width).numbers(element)
                for corner, totals in zip(corners, tile, strict=True):
                    inputs = corner[step.offset].to(element).broadcast(k.lanes)
                    for total, factors in zip(totals, loaded, strict=True):
                        total.set(k.multiply_add(inputs, factors, total))
        return [[*totals] for totals in tile]


class SignedAdd(Multiply):
    name = "signed add"

    @staticmethod
    def suits(target: Target, op: ops.Conv) -> bool:
        """A bit cannot say zero, so no block may reach into two groups."""
        in_group = op.filters // op.groups
        return op.groups == 1 or in_group % strip_width(target, in_group, 4) == 0

    def pack(self, weights: np.ndarray) -> np.ndarray:
        return pack_bits(self.arranged(weights).ravel())

    def element(self) -> Type:
        return f32 if self.geometry.source.storage is Storage.FLOATS else i32
