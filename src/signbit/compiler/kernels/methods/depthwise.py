"""Depthwise convolutions: each lane multiplies its own channel of the input by its own weight."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Value
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.geometry import Cursor
from signbit.compiler.kernels.layout import Storage, load_strip, strip_width
from signbit.compiler.kernels.methods.multiply import IntegerMultiply, Multiply, SignedAdd


class Depthwise(Multiply):
    name = "depthwise"
    for_depthwise = True

    @property
    def steps(self) -> int:
        return self.shape.window.taps

    def storage(self) -> Storage:
        return Storage.of(self.shape.source, self.target if self.for_integers else None)

    def tile(self) -> tuple[int, int]:
        return (1, 2) if self.target.lanes == 1 else (2, 4)

    def block_width(self, most_vectors: int) -> int:
        return strip_width(self.target, self.shape.filters, most_vectors)

    def arranged(self, weights: np.ndarray) -> np.ndarray:
        blocks, width = self.geometry.blocks, self.geometry.width
        by_tap = np.pad(weights.reshape(len(weights), -1), [(0, -len(weights) % width), (0, 0)])
        return by_tap.reshape(blocks, width, -1).transpose(0, 2, 1)

    def in_group(self, context: Context, corners: list[Buffer], block: Any) -> list[Buffer]:
        return corners

    def walk(self, k: Builder) -> Iterator[list[Cursor]]:
        return self.geometry.walk_taps(k, unroll=3)

    def inputs(self, corner: Buffer, offset: Any, block: Any) -> list[Value]:
        width = self.geometry.width
        return load_strip(corner.at(offset), block * width, width).numbers(self.element())


class SignedDepthwise(Depthwise, SignedAdd):
    """The same, with weights at one bit each."""

    name = "signed depthwise"


class IntegerDepthwise(Depthwise, IntegerMultiply):
    """The same, for bytes times codes."""

    name = "integer depthwise"
