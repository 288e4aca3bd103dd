"""Calling the generator of a launch's kernel."""

from dataclasses import dataclass

from signbit.compiler.kernels import channels, methods, planes
from signbit.compiler.kernels.concat import concatenate
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.convolution import Pooling, convolve
from signbit.compiler.kernels.layout import StoredTensor
from signbit.compiler.kernels.pooling import Pool, add_up, pool
from signbit.compiler.kernels.resampling import Resampling, resample
from signbit.compiler.kernels.staging import convolve_row
from signbit.compiler.kernels.tail import Tail
from signbit.compiler.plan.launches import Launch, Plan
from signbit.graph import Node, ops


@dataclass(frozen=True)
class LaunchWriter:
    """It is given the tensors for the launch's reads, loads and writes."""

    plan: Plan
    launch: Launch
    context: Context
    sources: list[StoredTensor]
    loads: list[StoredTensor]
    results: list[StoredTensor]

    def write(self) -> None:
        context, step, sources, results = self.context, self.launch.step, self.sources, self.results
        names = (place.name for place in self.launch.writes)
        tail = self.tail(step.results[0], step.tail, [*zip(names, results, strict=True)])
        match step.op:
            case ops.Conv() as op if self.launch.adds_up:
                add_up(context, op, sources[0], tail)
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
        if step.pool:
            pooling = Pooling(self.tail(step.source, step.ahead, []), step.pool.inputs[0])
        if isinstance(method, methods.StagedMethod):
            convolve_row(self.context, method, op, source, tail, pooling)
        else:
            convolve(self.context, method, op, source, tail, pooling)

    def tail(self, source: str, nodes: list[Node], stores: list[tuple[str, StoredTensor]]) -> Tail:
        loads = {place.name: x for place, x in zip(self.launch.loads, self.loads, strict=True)}
        return Tail(source, nodes, self.plan.graph.tensors, loads, stores)
