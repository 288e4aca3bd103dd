"""Joining activations along their channels."""

from collections.abc import Sequence
from typing import Any

from signbit.compiler.codegen import Buffer
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Storage, StoredTensor, copy_elements
from signbit.compiler.kernels.strips import WORD
from signbit.sizes import ceil_div


def concatenate(context: Context, sources: Sequence[StoredTensor], result: StoredTensor) -> None:
    """Generate a join of sources that are stored as the result is."""
    layout = result.layout
    for at in context.positions(layout.plane):
        start = 0
        for source in sources:
            channels = source.layout.channels
            if layout.storage is not Storage.BITS:
                copy_elements(source.at(at), result.at(at).at(start), channels)
            elif start % WORD == 0:
                copy_elements(source.at(at), result.at(at).at(start // WORD), source.layout.pitch)
            else:
                _append_bits(source.at(at), result.at(at).at(start // WORD), start % WORD, channels)
            start += channels


def _append_bits(source: Buffer, destination: Buffer, used: int, count: int) -> None:
    """Append `count` bits after the first `used` of a word, whose other bits are zero."""
    k, words = source.address.k, ceil_div(count, WORD)
    carry: Any = k.variable(destination[0])
    for index in k.range(words):
        word = source[index]
        destination[index] = carry | (word << used)
        carry.set(word >> (WORD - used))
    if ceil_div(used + count, WORD) > words:
        destination[words] = carry
