"""How bits lie in GPU memory, and the shapes that a kernel is compiled for."""

from dataclasses import dataclass

from signbit.graph import Window
from signbit.sizes import round_up

# Packed signs are int8 and channels-last, with the channels padded to a multiple of this. The
# padding holds arbitrary signs, and meets weights of zero.
CHANNEL_BLOCK = 64


def padded(count: int, block: int = CHANNEL_BLOCK) -> int:
    return round_up(count, block)


@dataclass(frozen=True)
class Operand:
    """The input of a product: packed bits, or bytes that lie channels-first as users hold them."""

    is_bits: bool
    plane: tuple[int, int]
    width: int  # bytes at one position
    span: int  # those of them that one bundle of groups reads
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
    writes_signs: bool  # or else float32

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


@dataclass(frozen=True)
class Tile:
    """The part of a product that one thread block computes, and how it is scheduled."""

    rows: int
    filters: int
    depth: int  # bytes of each row that one step multiplies
    warps: int
    stages: int  # steps whose loads are in flight
