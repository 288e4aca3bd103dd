"""Generating a plan's kernels, for this machine and for device bundles alike."""

from dataclasses import dataclass

import numpy as np

from signbit.codegen import Buffer, Builder, Function
from signbit.codegen.ir import u8, u32
from signbit.graph import Node, ops
from signbit.kernels import convolution, planes
from signbit.kernels.concat import concatenate
from signbit.kernels.context import USUAL_SAMPLES, Context
from signbit.kernels.layout import Activation
from signbit.kernels.memory import Constants, Scratch
from signbit.kernels.pooling import Pool, pool
from signbit.kernels.softmax import softmax
from signbit.kernels.tail import Tail
from signbit.runtime.plan import Place, Plan, Task
from signbit.runtime.workspace import Workspace, allocate


@dataclass(frozen=True)
class Kernel:
    task: Task
    function: Function
    constant_bytes: int


@dataclass(frozen=True)
class Program:
    """Calling the kernels in order runs the network.

    Each takes the addresses (input, scores, workspace, constants). In a program that threads share,
    (samples, part, parts) follow.
    """

    kernels: list[Kernel]
    constants: np.ndarray
    workspace: Workspace


def generate(plan: Plan, shared: bool) -> Program:
    """The code depends on the graph's structure alone; the values of weights go in `constants`."""
    workspace, constants, kernels = allocate(plan), Constants(plan.target), []
    usual_samples = min(plan.samples, USUAL_SAMPLES)
    for number, task in enumerate(plan.tasks):
        k, start = Builder(plan.target, f"step{number}"), constants.size
        input, scores, memory, constants_start = (k.buffer_parameter(u8) for _ in range(4))
        samples, part, parts = (k.parameter(k.index) for _ in range(3)) if shared else (1, 0, 1)
        samples = samples if plan.samples > 1 else 1
        buffers = {plan.input: input, plan.output: scores} | {
            place: memory.at(workspace.offsets[place])
            for place in task.reads + task.loads + task.writes
            if place in workspace.offsets
        }
        scratch = None
        if task.scratch:
            # Threads share a workspace, so each keeps its scratch words on its own stack.
            words = k.on_stack(u32, task.scratch) if shared else memory.at(workspace.offsets[task])
            scratch = Scratch(words.view(u8))
        context = Context(
            k, constants, constants_start, samples, part, parts, usual_samples, scratch
        )
        _TaskWriter(plan, task, context, buffers).write()
        kernels.append(Kernel(task, k.function, constants.size - start))
    return Program(kernels, constants.joined(), workspace)


@dataclass(frozen=True)
class _TaskWriter:
    plan: Plan
    task: Task
    context: Context
    buffers: dict[Place, Buffer]

    def write(self) -> None:
        context, step = self.context, self.task.step
        sources = [self.activation(place) for place in self.task.reads]
        results = [self.activation(place) for place in self.task.writes]
        for _ in context.first_share():
            for result in results:
                result.clear_border(context.samples)
        tail = self.tail(step.results[0], step.tail, self.task.writes)
        match step.op:
            case ops.Conv() as op:
                self.convolution(op, sources[0], tail)
            case ops.Concat():
                concatenate(context, sources, results[0])
            case ops.Softmax() as op:
                softmax(context, op, sources[0], tail)
            case ops.Permute(axes) if step.head:
                shape = self.plan.graph.tensors[step.head.inputs[0]].shape
                planes.permute(context, sources[0].buffer, shape, axes, results[0].buffer)
            case None if self.task.kernel == "from planes":
                planes.from_planes(context, sources[0].buffer, tail)
            case None if self.task.kernel == "to planes":
                planes.to_planes(context, sources[0], results[0].buffer)
            case op:
                assert op is None or isinstance(op, Pool)
                pool(context, op, sources[0], tail)

    def convolution(self, op: ops.Conv, source: Activation, tail: Tail) -> None:
        step, pooling = self.task.step, None
        assert self.task.method
        method = self.task.method(self.plan.target, source.layout, op.window, op.filters, op.groups)
        kind = self.plan.graph.tensors[step.source].kind
        filters = convolution.pack_filters(self.context, op, method, kind)
        if step.pool and isinstance(step.pool.op, ops.MaxPool):
            ahead = self.tail(step.source, step.ahead, [])
            pooling = convolution.Pooling(step.pool.op.window.size, ahead, step.pool.inputs[0])
        convolution.convolve(self.context, method, source, filters, tail, pooling)

    def tail(self, source: str, nodes: list[Node], writes: list[Place]) -> Tail:
        loads = {place.name: self.activation(place) for place in self.task.loads}
        stores = [(place.name, self.activation(place)) for place in writes]
        return Tail(source, nodes, self.plan.graph.tensors, loads, stores)

    def activation(self, place: Place) -> Activation:
        return Activation(self.plan.layouts[place], self.buffers[place].view(place.storage.element))
