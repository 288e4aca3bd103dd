"""The gradient of a binary layer's input: its weights' signs times the gradient of its sums.

The lanes are 16 *lines* of the output, a line being one row of one sample, and the terms are the
filters. The kernel sweeps along the lines. Totals are kept for the few input columns that a window
spans, in a ring, so taps that differ only sideways add into the same totals. When the sweep has
passed a column, its totals are transposed and added to the result, once for each row of taps.
"""

from dataclasses import dataclass
from typing import Any

from signbit.backends.cpu.training.kernels.gradients import GradientShape
from signbit.backends.cpu.training.kernels.in_cache.tables import Pass, Tables, drained
from signbit.backends.cpu.training.kernels.vectors import COLUMNS
from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.codegen.ir import f32, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import fill_zeros
from signbit.compiler.kernels.planes import transposed
from signbit.compiler.kernels.strips import Bits
from signbit.sizes import ceil_div


def input_gradient(
    context: Context,
    shape: tuple[GradientShape, Pass],
    gradient: Buffer,
    choices: Buffer,
    masks: Buffer,
    result: Buffer,
    samples: Value,
) -> None:
    k, (layer, each) = context.k, shape
    sweep = _Sweep(context, layer, each, gradient, choices, masks, result)
    for start, stop, first_block, blocks in layer.shares(context, samples):
        for position in k.range(start * layer.source.positions, stop * layer.source.positions):
            for block in k.range(first_block, first_block + blocks):
                fill_zeros(result.at(position * layer.channel_pitch + block * COLUMNS), COLUMNS)
        for line in k.range(start * layer.plane[0], stop * layer.plane[0], COLUMNS):
            sweep.run(line, stop * layer.plane[0] - 1, first_block, blocks)


@dataclass
class _Sweep:
    context: Context
    layer: GradientShape
    each: Pass
    gradient: Buffer
    choices: Buffer
    masks: Buffer
    result: Buffer

    def __post_init__(self) -> None:
        context, layer, height = self.context, self.layer, self.layer.window.size[0]
        self.k, self.tables = context.k, Tables(context, self.each)
        self.passes = ceil_div(layer.filters, self.each.terms)
        self.span = layer.window.span(1)
        # For each row of taps and each lane: the input row's first position, and if there is one.
        self.starts = context.reserve(self.k.index, height * COLUMNS)
        self.exists = context.reserve(u32, height * COLUMNS)
        ring_size = self.span * height * layer.tap_pitch
        operands_size = max(layer.filter_pitch, self.passes * self.each.terms) * COLUMNS
        self.ring = context.reserve(f32, ring_size)
        self.operands = context.reserve(f32, operands_size)
        fill_zeros(self.ring, ring_size)
        fill_zeros(self.operands, operands_size)

    def run(self, line: Value, last_line: Value, first_block: Any, blocks: Any) -> None:
        k, layer, stride = self.k, self.layer, self.layer.window.stride[1]
        self._find_input_rows(line, last_line)
        for x in k.range(layer.plane[1]):
            self._gather_operands(line, last_line, x)
            for number in k.range(self.passes):
                self._add_pass(number, x, first_block, blocks)
            is_last = k.typed(x, k.index).equals(layer.plane[1] - 1)
            passed = k.select(is_last, self.span, min(stride, self.span), k.index)
            for column in k.range(x * stride, x * stride + passed):
                with k.when(layer.is_inside(k, 1, column)):
                    self._drain(column, first_block, blocks)

    def _totals(self, column: Any, tap_row: Any) -> Buffer:
        slot = column % self.span * self.layer.window.size[0] + tap_row
        return self.ring.at(slot * self.layer.tap_pitch)

    def _find_input_rows(self, first_line: Value, last_line: Value) -> None:
        k, layer, (height, width) = self.k, self.layer, self.layer.source.plane
        for index in k.range(layer.window.size[0] * COLUMNS):
            wanted = first_line + index % COLUMNS
            line = k.min(wanted, last_line)
            y = layer.reaches(0, line % layer.plane[0], index // COLUMNS)
            exists = (wanted <= last_line) & layer.is_inside(k, 0, y)
            row = k.select(exists, y - layer.window.before[0], 0)
            self.starts[index] = (line // layer.plane[0] * height + row) * width
            self.exists[index] = k.select(exists, -1, 0, u32)

    def _gather_operands(self, line: Value, last_line: Value, x: Any) -> None:
        """Turn the gradient at column `x` of the lines into one vector for each filter."""
        k, layer = self.k, self.layer
        for first in k.range(0, COLUMNS, k.lanes):
            lines = [k.min(line + first + lane, last_line) for lane in range(k.lanes)]
            rows = [self.gradient.at((n * layer.plane[1] + x) * layer.filter_pitch) for n in lines]
            for filter in k.range(0, layer.filter_pitch, k.lanes):
                vectors = transposed(k, [row.load(filter, k.lanes) for row in rows])
                for offset, vector in enumerate(vectors):
                    self.operands[(filter + offset) * COLUMNS + first] = vector

    def _add_pass(self, number: Any, x: Any, first_block: Any, blocks: Any) -> None:
        k, layer, (height, width) = self.k, self.layer, self.layer.window.size
        operands = self.operands.at(number * self.each.terms * COLUMNS)
        self.tables.build(lambda member: operands.load(member * COLUMNS, COLUMNS))
        for tap_row in k.range(height):
            for tap_column in k.range(width):
                column = layer.reaches(1, x, tap_column)
                with k.when(layer.is_inside(k, 1, column)):
                    tap = (number * height + tap_row) * width + tap_column
                    start = (tap * layer.blocks + first_block) * self.each.choices.block_pitch
                    self.tables.add_to(
                        self._totals(column, tap_row), self.choices.at(start), blocks
                    )

    def _drain(self, column: Any, first_block: Any, blocks: Any) -> None:
        k, layer = self.k, self.layer
        for tap_row in k.range(layer.window.size[0]):
            for lane, offset, vector in drained(k, self._totals(column, tap_row), blocks):
                index, channel = tap_row * COLUMNS + lane, first_block * COLUMNS + offset
                position = self.starts[index] + column - layer.window.before[1]
                (word,) = Bits.load(
                    self.masks.at(position * layer.source.pitch), channel, k.lanes
                ).words
                passes = k.bits_to_mask(word & self.exists[index], k.lanes)
                total = self.result.at(position * layer.channel_pitch + channel)
                total[0] = total.load(0, k.lanes) + k.select(passes, vector, 0)
