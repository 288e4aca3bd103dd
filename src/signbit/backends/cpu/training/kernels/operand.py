"""A layer's input or its weights: their rounding to levels, and the gradient's way back through it.

Either is *rows*, which are samples or filters, of *places*, which are positions or taps. Levels of
one or two bits are kept between the passes as bit planes. Wider ones are rounded again.
"""

from dataclasses import dataclass
from typing import Any

from signbit.backends.cpu.training.kernels import vectors
from signbit.backends.cpu.training.kernels.vectors import COLUMNS, columns, magnitude
from signbit.backends.cpu.training.launcher import Job
from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.codegen.ir import boolean, f32, i32, u16, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.strips import WORD
from signbit.compiler.kernels.tail import ROUNDER
from signbit.graph import Grid
from signbit.nn.backend import Rounding
from signbit.sizes import ceil_div

_MOST_PLANES = 2


@dataclass(frozen=True)
class Form:
    channels: int
    positions: int
    rounding: Rounding | None
    has_places_last: bool = False
    dropout: float = 0.0
    padding_value: int = 0
    shifts: int = 0

    @property
    def places(self) -> int:
        return self.positions + bool(self.padding_value)

    @property
    def grid(self) -> Grid | None:
        if self.rounding is None:
            return None
        grid = self.rounding.grid
        if self.dropout:
            grid |= Grid(0, 0)
        if self.padding_value:
            grid |= Grid(self.padding_value, self.padding_value)
        return grid

    @property
    def bits(self) -> int:
        """The planes that hold its codes, or 0 if it is too wide for that."""
        grid = self.grid
        return grid.bits if grid and grid.bits <= _MOST_PLANES else 0

    @property
    def worths(self) -> list[float]:
        """A level is the sum of these, each times its plane's sign.

        Levels that do not lie evenly about 0 need one more plane, whose signs are all +1.
        """
        assert self.grid
        worths = [self.grid.step * 2**bit / 2 for bit in range(self.bits)]
        centre = self.grid.low + sum(worths)
        return [*worths, centre] if centre else worths

    @property
    def words(self) -> int:
        """That hold a bit for each channel."""
        return ceil_div(self.channels, WORD)

    @property
    def is_masked(self) -> bool:
        """Whether the gradient passes only in places."""
        return bool(self.dropout) or (self.rounding is not None and self.rounding.rule != "given")

    @property
    def has_slopes(self) -> bool:
        """Whether its gradients depend on its values, and not on the mask alone."""
        return self.rounding is not None and (
            self.rounding.is_approx or self.rounding.rule == "nearest"
        )

    @property
    def is_read_again(self) -> bool:
        """Whether the backward pass needs the tensor itself."""
        return not self.bits or self.has_slopes


