"""Placing a plan's activations in one workspace, with memory reused once its readers are done."""

from dataclasses import dataclass

from signbit.compiler.kernels.layout import overrun
from signbit.compiler.kernels.memory import alignment
from signbit.compiler.plan.launches import Launch, Place, Plan
from signbit.compiler.plan.schedule import Schedule
from signbit.sizes import round_up


@dataclass(frozen=True)
class Workspace:
    offsets: dict[Place | Launch, int]  # of each activation, and of each launch's scratch words
    size: int
    in_use: list[int]  # the bytes that are live during each launch


def allocate(plan: Plan, schedule: Schedule | None = None) -> Workspace:
    """Place the largest buffer first, each at the lowest offset that is free while it lives."""
    layouts = schedule.layouts if schedule else plan.layouts
    lives: dict[Place | Launch, range] = {}
    sizes: dict[Place | Launch, int] = {}
    for time, launch in enumerate(plan.launches):
        # Launches that take turns all need their tensors throughout.
        during = schedule.timings[launch].segment if schedule else range(time, time + 1)
        for place in launch.reads + launch.loads + launch.writes:
            if place not in plan.ports:
                lives[place] = range(lives.get(place, during).start, during.stop)
                size = plan.samples * layouts[place].sample_bytes
                sizes[place] = round_up(size, alignment(plan.target))
        if launch.scratch:
            lives[launch], sizes[launch] = range(time, time + 1), 4 * launch.scratch
    offsets: dict[Place | Launch, int] = {}
    for buffer in sorted(lives, key=lambda buffer: -sizes[buffer]):
        life, offset = lives[buffer], 0
        neighbours = [
            p for p in offsets if lives[p].start < life.stop and life.start < lives[p].stop
        ]
        for other in sorted(neighbours, key=offsets.__getitem__):
            if offset + sizes[buffer] > offsets[other]:
                offset = max(offset, offsets[other] + sizes[other])
        offsets[buffer] = offset
    end = max((offsets[buffer] + sizes[buffer] for buffer in offsets), default=0)
    in_use = [0] * len(plan.launches)
    for buffer, life in lives.items():
        for time in life:
            in_use[time] += sizes[buffer]
    return Workspace(offsets, end + overrun(plan.target), in_use)
