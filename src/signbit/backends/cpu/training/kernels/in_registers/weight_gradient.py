"""The gradient of a binary layer's weights: its input's signs times the gradient of its sums.

The lines are four filters, and a pass's terms are one position of 16 samples. The gradient of 16
filters at a time is first copied into the order in which it is read.
"""

from signbit.backends.cpu.training.kernels.gradients import GradientShape, term_of
from signbit.backends.cpu.training.kernels.in_registers.tables import (
    LINES,
    TERMS,
    Pass,
    Tables,
    apply_mask,
    clear,
)
from signbit.backends.cpu.training.kernels.vectors import COLUMNS
from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.codegen.ir import f32
from signbit.compiler.kernels.context import Context
from signbit.sizes import ceil_div


def weight_gradient(
    context: Context,
    shape: tuple[GradientShape, Pass, int],
    gradient: Buffer,
    choices: Buffer,
    masks: Buffer,
    result: Buffer,
    samples: Value,
) -> None:
    """`result` is [filter][tap][channel]. Under dropout the signs come in two copies."""
    k, (layer, passes, copies) = context.k, shape
    source, taps, positions = layer.source, layer.window.taps, layer.plane[0] * layer.plane[1]
    terms = ceil_div(samples * copies, TERMS) * TERMS
    strip = context.reserve(f32, passes.most_terms * positions * COLUMNS)
    for number in context.share(layer.filter_pitch // COLUMNS):
        for term in k.range(terms):
            for position in k.range(positions):
                column = gradient.at(position * layer.filter_pitch + number * COLUMNS)
                vector = term_of(layer, column, term, samples, copies)
                strip[(position * terms + term) * COLUMNS] = vector
        for chunk in k.range(layer.chunks):
            first_block, blocks = layer.chunk(k, chunk)
            for lane in k.range(0, COLUMNS, LINES):
                first_row = (number * COLUMNS + lane) * taps
                totals = result.at(first_row * layer.channel_pitch + first_block * COLUMNS)
                for row in k.range(LINES * taps):
                    clear(totals.at(row * layer.channel_pitch), blocks)
                for position in k.range(positions):
                    for each, count in passes.each(k, samples * copies):
                        operands = strip.at((position * terms + each * TERMS) * COLUMNS + lane)
                        lines = [operands.at(line) for line in range(LINES)]
                        tables = Tables(context, count, lines, term_pitch=COLUMNS)
                        for tap, place in layer.counted_taps(k, position):
                            rows = [
                                totals.at((n * taps + tap) * layer.channel_pitch)
                                for n in range(LINES)
                            ]
                            block = (each * source.bordered_positions + place) * layer.blocks
                            tables.add_to(rows, choices.at((block + first_block) * COLUMNS), blocks)
                last_row = k.min(first_row + LINES * taps, layer.filters * taps)
                for row in k.range(first_row, last_row):
                    mask = masks.at(row * source.pitch)
                    apply_mask(result.at(row * layer.channel_pitch), mask, first_block, blocks)