class Operand:
    """Takes a job's next arguments: the tensor, its scale and its shift, and a seed."""

    def __init__(self, job: Job, form: Form, rows: Value | int) -> None:
        self.k, self.form, self.rows = job.k, form, rows
        self.tensor, self._scale, self._shift = job.tensor(), job.tensor(), job.tensor()
        self._seed = job.integer()
        self.place_pitch = len(form.worths) * form.words if form.bits else 0
        self.planes = job.saved.reserve(u32, form.places * self.place_pitch, rows)
        self._masks = job.saved.reserve(u32, form.is_masked * form.positions * form.words, rows)

    def pack(self, context: Context, copy: Buffer | None, copy_pitch: int) -> None:
        """Round it, and keep the planes and the mask. A `copy` gets the levels too."""
        k, form = self.k, self.form
        for index in context.share(self.rows * form.places):
            row, place = index // form.places, index % form.places
            planes = [
                self.planes.at(index * self.place_pitch + start)
                for start in range(0, self.place_pitch, form.words)
            ]
            for channel, lanes in columns(k, form.channels):
                levels, passes = self._rounded(row, place, channel, lanes)
                for plane, is_set in zip(planes, self._signs(levels), strict=False):
                    vectors.store_mask(plane, channel, is_set, lanes)
                if form.is_masked:
                    with k.when(k.typed(place, k.index) < form.positions):
                        vectors.store_mask(self._mask(row, place), channel, passes, lanes)
                if copy is not None:
                    narrow = levels if copy.element == f32 else levels.to(i32).to(copy.element)
                    vectors.store(copy, index * copy_pitch + channel, narrow, lanes)
            # What fills a place's last word must add nothing to a product.
            if ceil_div(form.channels, COLUMNS) % 2:
                for plane in planes:
                    plane.view(u16)[2 * form.words - 1] = 0
            if copy is not None and copy_pitch > form.channels:
                copy[index * copy_pitch + form.channels] = 0

    def code_bits(self, row: Any, place: Any, channel: Any) -> list[Value]:
        """Where each bit of the codes is set. A row past the last repeats it."""
        form = self.form
        index = self.k.min(row, self.rows - 1) * form.places + place
        planes = self.planes.at(index * self.place_pitch)
        return [vectors.load_mask(planes.at(n * form.words), channel) for n in range(form.bits)]

    def levels(self, row: Any, place: Any, channel: Any, lanes: int) -> Value:
        """As floats. A row past the last repeats it."""
        k, grid = self.k, self.form.grid
        if not (grid and self.form.bits):
            return self._rounded(k.min(row, self.rows - 1), place, channel, lanes)[0]
        levels = k.constant(grid.low, f32.vector(COLUMNS))
        for bit, is_set in enumerate(self.code_bits(row, place, channel)):
            levels = k.select(is_set, levels + (grid.step << bit), levels)
        return levels

    def pass_gradient(
        self, gradient: Value, row: Any, place: Any, channel: Any, lanes: int
    ) -> tuple[Value, Value, Value]:
        """From the levels' gradient: the tensor's, and its terms in the scale's and the shift's."""
        k, form, rounding = self.k, self.form, self.form.rounding
        if form.is_masked:
            gradient = k.select(vectors.load_mask(self._mask(row, place), channel), gradient, 0)
        if rounding is None or not form.has_slopes:
            return gradient, gradient, gradient
        x = self._load(row, place, channel, lanes)
        if rounding.is_approx:
            gradient *= k.max(0, 2 - 2 * magnitude(self._shifted(x, channel, lanes)))
            return gradient, gradient, gradient
        gradient *= rounding.grid.step
        return gradient * self._scale[0], gradient * x, gradient

    def prefetch(self, result: Buffer, row: Any, place: Any, channel: Any) -> None:
        """Fetch what `pass_gradient` will read, and where its result will go."""
        for tensor in (result, self.tensor) if self.form.has_slopes else (result,):
            self.k.prefetch(tensor.at(self._locate(row, place, channel)[0]))

    def store_like(
        self, result: Buffer, vector: Value, row: Any, place: Any, channel: Any, lanes: int
    ) -> None:
        """Store into a tensor that is laid out as this one."""
        start, pitch = self._locate(row, place, channel)
        if pitch == 1:
            vectors.store(result, start, vector, lanes)
            return
        for lane in range(lanes):
            result.at(start)[lane * pitch] = vector[lane]

    def _locate(self, row: Any, place: Any, channel: Any) -> tuple[Any, int]:
        """Where a channel lies in the tensor, and how far on the next does."""
        channels, positions = self.form.channels, self.form.positions
        if self.form.has_places_last:
            return (row * channels + channel) * positions + place, positions
        return (row * positions + place) * channels + channel, 1

    def _load(self, row: Any, place: Any, channel: Any, lanes: int) -> Value:
        start, pitch = self._locate(row, place, channel)
        if pitch == 1:
            return vectors.load(self.tensor, start, lanes)
        each = [self.tensor.at(start)[lane * pitch] for lane in range(lanes)]
        return self.k.vector(each + [self.k.constant(0, f32)] * (COLUMNS - lanes))

    def _mask(self, row: Any, place: Any) -> Buffer:
        return self._masks.at((row * self.form.positions + place) * self.form.words)

    def _shifted(self, x: Value, channel: Any, lanes: int) -> Value:
        shifts = self.form.shifts
        return x + vectors.per_channel(self._shift, shifts, channel, lanes) if shifts else x

    def _rounded(self, row: Any, place: Any, channel: Any, lanes: int) -> tuple[Value, Value]:
        """The levels, and where their gradient passes."""
        k, form, rounding = self.k, self.form, self.form.rounding
        position = k.min(place, form.positions - 1) if form.padding_value else place
        x = self._load(row, position, channel, lanes)
        index = (row * form.positions + position) * form.channels + channel
        if rounding is None or rounding.rule == "given":
            levels, passes = x, k.constant(1, boolean.vector(COLUMNS))
        elif rounding.rule == "nearest":
            grid, codes = rounding.grid, self._shifted(x * self._scale[0], channel, lanes)
            passes = (codes > -0.5) & (codes < grid.levels - 0.5)
            codes = vectors.nearest(k.min(grid.levels - 1, k.max(0, codes)))
            levels = codes * grid.step + grid.low
        else:
            x = self._shifted(x, channel, lanes)
            passes, is_positive = magnitude(x) <= 1, x >= 0
            if rounding.rule == "stochastic":
                is_positive = x > _uniform(index, self._seed) * 2 - 1
            levels = k.select(is_positive, 1, -1, f32)
        if form.dropout:
            is_kept = _uniform(index, ~self._seed) >= form.dropout
            levels, passes = k.select(is_kept, levels, 0), passes & is_kept
        if form.padding_value:
            levels = k.select(place < form.positions, levels, form.padding_value)
        return levels, passes

    def _signs(self, levels: Value) -> list[Value]:
        """Where each plane is +1."""
        if not (grid := self.form.grid):
            return []
        # Unlike a conversion, this gives some code for NaN too.
        codes = ((levels - grid.low) * (1 / grid.step) + ROUNDER).view(i32)
        bits = [(codes & 1 << bit).differs(0) for bit in range(self.form.bits)]
        return [*bits, self.k.constant(1, boolean.vector(COLUMNS))]


def _uniform(start: Any, seed: Value) -> Value:
    """Numbers in [0, 1) that depend on the seed and on each element's index, not on the threads."""
    k = seed.k
    state = k.constant(tuple(range(COLUMNS)), u32.vector(COLUMNS)) + k.typed(start, k.index).to(u32)
    for key, multiplier in ((seed, 0x9E3779B1), (seed >> 32, 0x85EBCA6B), (seed >> 16, 0xC2B2AE35)):
        state = (state + key.to(u32)) * multiplier
        state ^= state >> 15
    return (state >> 8).view(i32).to(f32) * 2.0**-24
