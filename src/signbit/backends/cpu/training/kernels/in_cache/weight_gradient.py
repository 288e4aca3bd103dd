"""The gradient of a binary layer's weights: its input's signs times the gradient of its sums.

The lanes are 16 filters. A pass takes one position of several samples, so a tap is either inside
the input or in the padding for all of the pass's terms.
"""

from functools import partial
from typing import Any

from signbit.backends.cpu.training.kernels.gradients import GradientShape, term_of
from signbit.backends.cpu.training.kernels.in_cache.tables import Pass, Tables, drained
from signbit.backends.cpu.training.kernels.vectors import COLUMNS
from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.codegen.ir import f32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import fill_zeros
from signbit.compiler.kernels.strips import Bits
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
    k, (layer, each, copies) = context.k, shape
    source, taps, positions = layer.source, layer.window.taps, layer.plane[0] * layer.plane[1]
    tables, totals = Tables(context, each), context.reserve(f32, taps * layer.tap_pitch)
    fill_zeros(totals, taps * layer.tap_pitch)

    def operand(column: Buffer, first: Any, member: Any) -> Value:
        return term_of(layer, column, first + member, samples, copies)

    for task in context.share(layer.filter_pitch // COLUMNS * layer.chunks):
        first_filter = task // layer.chunks * COLUMNS
        first_block, blocks = layer.chunk(k, task % layer.chunks)
        for number in k.range(ceil_div(samples * copies, each.terms)):
            for position in k.range(positions):
                column = gradient.at(position * layer.filter_pitch + first_filter)
                tables.build(partial(operand, column, number * each.terms))
                for tap, place in layer.counted_taps(k, position):
                    block = (number * source.bordered_positions + place) * layer.blocks
                    of_tap = choices.at((block + first_block) * each.choices.block_pitch)
                    tables.add_to(totals.at(tap * layer.tap_pitch), of_tap, blocks)
        for tap in k.range(taps):
            for lane, offset, vector in drained(k, totals.at(tap * layer.tap_pitch), blocks):
                filter, channel = first_filter + lane, first_block * COLUMNS + offset
                row = k.min(filter, layer.filters - 1) * taps + tap
                (passes,) = Bits.load(masks.at(row * source.pitch), channel, k.lanes).masks()
                start = (filter * taps + tap) * layer.channel_pitch + channel
                result[start] = k.select(passes, vector, 0)
