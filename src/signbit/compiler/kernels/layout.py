"""How activations lie in memory between kernels, and how strips are read from and written to them.

An activation is stored position by position, with a position's channels together. Bits fill whole
32-bit words, and the unused ones are zero. A border, usually of zeros, surrounds the plane where a
convolution needs one, so that no inner loop tests for an edge. Codes that are stored as bits have
one such plane for each bit, the lowest first.

Writes are exact. A read of the last strip may run up to `overrun` bytes past the end.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from signbit.compiler.codegen import Buffer, Builder, Target, Type, Value
from signbit.compiler.codegen.ir import f32, i16, i32, u8, u32
from signbit.compiler.kernels.strips import WORD, Bits, Numbers, Strip
from signbit.graph import BIT, BYTE, INT16, Tensor, Window
from signbit.sizes import ceil_div

MAX_VECTORS = 8  # in one strip


def overrun(target: Target) -> int:
    return 4 * target.lanes * MAX_VECTORS


class Storage(Enum):
    BITS = u32
    BYTES = u8
    SHORTS = i16
    INTS = i32
    FLOATS = f32

    @staticmethod
    def of(tensor: Tensor, target: Target | None = None) -> "Storage":
        """The smallest that holds its values. Only a microcontroller stores wider whole numbers."""
        if tensor.grid == BIT:
            return Storage.BITS
        if tensor.is_within(BYTE):
            return Storage.BYTES
        if tensor.is_whole and target and target.is_microcontroller:
            return Storage.SHORTS if tensor.is_within(INT16) else Storage.INTS
        return Storage.FLOATS

    @property
    def element(self) -> Type:
        return self.value

    @property
    def channels_per_element(self) -> int:
        return WORD if self is Storage.BITS else 1


@dataclass(frozen=True)
class Position:
    sample: Any
    y: Any
    x: Any

    @staticmethod
    def at(index: Any, plane: tuple[int, int]) -> "Position":
        """The position that comes `index`-th, counting through all samples."""
        height, width = plane
        row = index // width
        return Position(
            row // height, row % height if height > 1 else 0, index % width if width > 1 else 0
        )


@dataclass(frozen=True)
class Layout:
    """Pitches count elements: words, bytes or floats."""

    storage: Storage
    channels: int
    plane: tuple[int, int]
    before: tuple[int, int] = (0, 0)
    after: tuple[int, int] = (0, 0)
    code_bits: int = 0  # of each code that is stored as bits; 0 for signs, and for other storage
    fill: int = 0  # the byte in its border
    is_total: bool = False  # it has one position, onto which every position is added

    @property
    def positions(self) -> int:
        return self.plane[0] * self.plane[1]

    @property
    def pitch(self) -> int:
        return ceil_div(self.channels, self.storage.channels_per_element)

    @property
    def row_pitch(self) -> int:
        return (self.before[1] + self.plane[1] + self.after[1]) * self.pitch

    @property
    def plane_pitch(self) -> int:
        return (self.before[0] + self.plane[0] + self.after[0]) * self.row_pitch

    @property
    def sample_pitch(self) -> int:
        return self.plane_pitch * max(1, self.code_bits)

    @property
    def row_bytes(self) -> int:
        return self.row_pitch * self.storage.element.bytes

    @property
    def sample_bytes(self) -> int:
        return self.sample_pitch * self.storage.element.bytes

    @property
    def has_border(self) -> bool:
        return any(self.before + self.after)

    def bordered(self, window: Window) -> "Layout":
        """The layout with a border wide enough for `window` too."""
        (top, left), (bottom, right) = window.before, window.after
        before = (max(self.before[0], top), max(self.before[1], left))
        return replace(
            self, before=before, after=(max(self.after[0], bottom), max(self.after[1], right))
        )

    def offset(self, at: Position) -> Any:
        if self.is_total:
            return 0
        corner = self.before[0] * self.row_pitch + self.before[1] * self.pitch
        return at.sample * self.sample_pitch + at.y * self.row_pitch + at.x * self.pitch + corner


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """Memory with a layout."""

    layout: Layout
    buffer: Buffer

    def at(self, position: Position) -> Buffer:
        return self.buffer.at(self.layout.offset(position))

    def load(self, position: Position, channel: Any, width: int) -> Strip:
        return load_strip(self.at(position), channel, width)

    def element(self, position: Position, channel: Any) -> Value:
        """One channel's value, as an int32 or a float32."""
        k, start = self.buffer.address.k, self.at(position)
        if self.layout.storage is Storage.BITS:
            (word,) = Bits.load(start, channel, 1).words
            return k.select((word & 1).differs(0), 1, -1, i32)
        return start[channel].to(f32 if start.element == f32 else i32)

    def broadcast(self, position: Position, channel: Any, width: int) -> Strip:
        """A strip of the tensor, as if it were repeated along each axis of length 1."""
        (rows, columns), lanes = self.layout.plane, self.buffer.address.k.lanes
        at = Position(
            position.sample, position.y if rows > 1 else 0, position.x if columns > 1 else 0
        )
        if self.layout.channels > 1:
            return self.load(at, channel, width)
        return Numbers([self.element(at, 0).broadcast(lanes)] * (width // lanes))

    def store(self, position: Position, channel: Any, strip: Strip) -> None:
        k, destination = self.buffer.address.k, self.at(position)
        for count in strip_cases(k, channel, strip.width, self.layout.channels):
            if self.layout.code_bits:
                codes = strip.numbers(i32)
                for bit in range(self.layout.code_bits):
                    bits = Bits.where([(code & 1 << bit).differs(0) for code in codes])
                    _store_bits(destination.at(bit * self.layout.plane_pitch), channel, bits, count)
            elif self.layout.storage is Storage.BITS:
                _store_bits(destination, channel, strip.bits(), count)
            elif self.layout.is_total:
                so_far = Numbers.load(destination, channel, strip.width).vectors
                totals = [a + b for a, b in zip(so_far, strip.numbers(i32), strict=True)]
                store_vectors(destination.at(channel), totals, count)
            else:
                wide = f32 if self.layout.storage is Storage.FLOATS else i32
                store_vectors(destination.at(channel), strip.numbers(wide), count)

    def clear_border(self, samples: Any) -> None:
        k, layout = self.buffer.address.k, replace(self.layout, code_bits=0)
        if not layout.has_border:
            return
        height, width = layout.plane
        gap = layout.row_pitch - width * layout.pitch
        last = layout.offset(Position(0, height - 1, width))
        for plane in k.range(samples * max(1, self.layout.code_bits)):
            start = self.buffer.at(plane * layout.plane_pitch)
            fill_zeros(start, layout.offset(Position(0, 0, 0)))
            for y in k.range(height - 1):
                fill_zeros(start.at(layout.offset(Position(0, y, width))), gap)
            fill_zeros(start.at(last), layout.plane_pitch - last)


def load_strip(buffer: Buffer, channel: Any, width: int) -> Strip:
    """A strip of a buffer of words, bytes or floats."""
    return (Bits if buffer.element == u32 else Numbers).load(buffer, channel, width)


def strip_width(target: Target, channels: int, most_vectors: int) -> int:
    """The widest strip that wastes no more channels than whole words would."""
    width = target.lanes * most_vectors
    while width > target.lanes and (width >= 2 * channels or -channels % width >= WORD):
        width //= 2
    return width


def strip_cases(k: Builder, channel: Any, width: int, channels: int) -> Iterator[int]:
    """Generate the loop's body for a whole strip and for the last, given the channels in each."""
    rest = channels % width
    if not isinstance(channel, Value):
        yield min(width, channels - channel)
    elif rest == 0:
        yield width
    else:
        strips = ceil_div(channels, width)
        with k.when(channel < channels - rest, 1 - 1 / strips):
            yield width
        with k.when(channel >= channels - rest, 1 / strips):
            yield rest


def store_vectors(destination: Buffer, vectors: list[Value], count: int) -> None:
    """Store the first `count` lanes of some vectors."""
    lanes = vectors[0].type.lanes
    for start, vector in zip(range(0, count, lanes), vectors, strict=False):
        narrow = vector.to(destination.element)
        whole = count - start >= lanes
        destination[start] = narrow if whole else narrow.shuffle(range(count - start))


def fill_zeros(destination: Buffer, count: int) -> None:
    k = destination.address.k
    for start, lanes in k.in_turns(count, k.lanes):
        destination[start] = k.constant(0, destination.element.vector(lanes))


def copy_elements(source: Buffer, destination: Buffer, count: int) -> None:
    k = source.address.k
    for start, lanes in k.in_turns(count, k.lanes):
        destination[start] = source.load(start, lanes)


def _store_bits(destination: Buffer, channel: Any, bits: Bits, count: int) -> None:
    k, words = destination.address.k, destination.at(channel // WORD)
    for index, word in enumerate(bits.words[: ceil_div(count, WORD)]):
        if count - index * WORD < WORD:
            word &= (1 << count % WORD) - 1
        if isinstance(channel, int) and channel % WORD:
            word = words[0] | word << channel % WORD
        elif bits.width < WORD and isinstance(channel, Value):
            # Strips narrower than a word arrive in order, and the first one starts the word afresh.
            shift = (channel % WORD).to(u32)
            word = k.select(shift.equals(0), 0, words[0]) | (word << shift)
        words[index] = word
