"""Sound's front end for one frame: Hann window, FFT, mel bands and logarithm, in 32-bit integers.

The frame's even and odd samples are the real and imaginary parts of a complex FFT of half its
length. No value in an FFT exceeds the sum of its inputs' magnitudes, so one shift that brings this
sum below 2^19 leaves room for every product with a 12-bit cosine. The shift is added back after the
logarithm, so quiet sound is as precise as loud.

A band is a triangle over the bins' magnitudes. Its byte counts sixteenths of an octave (0.38 dB),
from a sine of half a step up to one of full scale.

There are no branches, so a vector's lanes can be frames. They are then every array's last axis.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Value
from signbit.compiler.codegen.ir import i32, u8, u32
from signbit.compiler.kernels.context import Context
from signbit.graph.stream import FrontEnd

_COSINE_BITS = 12
_SUM_BITS = 31 - _COSINE_BITS
_DROPPED_BITS = 10  # of each windowed sample, so that the sum of a frame's fits a word
_WEIGHT_BITS = 5  # the widest band's weights then sum to less than 2^13, and its total fits a word
_LEVEL_BITS = 4  # of an octave
_FIRST_BIN = 2  # under a Hann window, a microphone's offset reaches only the two before


def workspace_words(front_end: FrontEnd) -> int:
    """For each lane: the FFT's values, and then the bins' magnitudes."""
    return front_end.frame * 3 // 2


def band_edges(front_end: FrontEnd) -> np.ndarray:
    """The bins at which triangles start, peak and end: even in mels, and at least one apart."""
    corner = 700 * front_end.frame / front_end.rate  # where the mel scale turns logarithmic
    ends = corner + _FIRST_BIN - 1, corner + front_end.frame // 2
    edges = np.rint(np.geomspace(*ends, front_end.bands + 2) - corner).astype(int)
    places = np.arange(len(edges))
    return np.maximum.accumulate(edges - places) + places


def log_mel(
    context: Context,
    front_end: FrontEnd,
    samples: Buffer,
    bands: Buffer,
    workspace: Buffer,
    *,
    lanes: int = 1,
    pitch: int = 1,
) -> None:
    """Generate the code that turns a frame of `samples` into `bands`, which lie `pitch` apart."""
    k, size = context.k, front_end.frame
    turn = np.cos(2 * np.pi * np.arange(size) / size)
    cosines = context.constant(np.rint(turn * 2**_COSINE_BITS).astype(np.int16))
    values = _Array(workspace.view(i32), lanes)
    fft, magnitudes = _Fft(k, size, cosines, values), values.at(size)

    total = k.variable(size, i32.vector(lanes))  # one for each sample's dropped bits
    for start in k.range(0, size, 4):
        for index in range(4):
            hann = 2**_COSINE_BITS - cosines.at(start)[index].to(i32)
            product = _Array(samples, lanes).at(start)[index].to(i32) * hann
            values.at(start)[index] = product
            total += _absolute(product) >> _DROPPED_BITS
    # A sixteenth more covers what rounding adds on the way.
    shift = k.max(_highest_bit(total + (total >> 4)) + (1 + _DROPPED_BITS - _SUM_BITS), 0)
    order = context.constant(fft.transform(shift).astype(np.uint16))
    fft.magnitudes(order, magnitudes)

    # A sine's bin is amplitude * size / 4, times the window's scale and a band's top weight.
    floor = (size // 8).bit_length() - 1 + (_COSINE_BITS + 1) + _WEIGHT_BITS
    totals = _band_totals(context, front_end, magnitudes, values)
    for band in k.range(front_end.bands):
        level = _logarithm(totals[band].view(u32)) + ((shift - floor) << _LEVEL_BITS)
        _Array(bands, lanes)[band * pitch] = k.min(k.max(level, 0), 255).to(u8)


@dataclass(frozen=True)
class _Array:
    """A buffer whose elements are vectors."""

    buffer: Buffer
    lanes: int

    def at(self, index: Any) -> "_Array":
        return _Array(self.buffer.at(index * self.lanes), self.lanes)

    def __getitem__(self, index: Any) -> Value:
        return self.buffer.load(index * self.lanes, self.lanes)

    def __setitem__(self, index: Any, value: Value) -> None:
        self.buffer[index * self.lanes] = value


@dataclass(frozen=True)
class _Complex:
    real: Value
    imaginary: Value

    def __add__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.real - other.real, self.imaginary - other.imaginary)

    def __rshift__(self, bits: Any) -> "_Complex":
        return _Complex(self.real >> bits, self.imaginary >> bits)

    def conjugate(self) -> "_Complex":
        return _Complex(self.real, 0 - self.imaginary)

    def over_i(self) -> "_Complex":
        return _Complex(self.imaginary, 0 - self.real)

    def magnitude(self) -> Value:
        """Within 3%, with no square or root."""
        k, sides = self.real.k, (_absolute(self.real), _absolute(self.imaginary))
        longer, shorter = k.max(*sides), k.min(*sides)
        return k.max(longer, longer - (longer >> 3) + (shorter >> 1))


@dataclass(frozen=True)
class _Fft:
    """The spectrum of `size` real `values`, in place, by decimation in frequency."""

    k: Builder
    size: int
    cosines: Buffer
    values: _Array

    def transform(self, shift: Value) -> np.ndarray:
        """Transform the values, shifted, as pairs. Return where each frequency's pair then lies."""
        k, span, radices = self.k, self.size, []
        while span > 2:
            radices.append(radix := min(4, span // 2))
            gap = span // radix
            for offset in k.range(0, gap, 2):
                angle = offset * (self.size // span)
                for start in k.range(0, self.size, span):
                    first = self.values.at(start + offset)
                    points = [_load(first.at(n * gap)) for n in range(radix)]
                    points = [point >> shift for point in points] if span == self.size else points
                    for n, point in enumerate(_butterfly(points)):
                        point = self._turned(point, n * angle) if n and gap > 2 else point
                        first[n * gap], first[n * gap + 1] = point.real, point.imaginary
            span = gap
        return np.arange(0, self.size, 2).reshape(radices).T.ravel()

    def magnitudes(self, order: Buffer, result: _Array) -> None:
        """Part the spectra of the even and the odd samples, and join them as the frame's."""
        half = self.size // 2
        for low in self.k.range(1, half // 2 + 1):
            one, mirror = (
                _load(self.values.at(order[index].to(self.k.index))) for index in (low, half - low)
            )
            even = (one + mirror.conjugate()) >> 1
            odd = self._turned((one - mirror.conjugate()).over_i() >> 1, low)
            result[low], result[half - low] = (even + odd).magnitude(), (even - odd).magnitude()

    def _turned(self, z: _Complex, angle: Any) -> _Complex:
        """`z` times exp(-2 pi i angle / size)."""
        cos, minus_sin = (self.cosines.at(angle)[at].to(i32) for at in (0, self.size // 4))
        half = 2 ** (_COSINE_BITS - 1)
        real = z.real * cos + half - z.imaginary * minus_sin
        return _Complex(real, z.real * minus_sin + half + z.imaginary * cos) >> _COSINE_BITS


def _load(pair: _Array) -> _Complex:
    return _Complex(pair[0], pair[1])


def _butterfly(points: list[_Complex]) -> list[_Complex]:
    """The Fourier transform of two or four points."""
    if len(points) == 2:
        return [points[0] + points[1], points[0] - points[1]]
    (a, b), (c, d) = _butterfly(points[::2]), _butterfly(points[1::2])
    return [a + c, b + d.over_i(), a - c, b - d.over_i()]


def _band_totals(context: Context, front_end: FrontEnd, magnitudes: _Array, room: _Array) -> _Array:
    """Each triangle's weighted sum, in `room`. Between two edges one rises as another falls."""
    k, edges = context.k, band_edges(front_end)
    place = np.interp(np.arange(edges[-1]), edges, np.arange(len(edges)))
    rises = context.constant(np.rint(place % 1 * 2**_WEIGHT_BITS).astype(np.uint8))
    starts, word = context.constant(edges.astype(np.uint16)), i32.vector(room.lanes)
    rising = k.variable(0, word)
    for edge in k.range(len(edges) - 1):
        risen, whole = rising.get(), k.variable(0, word)
        rising.set(0)
        for index in k.range(starts[edge].to(k.index), starts[edge + 1].to(k.index)):
            magnitude = magnitudes[index]
            rising += magnitude * rises[index].to(i32)
            whole += magnitude
        room[edge] = risen + (whole << _WEIGHT_BITS) - rising
    return room.at(1)  # nothing rose before the first edge


def _logarithm(x: Value) -> Value:
    """The base-2 logarithm in levels, along a straight line between powers of two."""
    octave = _highest_bit(x)
    fraction = (x << (31 - octave) >> (31 - _LEVEL_BITS)) - 2**_LEVEL_BITS
    return x.k.select(x.equals(0), -(2**16), ((octave << _LEVEL_BITS) + fraction).view(i32))


def _highest_bit(x: Value) -> Value:
    place = x.k.constant(0, x.type)
    for step in (16, 8, 4, 2, 1):
        place = x.k.select((x >> (place + step)).differs(0), place + step, place)
    return place


def _absolute(x: Value) -> Value:
    return x.k.select(x < 0, 0 - x, x)
