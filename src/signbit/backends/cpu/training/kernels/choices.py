"""The binary operand of a backward product, as each row's choice of an entry in each sum table.

Sum tables multiply floats by +1/-1 with no multiplication. Take a *group* of g floats, or of g
vectors, and tabulate their 2^g signed sums. A row of the binary operand picks one entry with its g
bits, so one look-up and one add stand for g multiply-adds. A *pass* builds a few tables and then
visits every row once. All sums are ordinary float32 additions.
"""

from dataclasses import dataclass
from typing import Any

from signbit.backends.cpu.training.kernels.vectors import COLUMNS, load_mask
from signbit.compiler.codegen import Buffer, Type, Value
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Layout
from signbit.sizes import ceil_div


@dataclass(frozen=True)
class Choices:
    """Numbers in the order [pass][position][block of 16 rows][number within the pass][row]."""

    element: Type
    worths: tuple[int, ...]  # what each term's bit adds to its number
    per_pass: int

    @property
    def terms(self) -> int:
        """In one pass."""
        return len(self.worths) * self.per_pass

    @property
    def block_pitch(self) -> int:
        return self.per_pass * COLUMNS


def write_choices(
    context: Context, shape: tuple[Choices, Layout], bits: Buffer, result: Buffer, terms: Value
) -> None:
    """From bits shaped [term][position][row]. The border counts among the positions."""
    k, (choices, layout) = context.k, shape
    positions, blocks = layout.bordered_positions, ceil_div(layout.channels, COLUMNS)
    for index in context.share(ceil_div(terms, choices.terms) * positions):
        position = bits.at(index % positions * layout.pitch)
        for number in k.range(choices.per_pass):
            first = index // positions * choices.terms + number * len(choices.worths)
            # A term past the last has a zero operand, so its bit may be anything.
            members = [
                position.at(k.min(first + member, terms - 1) * layout.sample_pitch)
                for member in range(len(choices.worths))
            ]
            for block in k.range(blocks):
                numbers: Any = 0
                for worth, words in zip(choices.worths, members, strict=True):
                    is_set = load_mask(words, block * COLUMNS, COLUMNS)
                    numbers = k.select(is_set, numbers | worth, numbers, choices.element)
                result[(index * blocks + block) * choices.block_pitch + number * COLUMNS] = numbers
