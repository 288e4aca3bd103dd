"""Bits times bits by XOR and popcount.

Each lane holds one word of one filter. A step broadcasts a word of input, XORs it with the filters'
words and counts the bits that differ. Unused bits are zero on both sides, so they never differ.
A grouped layer whose groups do not fill whole words also stores a mask beside each word.
"""

from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.counters import counter_for
from signbit.compiler.kernels.methods.base import BinaryMethod
from signbit.compiler.kernels.strips import WORD, pack_bits
from signbit.graph import ops


class Popcount(BinaryMethod):
    name = "popcount"

    def instructions(self) -> float:
        return counter_for(self.target).instructions + 1 + self.is_masked

    def tile(self) -> tuple[int, int]:
        return counter_for(self.target).tile(self.target)

    @property
    def is_masked(self) -> bool:
        geometry = self.geometry
        inputs = geometry.source.channels // geometry.groups
        outputs = geometry.filters // geometry.groups
        return geometry.groups > 1 and bool(inputs % WORD or outputs % geometry.width)

    def pack(self, op: ops.Conv) -> np.ndarray:
        planes = [op.weights, np.ones_like(op.weights)] if self.is_masked else [op.weights]
        runs = (pack_bits(self.geometry.spread(plane)) for plane in planes)
        blocks = [self.geometry.in_blocks(each) for each in runs]
        return np.stack(blocks, axis=2)

    def totals(
        self, context: Context, corners: list[Buffer], weights: Buffer, block: Any
    ) -> list[list[Value]]:
        k, geometry = context.k, self.geometry
        corners = self.in_group(context, corners, block)
        step_pitch = geometry.width * (2 if self.is_masked else 1)
        weights = weights.at(block * geometry.steps * step_pitch)
        counter = counter_for(self.target)
        tile = [[counter(k) for _ in range(self.vectors)] for _ in corners]
        for steps in geometry.walk(k, counter.unroll):
            for step in steps:
                words = weights.at(step.number * step_pitch)
                loaded = [words.load(start, k.lanes) for start in range(0, step_pitch, k.lanes)]
                for corner, counters in zip(corners, tile, strict=True):
                    inputs = corner[step.offset].broadcast(k.lanes)
                    for vector, counts in enumerate(counters):
                        mismatches = inputs ^ loaded[vector]
                        if self.is_masked:
                            mismatches &= loaded[self.vectors + vector]
                        counts.add(mismatches)
            for counters in tile:
                for counts in counters:
                    counts.settle()
        return [[counts.total() for counts in counters] for counters in tile]
