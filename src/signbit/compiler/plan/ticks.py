"""What a microcontroller does for one launch at one tick of its schedule.

It prepares the results' memory, finds the rows, and calls the kernel as a subroutine. That is given
every address, so layers of like shape share it.
"""

import functools
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from signbit.compiler.codegen import Buffer, Builder, Value
from signbit.compiler.codegen.ir import u8, u32
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import StoredTensor
from signbit.compiler.kernels.memory import Scratch
from signbit.compiler.plan.launches import Launch, Place, Plan
from signbit.compiler.plan.schedule import WHOLE, Reach, Schedule, behind, goes_by_rows, reaches
from signbit.compiler.plan.writer import LaunchWriter
from signbit.sizes import ceil_div

_WORDS_AT_ONCE = 8


def write_tick(
    plan: Plan,
    schedule: Schedule,
    launch: Launch,
    context: Context,
    buffers: dict[Place, Buffer],
    scratch: Buffer,
) -> None:
    """Generate the function, which takes the tick as its last parameter."""
    _Tick(plan, schedule, launch, context, buffers).write(scratch)


@dataclass(frozen=True)
class _Tick:
    plan: Plan
    schedule: Schedule
    launch: Launch
    context: Context
    buffers: dict[Place, Buffer]

    def write(self, scratch: Buffer) -> None:
        k, timing = self.context.k, self.schedule.timings[self.launch]
        tick = k.parameter(k.index)
        for place in self.launch.writes:
            if place.is_total or self.plan.layouts[place].has_border:
                with _when(k, tick.equals(0), 1 / timing.ticks, timing.ticks == 1):
                    size = self.schedule.layouts[place].sample_bytes
                    self._fill(self.buffers[place], size, place.fill)
        # Before its start, the row has wrapped past any that there is.
        since, turns = tick - timing.start, ceil_div(timing.ticks - timing.start, timing.period)
        row, is_due = since // timing.period, (since % timing.period).equals(0)
        with (
            _when(k, is_due, 1 / timing.period, timing.period == 1),
            _when(k, row < turns, turns * timing.period / timing.ticks, timing.start == 0),
        ):
            for place in self.launch.writes:
                self._roll(place, row, turns)
            with _when(k, row < timing.rows, timing.rows / turns, timing.rows == turns):
                self._call(row, scratch)

    def _roll(self, place: Place, row: Value, turns: int) -> None:
        """Make room for a row. Past the last, the border takes its place."""
        if place not in self.schedule.rolling:
            return
        k, layout = self.context.k, self.schedule.layouts[place]
        rows, size = self.schedule.timings[self.launch].rows, layout.row_bytes
        kept = (layout.plane[0] - 1) * size
        for bit in k.range(max(1, layout.code_bits)):
            plane = self.buffers[place].at(bit * (kept + size))
            if kept:
                move_up = functools.partial(_move_up, kept // 4, size // 4)
                self.context.call("roll", move_up, plane.view(u32))
            if self.plan.layouts[place].after[0]:
                with k.when(row >= rows, 1 - rows / turns):
                    self._fill(plane.at(kept), size, place.fill)

    def _fill(self, start: Buffer, size: int, byte: int) -> None:
        pattern = self.context.k.constant(byte * 0x01010101, u32)
        fill = functools.partial(_fill, ceil_div(size, 4))
        self.context.call("fill", fill, start.view(u32), pattern)

    def _call(self, row: Value, scratch: Buffer) -> None:
        launch, by_rows = self.launch, goes_by_rows(self.launch)
        reads = [self._rows(place, reach, row) for place, reach in reaches(self.plan, launch)]
        writes = [self._rows(x, WHOLE if x.is_total else Reach(), row) for x in launch.writes]
        tensors = reads + writes

        def write(context: Context, *parameters: Any) -> None:
            *buffers, scratch, row = parameters
            given = iter([replace(x, buffer=y) for x, y in zip(tensors, buffers, strict=True)])
            groups = [[next(given) for _ in x] for x in (launch.reads, launch.loads, launch.writes)]
            context = replace(context, scratch=Scratch(scratch), row=row if by_rows else None)
            LaunchWriter(self.plan, launch, context, *groups).write()

        self.context.call("layer", write, *(x.buffer for x in tensors), scratch.view(u8), row)

    def _rows(self, place: Place, reach: Reach, row: Value) -> StoredTensor:
        """A tensor from the first row that this call reads or writes."""
        layout, timings = self.schedule.layouts[place], self.schedule.timings
        buffer = self.buffers[place].view(place.storage.element)
        if not goes_by_rows(self.launch):
            return StoredTensor(layout, buffer)
        first: Any = layout.before[0]
        if writer := self.schedule.rolling.get(place):
            first = layout.plane[0] - 1 - behind(timings[self.launch], timings[writer], reach)
        elif reach.stride:
            first = row * reach.stride + (layout.before[0] - reach.top)
        # A kernel takes its geometry from the plane, so it sees the whole one. The bottom border
        # makes up the difference, even if negative, so that bit planes lie as far apart as they do.
        plane = self.plan.layouts[place].plane
        bottom = layout.before[0] + layout.plane[0] + layout.after[0] - plane[0]
        before, after = (0, layout.before[1]), (bottom, layout.after[1])
        seen = replace(layout, plane=plane, before=before, after=after)
        return StoredTensor(seen, buffer.at(first * layout.row_pitch))


def _when(k: Builder, test: Value, chance: float, always: bool) -> AbstractContextManager[None]:
    return nullcontext() if always else k.when(test, chance)


def _move_up(words: int, distance: int, context: Context, start: Buffer) -> None:
    lanes = context.k.target.integer_lanes
    for first, count in context.k.in_turns(words, _WORDS_AT_ONCE * min(lanes, 2)):
        part = start.along(first, 1)
        vectors = count // lanes * lanes if lanes > 1 else 0
        for at in range(0, vectors, lanes):
            part[at] = part.load(distance + at, lanes)
        for at, word in enumerate([*part.at(distance + vectors).words(count - vectors)], vectors):
            part[at] = word


def _fill(words: int, context: Context, start: Buffer, pattern: Value) -> None:
    for first, count in context.k.in_turns(words, _WORDS_AT_ONCE):
        part = start.along(first, 1)
        for index in range(count):
            part[index] = pattern
