"""Depthwise convolutions: each lane multiplies its own channel of the input by its own weight."""

from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Storage, load_strip, strip_width
from signbit.compiler.kernels.methods.multiply import Multiply, SignedAdd


class Depthwise(Multiply):
    name = "depthwise"
    for_depthwise = True

    def cost(self) -> float:
        steps = self.shape.positions * self.shape.window.taps
        return steps * self.geometry.blocks * self.vectors * self.instructions()

    def storage(self) -> Storage:
        return Storage.of(self.shape.source)

    def tile(self) -> tuple[int, int]:
        return (1, 2) if self.target.lanes == 1 else (2, 4)

    def block_width(self, most_vectors: int) -> int:
        return strip_width(self.target, self.shape.filters, most_vectors)

    def arranged(self, weights: np.ndarray) -> np.ndarray:
        blocks, width = self.geometry.blocks, self.geometry.width
        by_tap = np.pad(weights.reshape(len(weights), -1), [(0, -len(weights) % width), (0, 0)])
        return by_tap.reshape(blocks, width, -1).transpose(0, 2, 1)

    def totals(
        self, context: Context, corners: list[Buffer], weights: Buffer, block: Any
    ) -> list[list[Value]]:
        k, geometry, element = context.k, self.geometry, self.element()
        width = geometry.width
        tile = [
            [k.variable(0, element.vector(k.lanes)) for _ in range(self.vectors)] for _ in corners
        ]
        for taps in geometry.walk_taps(k, unroll=3):
            for tap in taps:
                start = (block * geometry.window.taps + tap.number) * width
                loaded = load_strip(weights, start, width).numbers(element)
                for corner, totals in zip(corners, tile, strict=True):
                    strip = load_strip(corner.at(tap.offset), block * width, width)
                    inputs = strip.numbers(element)
                    for total, x, factors in zip(totals, inputs, loaded, strict=True):
                        total.set(k.multiply_add(x, factors, total))
        return [[*totals] for totals in tile]


class SignedDepthwise(Depthwise, SignedAdd):
    """The same, with weights at one bit each."""

    name = "signed depthwise"
