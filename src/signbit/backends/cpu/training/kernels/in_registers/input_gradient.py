"""The gradient of a binary layer's input: its weights' signs times the gradient of its sums.

The lines are four output positions, and the terms are the filters. Each tap adds straight into the
result at the input position that it saw.
"""

from typing import Any

from signbit.backends.cpu.training.kernels.gradients import GradientShape
from signbit.backends.cpu.training.kernels.in_registers.tables import (
    LINES,
    TERMS,
    Pass,
    Tables,
    apply_mask,
    clear,
)
from signbit.backends.cpu.training.kernels.vectors import COLUMNS
from signbit.compiler.codegen import Buffer, Builder, Value
from signbit.compiler.codegen.ir import f32, pointer
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Position


def input_gradient(
    context: Context,
    shape: tuple[GradientShape, Pass],
    gradient: Buffer,
    choices: Buffer,
    masks: Buffer,
    result: Buffer,
    samples: Value,
) -> None:
    k, (layer, passes) = context.k, shape
    source, taps, outputs = layer.source, layer.window.taps, layer.plane[0] * layer.plane[1]
    # What a tap in the padding adds goes here.
    waste = context.reserve(f32, layer.chunk_blocks * COLUMNS)
    clear(waste, layer.chunk_blocks)
    destinations = context.reserve(k.index, taps * LINES).view(pointer)
    is_needed = context.reserve(k.index, taps)
    for start, stop, first_block, blocks in layer.shares(context, samples):
        chunk = result.at(first_block * COLUMNS)
        # Whole samples are cleared, summed and masked while they are still in cache.
        together = LINES if outputs % LINES and outputs < LINES * TERMS else 1
        for sample in k.range(start, stop, together):
            end = k.min(sample + together, stop)
            for position in k.range(sample * source.positions, end * source.positions):
                clear(chunk.at(position * layer.channel_pitch), blocks)
            for first in k.range(sample * outputs, end * outputs, LINES):
                lines = [first + line for line in range(LINES)]
                for tap in k.range(taps):
                    needed: Any = 0
                    for line, index in enumerate(lines):
                        is_inside, position = _seen(k, layer, index, tap)
                        is_inside &= index < end * outputs
                        seen = chunk.at(position * layer.channel_pitch).address
                        destinations[tap * LINES + line] = k.select(is_inside, seen, waste.address)
                        needed |= is_inside.to(k.index)
                    is_needed[tap] = needed
                rows = [
                    gradient.at(k.min(n, end * outputs - 1) * layer.filter_pitch) for n in lines
                ]
                for number, count in passes.each(k, layer.filters):
                    operands = [row.at(number * TERMS) for row in rows]
                    tables = Tables(context, count, operands, term_pitch=1)
                    for tap in k.range(taps):
                        with k.when(is_needed[tap].differs(0)):
                            totals = [
                                Buffer(destinations[tap * LINES + n], f32) for n in range(LINES)
                            ]
                            block = (number * taps + tap) * layer.blocks + first_block
                            tables.add_to(totals, choices.at(block * COLUMNS), blocks)
            for position in k.range(sample * source.positions, end * source.positions):
                row = result.at(position * layer.channel_pitch)
                apply_mask(row, masks.at(position * source.pitch), first_block, blocks)


def _seen(k: Builder, layer: GradientShape, output: Value, tap: Any) -> tuple[Value, Value]:
    """Whether a tap of an output lies inside the input, and at which of its positions."""
    at, window, (height, width) = Position.at(output, layer.plane), layer.window, layer.source.plane
    y = layer.reaches(0, at.y, tap // window.size[1])
    x = layer.reaches(1, at.x, tap % window.size[1])
    position = (at.sample * height + y - window.before[0]) * width + x - window.before[1]
    return layer.is_inside(k, 0, y) & layer.is_inside(k, 1, x), position
