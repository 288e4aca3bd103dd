"""Saving a microcontroller's RAM, by letting neighbouring layers take turns a row at a time.

A *segment* is a run of launches that take turns. Its clock counts *ticks*, and each launch computes
its next row every `period` ticks, as soon as the rows that it reads are there. A tensor that is
written and read within one segment *rolls*: it holds only its last few rows, which move up by one
before the next is written. So a window's rows lie together, and kernels know nothing of this.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from signbit.compiler.kernels.layout import Layout
from signbit.compiler.plan.launches import Launch, Place, Plan
from signbit.graph import Window, ops
from signbit.sizes import round_up

_LONGEST_SEGMENT = 16
_LEAST_SAVING = 1 / 16  # of the workspace, for which it is worth moving rows


class Reach(NamedTuple):
    """For its row r, a launch reads `span` rows of a tensor, from row `r * stride - top` on.

    A stride of 0 stands for reading the tensor as a whole.
    """

    stride: int = 1
    top: int = 0
    span: int = 1


WHOLE = Reach(0)


@dataclass(frozen=True)
class Timing:
    """A launch computes row r of its `rows` at the tick `start + r * period`."""

    rows: int
    start: int = 0
    period: int = 1
    segment: range = range(0)  # the numbers of its launches
    ticks: int = 0  # of that segment


@dataclass(frozen=True)
class Schedule:
    timings: dict[Launch, Timing]
    layouts: dict[Place, Layout]
    rolling: dict[Place, Launch]  # each with its writer

    @property
    def segments(self) -> list[range]:
        return list(dict.fromkeys(timing.segment for timing in self.timings.values()))


def goes_by_rows(launch: Launch) -> bool:
    """Whether a call of its kernel computes one row. Any other computes all."""
    match launch.step.op:
        case ops.Conv():
            return not launch.adds_up
        case ops.MaxPool(window) | ops.AvgPool(window):
            return not (window.before[0] or window.after[0])
        case ops.Permute():
            return launch.step.reads_channels_last
        case None:
            return not launch.only_transposes
    return isinstance(launch.step.op, ops.Concat)


def reaches(plan: Plan, launch: Launch) -> list[tuple[Place, Reach]]:
    """The rows that it reads of each of its reads and loads."""
    step, pooled = launch.step, launch.method.shape.pool[0] if launch.method else 1
    if not goes_by_rows(launch):
        return [(place, WHOLE) for place in launch.reads + launch.loads]
    window = getattr(step.op, "window", Window())
    down = window.stride[0]
    head = Reach(down * pooled, window.before[0], (pooled - 1) * down + window.span(0))
    found = [(place, WHOLE if place.is_planes else head) for place in launch.reads]
    ahead = {name for node in step.ahead for name in node.inputs}
    for place in launch.loads:
        rows = pooled if place.name in ahead else 1
        is_broadcast = plan.layouts[place].plane[0] == 1
        found.append((place, WHOLE if is_broadcast else Reach(rows, 0, rows)))
    return found


def behind(reader: Timing, writer: Timing, reach: Reach) -> int:
    """How far the first row that a launch reads lies above the last one written by then."""
    return (reader.start - writer.start) // writer.period + reach.top


def scheduled(plan: Plan) -> Schedule:
    """The segments that need about the least memory, and of those, the ones that move least."""
    search, count = _Search(plan), len(plan.launches)
    endings: list[list[_Segment]] = [[] for _ in range(count + 1)]
    for first in range(count):
        for segment in search.segments_from(first):
            endings[segment.numbers.stop].append(segment)
    least = [0]  # the bytes in which the first so many launches can run
    for options in endings[1:]:
        least.append(min(max(least[x.numbers.start], x.bytes) for x in options))
    limit = least[-1] / (1 - _LEAST_SAVING)
    # For the first so many launches: the fewest bytes moved within that limit, and the segments.
    best: dict[int, tuple[int, tuple[_Segment, ...]]] = {0: (0, ())}
    for stop, options in enumerate(endings):
        fitting = [x for x in options if x.bytes <= limit and x.numbers.start in best]
        if fitting:
            last = min(fitting, key=lambda x: best[x.numbers.start][0] + x.moved)
            moved, earlier = best[last.numbers.start]
            best[stop] = moved + last.moved, (*earlier, last)
    schedule = Schedule({}, dict(plan.layouts), {})
    for segment in best[count][1]:
        ticks = max(x.start + (x.rows - 1) * x.period + 1 for x in segment.timings.values())
        for launch, timing in segment.timings.items():
            schedule.timings[launch] = replace(timing, segment=segment.numbers, ticks=ticks)
        schedule.layouts.update(segment.rolling)
        schedule.rolling.update({place: search.writers[place] for place in segment.rolling})
    return schedule


@dataclass(frozen=True)
class _Segment:
    numbers: range
    timings: dict[Launch, Timing]
    rolling: dict[Place, Layout]
    bytes: int  # of workspace, while it runs
    moved: int  # the bytes of all its rolling rows, each time that they move or are written


class _Search:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.reaches = {launch: reaches(plan, launch) for launch in plan.launches}
        self.writers = {place: launch for launch in plan.launches for place in launch.writes}
        self.last_use = {
            place: number
            for number, launch in enumerate(plan.launches)
            for place in launch.reads + launch.loads + launch.writes
            if place not in plan.ports
        }
        self.alive: list[set[Place]] = [set()]  # before each launch
        for number, launch in enumerate(plan.launches):
            known = self.alive[-1] | {*launch.writes}
            self.alive.append({x for x in known if self.last_use.get(x, -1) > number})

    def segments_from(self, first: int) -> Iterator[_Segment]:
        timings: dict[Launch, Timing] = {}
        held: dict[Place, int] = {}  # the rows that each tensor's readers need
        places = set(self.alive[first])
        launches = self.plan.launches[first : first + _LONGEST_SEGMENT]
        for number, launch in enumerate(launches, first):
            if not (timing := self._timing(launch, timings)):
                return
            for place, reach in self.reaches[launch]:
                if self.writers.get(place) in timings:
                    rows = behind(timing, timings[self.writers[place]], reach) + 1
                    held[place] = max(held.get(place, 0), rows)
            timings[launch] = timing
            places.update(x for x in launch.writes if x in self.last_use)
            layouts = {place: self.plan.layouts[place] for place in places}
            rolling = {
                place: _rolling(layouts[place], rows)
                for place, rows in held.items()
                if self.last_use[place] <= number and rows < layouts[place].plane[0]
            }
            size = sum(round_up(x.sample_bytes, 4) for x in (layouts | rolling).values())
            moved = sum(x.sample_bytes * layouts[place].plane[0] for place, x in rolling.items())
            scratch = 4 * max(x.scratch for x in timings)
            # Of two that move as much, the shorter segment has less to keep track of.
            yield _Segment(
                range(first, number + 1),
                dict(timings),
                rolling,
                size + scratch,
                moved + len(timings) - 1,
            )

    def _timing(self, launch: Launch, earlier: dict[Launch, Timing]) -> Timing | None:
        """When it can run among the earlier launches of a segment, if it can."""
        result = self.plan.graph.tensors[launch.step.results[0]]
        rows = result.plane[0] if goes_by_rows(launch) else 1
        if not earlier:
            return Timing(rows)
        leader = next(iter(earlier.values()))
        inside = [
            (earlier[self.writers[place]], reach)
            for place, reach in self.reaches[launch]
            if self.writers.get(place) in earlier
        ]
        periods = {writer.period * reach.stride for writer, reach in inside}
        if 1 in (rows, leader.rows) or 0 in periods or len(periods) > 1:
            return None
        waits = (x.start + max(0, reach.span - 1 - reach.top) * x.period for x, reach in inside)
        period = periods.pop() if periods else max(1, round(leader.rows / rows))
        return Timing(rows, max(waits, default=0), period)


def _rolling(layout: Layout, rows: int) -> Layout:
    """So many rows, borders included, of whole words each."""
    layout = replace(
        layout,
        plane=(rows, layout.plane[1]),
        before=(0, layout.before[1]),
        after=(0, layout.after[1]),
    )
    while layout.row_bytes % 4:
        layout = replace(layout, after=(0, layout.after[1] + 1))
    return layout
