"""Placing a plan's activations in one workspace, with memory reused once its readers are done."""

from dataclasses import dataclass

from signbit.kernels.layout import overrun
from signbit.kernels.memory import alignment
from signbit.runtime.plan import Place, Plan, Task
from signbit.sizes import round_up


@dataclass(frozen=True)
class Workspace:
    offsets: dict[Place | Task, int]  # of each activation, and of each task's scratch words
    size: int
    in_use: list[int]  # the bytes that are live during each task


def allocate(plan: Plan) -> Workspace:
    """Place the largest buffer first, each at the lowest offset that is free while it lives."""
    lives: dict[Place | Task, range] = {}
    sizes: dict[Place | Task, int] = {}
    for time, task in enumerate(plan.tasks):
        for place in task.reads + task.loads + task.writes:
            if place not in (plan.input, plan.output):
                lives[place] = range(lives[place].start if place in lives else time, time + 1)
                size = plan.samples * plan.layouts[place].sample_bytes
                sizes[place] = round_up(size, alignment(plan.target))
        if task.scratch:
            lives[task], sizes[task] = range(time, time + 1), 4 * task.scratch
    offsets: dict[Place | Task, int] = {}
    for buffer in sorted(lives, key=lambda buffer: -sizes[buffer]):
        life, offset = lives[buffer], 0
        rivals = [p for p in offsets if lives[p].start < life.stop and life.start < lives[p].stop]
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offset + sizes[buffer] > offsets[rival]:
                offset = max(offset, offsets[rival] + sizes[rival])
        offsets[buffer] = offset
    end = max((offsets[buffer] + sizes[buffer] for buffer in offsets), default=0)
    in_use = [0] * len(plan.tasks)
    for buffer, life in lives.items():
        for time in life:
            in_use[time] += sizes[buffer]
    return Workspace(offsets, end + overrun(plan.target), in_use)
