"""Comparing strips with thresholds: one gives bits, and several give the count of those reached."""

from typing import Any

import numpy as np

from signbit.compiler.codegen import Type, Value
from signbit.compiler.codegen.ir import i32, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.strips import WORD, Bits, Numbers, Strip, pack_bits
from signbit.graph import Grid, Tensor, ops
from signbit.sizes import round_up

_MOST_UNROLLED_ROWS = 3
_SHORT = Grid(-(2**15), 2**15 - 2)  # a threshold that no value reaches fits 16 bits too


class Thresholder:
    """Generates the op for strips of one width, which it compares as `element`."""

    def __init__(
        self, context: Context, op: ops.Threshold, source: Tensor, element: Type, width: int
    ) -> None:
        k = self.k = context.k
        self.op, self.element, self.width = op, element, width
        thresholds: np.ndarray = op.whole_thresholds() if element == i32 else op.thresholds
        if source.is_within(_SHORT) and k.target.is_microcontroller:
            thresholds = thresholds.clip(_SHORT.low, _SHORT.high + 1).astype(np.int16)
        self.flips = context.per_channel(pack_bits(op.flips), max(1, width // WORD))
        self.bisects = k.target.is_microcontroller and k.lanes == 1 and thresholds.shape[1] > 1
        if self.bisects:
            self.table = context.constant(_for_bisection(thresholds, width))
        else:
            self.table = context.per_channel(thresholds.T, width)

    def __call__(self, inputs: list[Strip], channel: Any) -> Strip:
        k, op, count = self.k, self.op, self.op.thresholds.shape[1]
        x, flipped = inputs[0].numbers(self.element), Bits.load(self.flips, channel, self.width)
        if k.target.specializes and not op.flips.any():
            flipped = Bits([k.constant(0, u32) for _ in flipped.words], self.width)
        if count == 1:
            words = zip(Bits.where(self._reached(x, 0, channel)).words, flipped.words, strict=True)
            return Bits([word ^ flip for word, flip in words], self.width)
        codes = [k.variable(0, i32.vector(k.lanes)) for _ in x]
        if self.bisects:
            for index, (code, value) in enumerate(zip(codes, x, strict=True)):
                own = self.table.at((channel + index) * (2**op.grid.bits - 1))
                for step in (2**bit for bit in reversed(range(op.grid.bits))):
                    threshold = own.at(code.to(k.index))[step - 1].to(value.type)
                    code.set(k.select(value >= threshold, code + step, code))
        else:
            for row in range(count) if count <= _MOST_UNROLLED_ROWS else k.range(count):
                for code, mask in zip(codes, self._reached(x, row, channel), strict=True):
                    code += mask.to(i32)
        pairs = zip(codes, flipped.masks(), strict=True)
        return Numbers([k.select(flip, count - code, code) for code, flip in pairs])

    def _reached(self, x: list[Value], row: Any, channel: Any) -> list[Value]:
        pitch = round_up(len(self.op.thresholds), self.width)
        thresholds = Numbers.load(self.table, row * pitch + channel, self.width)
        return [a >= b for a, b in zip(x, thresholds.vectors, strict=True)]


def _for_bisection(thresholds: np.ndarray, strip: int) -> np.ndarray:
    """Each channel's thresholds in order, and unreached ones up to a power of two, less one."""
    channels, count = thresholds.shape
    never = np.nan if thresholds.dtype == np.float32 else np.iinfo(thresholds.dtype).max
    padding = [(0, -channels % strip), (0, 2 ** count.bit_length() - 1 - count)]
    return np.pad(np.sort(thresholds), padding, constant_values=never)
