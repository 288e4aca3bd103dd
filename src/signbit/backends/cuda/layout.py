"""How bits lie in GPU memory, and the shapes that a kernel is compiled for."""

from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from signbit.graph import Window
from signbit.sizes import round_up

# Packed activations are channels-last, with the channels padded to a multiple of this. The padding
# holds arbitrary signs, and meets weights of zero.
CHANNEL_BLOCK = 64


class Encoding(Enum):
    """A way to store +1, -1 and 0. Its value is the number of channels in a byte.

    PAIRS gives each value two bits, "is +1" and "is -1". The AND of two pairs then has a set bit
    exactly where their product is +1, so a dot product is `2 * popcount(a & w) - nonzero terms`.
    Zero padding needs no correction, because 0 is two clear bits.
    """

    INT8 = 1
    PAIRS = 4

    @property
    def instruction(self) -> str:
        """The kind of tensor-core instruction that multiplies such values."""
        return "int8" if self is Encoding.INT8 else "1-bit"

    def pack(self, values: NDArray[np.int8]) -> NDArray[np.int8]:
        """Encode along the last axis."""
        if self is Encoding.INT8:
            return values
        bits = np.stack([values > 0, values < 0], -1).reshape(*values.shape[:-1], -1)
        return np.packbits(bits, -1, bitorder="little").view(np.int8)

    def unpack(self, packed: NDArray[np.int8]) -> NDArray[np.int8]:
        """Undo `pack`."""
        if self is Encoding.INT8:
            return packed
        bits = np.unpackbits(packed.view(np.uint8), -1, bitorder="little").view(np.int8)
        return bits[..., 0::2] - bits[..., 1::2]

    def byte_of(self, value: int) -> int:
        """The byte in which every channel holds `value`."""
        return self.pack(np.full(self.value, value, np.int8)).item()


def padded(channels: int) -> int:
    return round_up(channels, CHANNEL_BLOCK)


@dataclass(frozen=True)
class Operand:
    """The input of a product: packed bits, or bytes that lie channels-first as users hold them."""

    is_bits: bool
    packing: int  # channels in a byte
    plane: tuple[int, int]
    width: int  # bytes at one position
    span: int  # those of them that one bundle of groups reads
    terms: int  # channels that one filter reads
    fill: int  # what a load gives in the padding
    scale: int = 1
    correction: int = 0  # for bytes, what each tap inside the image adds, times its weight

    @property
    def is_channels_last(self) -> bool:
        return self.is_bits or self.plane == (1, 1)


@dataclass(frozen=True)
class Shape:
    """All that a product's code depends on. It holds no parameter's value."""

    operand: Operand
    window: Window
    plane: tuple[int, int]  # of the sums
    filters: int  # without padding
    bundle: int  # filters that read the same channels, with padding
    depth: int  # bytes in a filter
    pool: Window
    pooled_plane: tuple[int, int]
    packing: int  # channels in a byte of the output, or 0 for float32

    @property
    def pool_taps_at_once(self) -> int:
        """How many taps of the pool lie side by side in a tile. A larger pool takes turns."""
        return 4 if self.pool.taps > 2 else self.pool.taps


@dataclass(frozen=True)
class Strided:
    """The numbers that `encode` reads, as (samples, channels, positions)."""

    channels: int
    positions: int
    strides: tuple[int, ...]
    packing: int  # channels in a byte of the output


@dataclass(frozen=True)
class Tile:
    """The part of a product that one thread block computes, and how it is scheduled."""

    rows: int
    filters: int
    depth: int  # bytes of each row that one step multiplies
    warps: int
    stages: int  # steps whose loads are in flight
