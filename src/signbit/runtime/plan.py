"""Deciding which kernel runs each step, and in which layouts its results are stored."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from signbit.codegen import Target
from signbit.graph import INPUT, Graph, Kind, Window, ops
from signbit.kernels import methods
from signbit.kernels.layout import Layout, Storage
from signbit.runtime.steps import Step, cut


class Place(NamedTuple):
    """One stored copy of a result: in the kernels' layout, or as plain planes."""

    name: str
    storage: Storage
    is_planes: bool = False


@dataclass(eq=False)
class Task:
    """A step with its operands. The kernel reads `reads`, and the tail `loads`."""

    step: Step
    reads: list[Place]
    loads: list[Place] = field(default_factory=list)
    writes: list[Place] = field(default_factory=list)
    method: type[methods.Method] | None = None
    scratch: int = 0  # words that the method needs while it runs

    @property
    def kernel(self) -> str:
        if self.method:
            return self.method.name
        if self.step.op:
            return type(self.step.op).__name__.lower()
        if self.reads[0].is_planes:
            return "from planes"
        return "pointwise" if self.step.tail or not self.writes[0].is_planes else "to planes"


class Plan:
    """The tasks that run a graph on a target, with tiles meant for `samples` samples at a time."""

    def __init__(self, graph: Graph, target: Target, samples: int) -> None:
        self.graph, self.target, self.samples = graph, target, samples
        self.layouts: dict[Place, Layout] = {}
        steps, self._planar = cut(graph)
        self._aliases = {
            step.source: step.head.inputs[0]
            for step in steps
            if step.head and isinstance(step.op, ops.Reshape)
        }
        self._last = self._unaliased(graph.nodes[-1].name)
        self.input = self._planes(INPUT)
        self.output = self._planes(self._last)
        tasks = [self._task(step) for step in steps if not isinstance(step.op, ops.Reshape)]
        self.tasks = [writer for task in tasks for writer in self._writers(task)]

    def kernels(self) -> dict[str, str]:
        """The kernel that runs each node. A reshape that moves nothing needs none."""
        names = dict.fromkeys((node.name for node in self.graph.nodes), "none")
        for task in self.tasks:
            for node in task.step.nodes:
                names[node.name] = "fused" if task.step.head not in (None, node) else task.kernel
        return {node.name: names[node.name] for node in self.graph.nodes}

    def _unaliased(self, name: str) -> str:
        while name in self._aliases:
            name = self._aliases[name]
        return name

    def _planes(self, name: str) -> Place:
        name = self._unaliased(name)
        is_bytes = self.graph.tensors[name].kind is Kind.BYTE
        stays_bytes = is_bytes and name in self._planar and name != self._last
        return self._need(Place(name, Storage.BYTES if stays_bytes else Storage.FLOATS, True))

    def _native(self, name: str) -> Place:
        return self._need(Place(name, Storage.of(self.graph.tensors[name].kind)))

    def _need(self, place: Place, window: Window | None = None) -> Place:
        """Note that a copy is read, with a border wide enough for `window`."""
        tensor = self.graph.tensors[place.name]
        layout = self.layouts.get(place) or Layout(place.storage, tensor.channels, tensor.plane)
        self.layouts[place] = layout.bordered(window) if window else layout
        return place

    def _task(self, step: Step) -> Task:
        tensors, inputs = self.graph.tensors, step.head.inputs if step.head else (step.source,)
        result, task = tensors[step.source], Task(step, [])
        if isinstance(step.op, ops.Conv):
            pool = step.pool.op if step.pool else None
            pooled = pool.window.taps if isinstance(pool, ops.MaxPool) else 1
            task.method, storage = methods.choose(
                self.target, step.op, tensors[inputs[0]], result, self.samples, pooled
            )
            task.scratch = task.method.scratch_words(step.op.fan_in, step.op.filters, pooled)
            task.reads = [self._need(Place(inputs[0], storage), step.op.window)]
        elif isinstance(step.op, ops.Concat):
            task.reads = [self._need(Place(name, Storage.of(result.kind))) for name in inputs]
        elif step.source in self._planar:
            task.reads = [self._planes(inputs[0])]
        else:
            task.reads = [self._native(inputs[0])]
        own = {step.source, *(node.name for node in step.nodes)}
        others = [
            name for node in step.ahead + step.tail for name in node.inputs if name not in own
        ]
        task.loads = [self._native(name) for name in dict.fromkeys(others)]
        return task

    def _writers(self, task: Task) -> list[Task]:
        """The task with the copies it stores, then tasks for those that it cannot store itself."""
        step, later = task.step, []
        if isinstance(step.op, ops.Permute):
            return [replace(task, writes=[self._planes(step.source)])]
        # A step with no head merely reads its source, unless it brings that from planes.
        only_reads = not step.head and step.source not in self._planar
        results = step.results[1:] if only_reads else step.results
        for place in [place for place in self.layouts if place.name in results]:
            if place.is_planes and place.name in self._planar:
                continue
            layout = self.layouts[place]
            needs_turning = place.is_planes and min(layout.channels, layout.positions) > 1
            if needs_turning or isinstance(step.op, ops.Concat):
                native = self._native(place.name)
                if place != native:
                    later.append(Task(Step(place.name), [native], writes=[place]))
                place = native
            if place not in task.writes:
                task.writes.append(place)
        return [task, *later]
