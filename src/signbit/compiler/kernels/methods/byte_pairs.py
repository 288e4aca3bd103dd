"""Bytes times +1/-1 for one-lane chips, with two filters in the halves of each word.

Two weights, as 0 or 1, sit 16 bits apart, so that one multiply adds an input to both filters' sums
or leaves it out. A filter's total is twice that sum, less the sum of all its inputs. A half holds
257 bytes, and is emptied before more arrive.
"""

from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Target, Value
from signbit.compiler.codegen.ir import i32, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.methods.base import ConvShape, Method
from signbit.graph import BIT, BYTE, ops

_PAIRS = 4  # in a byte of weights
_UNROLL = 5
_MOST_STEPS = 0xFFFF // 255


class BytePairs(Method):
    name = "byte pairs"

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        return shape.multiplies(BYTE, BIT) and target.lanes == shape.groups == 1

    def instructions(self) -> float:
        return 2.3  # counted on a Cortex-M4

    def tile(self) -> tuple[int, int]:
        return 1, 2 * _PAIRS

    def block_width(self, most_vectors: int) -> int:
        return most_vectors

    def pack(self, op: ops.Conv) -> np.ndarray:
        blocks = self.geometry.in_blocks(self.geometry.spread(op.weights))
        return np.packbits(blocks, axis=2, bitorder="little")

    def totals(
        self, context: Context, corners: list[Buffer], weights: Buffer, block: Any
    ) -> list[list[Value]]:
        k, geometry, (corner,) = context.k, self.geometry, corners
        weights = weights.at(block * geometry.steps)
        pairs = [k.variable(0, u32) for _ in range(_PAIRS)]
        sums = [k.variable(0, u32) for _ in range(2 * _PAIRS)]
        inputs, held = k.variable(0, u32), k.variable(0, u32)

        def empty_pairs() -> None:
            for pair, low, high in zip(pairs, sums[:_PAIRS], sums[_PAIRS:], strict=True):
                low += pair & 0xFFFF
                high += pair >> 16
                pair.set(0)
            held.set(0)

        for steps in geometry.walk(k, _UNROLL):
            for step in steps:
                x, octet = corner[step.offset].to(u32), weights[step.number].to(u32)
                apart = octet | octet << (16 - _PAIRS)
                inputs += x
                for index, pair in enumerate(pairs):
                    pair += (apart >> index & 0x10001) * x
            if geometry.steps > _MOST_STEPS:
                held += len(steps)
                with k.when(held > _MOST_STEPS - _UNROLL):
                    empty_pairs()
        empty_pairs()
        return [[(chosen * 2 - inputs).view(i32) for chosen in sums]]
