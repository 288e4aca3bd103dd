"""Bytes times +1/-1 with the chip's 8-bit multiplies, for the first layer.

Each lane holds four weights of one filter as int8, and a step broadcasts four input bytes. Without
a four-way dot product, pairs are summed in 16-bit lanes, which a loop body's few steps cannot fill.
"""

from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Target, Value
from signbit.compiler.codegen.ir import i16, i32, u8
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.methods.base import ConvShape, Method
from signbit.graph import BIT, BYTE, ops


class ByteDot(Method):
    name = "byte dot"
    step = 4

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        return shape.multiplies(BYTE, BIT) and "multiply_pairs" in target.special

    def instructions(self) -> float:
        return 1 if "dot4" in self.target.special else 2

    def tile(self) -> tuple[int, int]:
        return super().tile() if "dot4" in self.target.special else (4, 2)

    def pack(self, op: ops.Conv) -> np.ndarray:
        return self.geometry.in_blocks(self.geometry.spread(op.values()))

    def totals(
        self, context: Context, corners: list[Buffer], weights: Buffer, block: Any
    ) -> list[list[Value]]:
        k, geometry, size = context.k, self.geometry, 4 * context.k.lanes
        corners = self.in_group(context, corners, block)
        step_pitch, has_dot = 4 * geometry.width, "dot4" in self.target.special
        weights = weights.at(block * geometry.steps * step_pitch)
        tile = [[k.variable(0, i32.vector(k.lanes)) for _ in range(self.vectors)] for _ in corners]
        for steps in geometry.walk(k, unroll=3 if has_dot else 28):
            pairs: dict[Any, Any] = {}
            for step in steps:
                quads = weights.at(step.number * step_pitch)
                loaded = [quads.load(start, size) for start in range(0, step_pitch, size)]
                for corner, totals in zip(corners, tile, strict=True):
                    inputs = corner.load(step.offset, 4).view(i32).broadcast(k.lanes).view(u8)
                    for total, signs in zip(totals, loaded, strict=True):
                        if has_dot:
                            total.set(k.special("dot4", total.type, total, inputs, signs))
                        else:
                            products = k.special(
                                "multiply_pairs", i16.vector(size // 2), inputs, signs
                            )
                            pairs[total] = products + pairs.get(total, 0)
            for total, products in pairs.items():
                both = products.view(i32)
                total += (both >> 16) + (both << 16 >> 16)
        return [[*totals] for totals in tile]
