"""Placing a plan's activations in one workspace, with memory reused once its readers are done."""

from dataclasses import dataclass

from signbit.kernels.context import alignment, round_up
from signbit.kernels.layout import overrun
from signbit.runtime.plan import Place, Plan


@dataclass(frozen=True)
class Workspace:
    offsets: dict[Place, int]
    size: int
    in_use: list[int]  # the bytes that hold live activations during each task


def allocate(plan: Plan) -> Workspace:
    """Place the largest buffer first, each at the lowest offset that is free while it lives."""
    lives: dict[Place, range] = {}
    for time, task in enumerate(plan.tasks):
        for place in task.reads + task.loads + task.writes:
            if place not in (plan.input, plan.output):
                lives[place] = range(lives[place].start if place in lives else time, time + 1)
    sizes = {
        place: round_up(plan.samples * plan.layouts[place].sample_bytes, alignment(plan.target))
        for place in lives
    }
    offsets: dict[Place, int] = {}
    for place in sorted(lives, key=lambda place: -sizes[place]):
        life, offset = lives[place], 0
        rivals = [p for p in offsets if lives[p].start < life.stop and life.start < lives[p].stop]
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offset + sizes[place] > offsets[rival]:
                offset = max(offset, offsets[rival] + sizes[rival])
        offsets[place] = offset
    end = max((offsets[place] + sizes[place] for place in offsets), default=0)
    in_use = [0] * len(plan.tasks)
    for place, life in lives.items():
        for time in life:
            in_use[time] += sizes[place]
    return Workspace(offsets, end + overrun(plan.target), in_use)
