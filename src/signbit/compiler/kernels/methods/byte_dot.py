"""Bytes times weights of up to eight bits, with the chip's dot products.

Each lane holds a few weights of one filter as int8, and a step broadcasts as many inputs.
"""

from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Target, Value, Variable
from signbit.compiler.codegen.ir import i16, i32, u8
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Storage
from signbit.compiler.kernels.methods.base import CACHED_WEIGHTS, ConvShape, Method
from signbit.graph import BYTE, INT8, ops

_MOST_UNROLLED_PAIRS = 28
_POSITIONS_WORTH_WIDE_WEIGHTS = 16


class ByteDot(Method):
    """Four products a lane, by one instruction."""

    name = "byte dot"
    step = 4
    special = "dot4"
    unroll = 3

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        return shape.multiplies(BYTE, INT8) and cls.special in target.special

    def instructions(self) -> float:
        return 1

    def cost(self) -> float:
        # Weights that no cache holds take a few instructions' time a vector to arrive.
        weights = self.shape.filters * self.shape.fan_in
        return super().cost() + (weights > CACHED_WEIGHTS) * weights / self.target.lanes

    def pack(self, op: ops.Conv) -> np.ndarray:
        return self.geometry.in_blocks(self.geometry.spread(op.values()))

    def totals(
        self, context: Context, corners: list[Buffer], weights: Buffer, block: Any
    ) -> list[list[Value]]:
        k, geometry = context.k, self.geometry
        corners = self.in_group(context, corners, block)
        step_pitch, size = self.step * geometry.width, self.step * k.lanes
        weights = weights.at(block * geometry.steps * step_pitch)
        tile = [[k.variable(0, i32.vector(k.lanes)) for _ in range(self.vectors)] for _ in corners]
        for steps in geometry.walk(k, self.unroll):
            for step in steps:
                own = weights.at(step.number * step_pitch)
                loaded = [own.load(start, size) for start in range(0, step_pitch, size)]
                for corner, totals in zip(corners, tile, strict=True):
                    inputs = corner.load(step.offset, self.step).view(i32).broadcast(k.lanes)
                    for total, factors in zip(totals, loaded, strict=True):
                        self.accumulate(total, inputs.view(corner.element), factors)
            self.settle()
        return [[*totals] for totals in tile]

    def accumulate(self, total: Variable, inputs: Value, weights: Value) -> None:
        total.set(total.k.special(self.special, total.type, total, inputs, weights))

    def settle(self) -> None:
        """End a turn of the loop."""


class SignedByteDot(ByteDot):
    """For a chip that multiplies only signed bytes. It takes each input as x - 128."""

    special = "signed_dot4"

    def scaling(self, op: ops.Conv) -> tuple[int, Any]:
        return 1, 128 * op.values().sum((1, 2, 3))

    def accumulate(self, total: Variable, inputs: Value, weights: Value) -> None:
        super().accumulate(total, inputs.view(u8) ^ 128, weights)


class PairedByteDot(ByteDot):
    """Pairs of products are summed in 16-bit lanes, which one turn of the loop cannot overfill."""

    special = "multiply_pairs"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.unroll = min(_MOST_UNROLLED_PAIRS, _steps_in_16_bits(self.shape))
        self._pairs: dict[Variable, Value] = {}

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        return super().accepts(target, shape) and _steps_in_16_bits(shape) >= 1

    def instructions(self) -> float:
        return 2 + 4 // self.unroll

    def tile(self) -> tuple[int, int]:
        return 4, 2

    def accumulate(self, total: Variable, inputs: Value, weights: Value) -> None:
        products = total.k.special(self.special, total.view(i16).type, inputs, weights)
        self._pairs[total] = products + self._pairs.get(total, 0)

    def settle(self) -> None:
        for total, products in self._pairs.items():
            both = products.view(i32)
            total += (both >> 16) + (both << 16 >> 16)
        self._pairs = {}


class ShortDot(ByteDot):
    """Two products of 16-bit numbers a lane, which is exact at any width."""

    name = "short dot"
    step = 2
    special = "dot2"
    unroll = 2

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.target.is_webassembly:  # V8 would spill a longer block's loads
            self.unroll = 1

    def instructions(self) -> float:
        return 2

    def storage(self) -> Storage:
        return Storage.SHORTS

    def pack(self, op: ops.Conv) -> np.ndarray:
        # Widening them on the way costs a tenth of the time, but halves what a single use reads.
        is_reused = self.shape.positions >= _POSITIONS_WORTH_WIDE_WEIGHTS and self.target.lanes > 4
        return super().pack(op).astype(np.int16 if is_reused else np.int8)

    def accumulate(self, total: Variable, inputs: Value, weights: Value) -> None:
        total += total.k.special(self.special, total.type, inputs, weights.to(i16))


def _steps_in_16_bits(shape: ConvShape) -> int:
    assert shape.source.grid and shape.weights
    return (2**15 - 1) // max(1, 2 * shape.source.grid.high * shape.weights.bound)
