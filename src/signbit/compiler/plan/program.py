"""Generating a plan's kernels, for this machine and for device bundles alike."""

from dataclasses import dataclass

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Function
from signbit.compiler.codegen.ir import u8, u32
from signbit.compiler.kernels import channels, convolution, planes
from signbit.compiler.kernels.concat import concatenate
from signbit.compiler.kernels.context import USUAL_SAMPLES, Context
from signbit.compiler.kernels.layout import StoredTensor
from signbit.compiler.kernels.memory import Constants, Scratch
from signbit.compiler.kernels.pooling import Pool, pool
from signbit.compiler.kernels.resampling import Resampling, resample
from signbit.compiler.kernels.tail import Tail
from signbit.compiler.plan.launches import Launch, Place, Plan
from signbit.compiler.plan.workspace import Workspace, allocate
from signbit.graph import Node, ops


@dataclass(frozen=True)
class Kernel:
    launch: Launch
    function: Function
    constant_bytes: int


@dataclass(frozen=True)
class Program:
    """Calling the kernels in order runs the network.

    Each takes the addresses of the ports, the workspace and the constants. In a program that
    threads share, (samples, part, parts) follow.
    """

    kernels: list[Kernel]
    constants: np.ndarray
    workspace: Workspace


def generate(plan: Plan, shared: bool) -> Program:
    """The code depends on the graph's structure alone; the values of weights go in `constants`."""
    workspace, constants, kernels = allocate(plan), Constants(plan.target), []
    usual_samples = min(plan.samples, USUAL_SAMPLES)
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
        scratch = None
        if launch.scratch:
            # Threads share a workspace, so each keeps its scratch words on its own stack.
            words = (
                k.on_stack(u32, launch.scratch) if shared else memory.at(workspace.offsets[launch])
            )
            scratch = Scratch(words.view(u8))
        context = Context(
            k, constants, constants_start, samples, part, parts, usual_samples, scratch
        )
        _LaunchWriter(plan, launch, context, buffers).write()
        kernels.append(Kernel(launch, k.function, constants.size - start))
    return Program(kernels, constants.joined(), workspace)


@dataclass(frozen=True)
class _LaunchWriter:
    plan: Plan
    launch: Launch
    context: Context
    buffers: dict[Place, Buffer]

    def write(self) -> None:
        context, step = self.context, self.launch.step
        sources = [self.activation(place) for place in self.launch.reads]
        results = [self.activation(place) for place in self.launch.writes]
        for _ in context.first_share():
            for result in results:
                result.clear_border(context.samples)
        tail = self.tail(step.results[0], step.tail, self.launch.writes)
        match step.op:
            case ops.Conv() as op:
                self.convolution(op, sources[0], tail)
            case ops.Concat():
                concatenate(context, sources, results[0])
            case ops.Softmax() as op:
                channels.softmax(context, op, sources[0], tail)
            case ops.ReduceChannels() as op:
                channels.reduce(context, op, sources[0], tail)
            case op if isinstance(op, Resampling):
                resample(context, op, sources[0], tail)
            case ops.Permute() if step.reads_channels_last:
                planes.from_planes(context, sources[0].buffer, tail, channels_last=True)
            case ops.Permute(axes) if step.head:
                shape = self.plan.graph.tensors[step.head.inputs[0]].shape
                planes.permute(context, sources[0].buffer, shape, axes, results[0].buffer)
            case None if self.launch.reads_planes:
                planes.from_planes(context, sources[0].buffer, tail)
            case None if self.launch.only_transposes:
                planes.to_planes(context, sources[0], results[0].buffer)
            case op:
                assert op is None or isinstance(op, Pool)
                pool(context, op, sources[0], tail)

    def convolution(self, op: ops.Conv, source: StoredTensor, tail: Tail) -> None:
        step, pooling = self.launch.step, None
        assert self.launch.method
        method = type(self.launch.method)(self.plan.target, self.launch.method.shape, source.layout)
        filters = convolution.pack_filters(self.context, op, method)
        if step.pool and isinstance(step.pool.op, ops.MaxPool):
            ahead = self.tail(step.source, step.ahead, [])
            pooling = convolution.Pooling(step.pool.op.window.size, ahead, step.pool.inputs[0])
        convolution.convolve(self.context, method, source, filters, tail, pooling)

    def tail(self, source: str, nodes: list[Node], writes: list[Place]) -> Tail:
        loads = {place.name: self.activation(place) for place in self.launch.loads}
        stores = [(place.name, self.activation(place)) for place in writes]
        return Tail(source, nodes, self.plan.graph.tensors, loads, stores)

    def activation(self, place: Place) -> StoredTensor:
        return StoredTensor(
            self.plan.layouts[place], self.buffers[place].view(place.storage.element)
        )
