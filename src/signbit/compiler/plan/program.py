"""Generating a plan's kernels, for this machine and for device bundles alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Function, Value
from signbit.compiler.codegen.ir import u8
from signbit.compiler.kernels.context import USUAL_SAMPLES, Context
from signbit.compiler.kernels.layout import StoredTensor
from signbit.compiler.kernels.memory import Constants
from signbit.compiler.plan.launches import Launch, Place, Plan
from signbit.compiler.plan.schedule import Schedule, scheduled
from signbit.compiler.plan.ticks import write_tick
from signbit.compiler.plan.workspace import Workspace, allocate
from signbit.compiler.plan.writer import LaunchWriter


@dataclass(frozen=True)
class Kernel:
    launch: Launch
    function: Function
    constant_bytes: int


@dataclass(frozen=True)
class Program:
    """Calling the kernels in order runs the network.

    Each takes the addresses of the ports, the workspace and the constants. In a program that
    threads share, (samples, part, parts) follow. In one with a `schedule`, a tick follows, and the
    kernels of each segment are called for each of its ticks.
    """

    kernels: list[Kernel]
    constants: np.ndarray
    workspace: Workspace
    ports: int
    schedule: Schedule | None = None
    subroutines: list[Function] = field(default_factory=list)  # each after those that it calls

    @property
    def functions(self) -> list[Function]:
        return [*self.subroutines, *(kernel.function for kernel in self.kernels)]

    def ticks(self, kernel: Kernel) -> int:
        """How often it is called for one sample."""
        return self.schedule.timings[kernel.launch].ticks if self.schedule else 1

    def call_kernels(self, k: Builder, addresses: Sequence[Value]) -> None:
        """Generate the calls for one sample, in a program that threads do not share."""
        if not self.schedule:
            for kernel in self.kernels:
                k.call(kernel.function, *addresses)
            return
        # If LLVM knew the constants' address, it would spell that out at each use.
        addresses = [*addresses[:-1], k.hidden(addresses[-1])]
        for segment in self.schedule.segments:
            for tick in k.range(self.ticks(self.kernels[segment.start])):
                for number in segment:
                    k.call(self.kernels[number].function, *addresses, tick)


def generate(plan: Plan, shared: bool) -> Program:
    """Weights go in `constants`. Only a microcontroller's code depends on their values."""
    schedule = scheduled(plan) if plan.target.is_microcontroller else None
    workspace, constants, kernels = allocate(plan, schedule), Constants(plan.target), []
    usual_samples = min(plan.samples, USUAL_SAMPLES)
    subroutines: dict[object, Function] = {}
    for number, launch in enumerate(plan.launches):
        k, start = Builder(plan.target, f"step{number}"), constants.size
        ports = {place: k.buffer_parameter(u8) for place in plan.ports}
        memory, constants_start = k.buffer_parameter(u8), k.buffer_parameter(u8)
        samples, part, parts = (k.parameter(k.index) for _ in range(3)) if shared else (1, 0, 1)
        samples = samples if plan.samples > 1 else 1
        buffers = ports | {
            place: memory.at(workspace.offsets[place])
            for place in launch.reads + launch.loads + launch.writes
            if place in workspace.offsets
        }
        share = samples, part, parts, usual_samples
        context = Context(k, constants, constants_start, *share, subroutines=subroutines)
        if schedule:
            scratch = memory.at(workspace.offsets.get(launch, 0))
            write_tick(plan, schedule, launch, context, buffers, scratch)
        else:
            _write_whole(plan, launch, context, buffers)
        kernels.append(Kernel(launch, k.function, constants.size - start))
    return Program(
        kernels, constants.joined(), workspace, len(plan.ports), schedule, [*subroutines.values()]
    )


def _write_whole(
    plan: Plan, launch: Launch, context: Context, buffers: dict[Place, Buffer]
) -> None:
    sources, loads, results = (
        [StoredTensor(plan.layouts[x], buffers[x].view(x.storage.element)) for x in places]
        for places in (launch.reads, launch.loads, launch.writes)
    )
    for _ in context.first_share():
        for result in results:
            result.clear_border(context.samples)
    LaunchWriter(plan, launch, context, sources, loads, results).write()
