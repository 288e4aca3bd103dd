"""Deciding which kernel runs each step, and in which layouts its results are stored."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from signbit.compiler.codegen import Target
from signbit.compiler.kernels import methods
from signbit.compiler.kernels.layout import Layout, Storage
from signbit.compiler.plan.fusion import Step, cut
from signbit.compiler.plan.lowering import lowered
from signbit.graph import BYTE, Graph, Window, ops


class Place(NamedTuple):
    """One stored copy of a result: in the kernels' layout, or as plain planes."""

    name: str
    storage: Storage
    is_planes: bool = False
    code_bits: int = 0  # see `Layout`


@dataclass(eq=False)
class Launch:
    """A step with its operands. The kernel reads `reads`, and the tail `loads`."""

    step: Step
    reads: list[Place]
    loads: list[Place] = field(default_factory=list)
    writes: list[Place] = field(default_factory=list)
    method: methods.Method | None = None

    @property
    def reads_planes(self) -> bool:
        return self.reads[0].is_planes

    @property
    def only_transposes(self) -> bool:
        """Whether it does no more than write its source as planes."""
        return not (self.step.nodes or self.reads_planes) and self.writes[0].is_planes

    @property
    def scratch(self) -> int:
        """The words that its method needs while it runs."""
        return self.method.scratch_words if self.method else 0

    @property
    def kernel(self) -> str:
        if self.method:
            return self.method.name
        if self.step.op:
            return type(self.step.op).__name__.lower()
        if self.reads_planes:
            return "from planes"
        return "to planes" if self.only_transposes else "pointwise"


class Plan:
    """The launches that run a graph on a target, with tiles meant for `samples` at a time."""

    def __init__(self, graph: Graph, target: Target, samples: int) -> None:
        self._names = [node.name for node in graph.nodes]
        graph = lowered(graph, target)
        self.graph, self.target, self.samples = graph, target, samples
        self.layouts: dict[Place, Layout] = {}
        steps, self._planar = cut(graph)
        self._aliases = {
            step.source: step.head.inputs[0]
            for step in steps
            if step.head and isinstance(step.op, ops.Reshape)
        }
        self._results = {self._unaliased(port.node): port for port in graph.outputs}
        # The caller's memory: each input, and then each output.
        self.ports = [
            self._planes(name) for name in (*(x.name for x in graph.inputs), *self._results)
        ]
        launches = [self._launch(step) for step in steps if not isinstance(step.op, ops.Reshape)]
        self.launches = [writer for launch in launches for writer in self._writers(launch)]

    def kernels(self) -> dict[str, str]:
        """The kernel that runs each node. A reshape that moves nothing needs none."""
        names = {}
        for launch in self.launches:
            for node in launch.step.nodes:
                names[node.name] = (
                    "fused" if launch.step.head not in (None, node) else launch.kernel
                )
        return {name: names.get(name, "none") for name in self._names}

    def _unaliased(self, name: str) -> str:
        while name in self._aliases:
            name = self._aliases[name]
        return name

    def _planes(self, name: str) -> Place:
        name = self._unaliased(name)
        if name in self._results:
            is_bytes = self._results[name].is_bytes
        else:
            is_bytes = name in self._planar and self.graph.tensors[name].is_within(BYTE)
        return self._need(Place(name, Storage.BYTES if is_bytes else Storage.FLOATS, True))

    def _native(self, name: str) -> Place:
        return self._need(Place(name, Storage.of(self.graph.tensors[name])))

    def _need(self, place: Place, window: Window | None = None) -> Place:
        """Note that a copy is read, with a border wide enough for `window`."""
        tensor = self.graph.tensors[place.name]
        layout = self.layouts.get(place) or Layout(
            place.storage, tensor.channels, tensor.plane, code_bits=place.code_bits
        )
        self.layouts[place] = layout.bordered(window) if window else layout
        return place

    def _launch(self, step: Step) -> Launch:
        tensors, inputs = self.graph.tensors, step.head.inputs if step.head else (step.source,)
        result, launch = tensors[step.source], Launch(step, [])
        if isinstance(conv := step.op, ops.Conv):
            pool = step.pool.op if step.pool else None
            pooled = pool.window.taps if isinstance(pool, ops.MaxPool) else 1
            geometry = tensors[inputs[0]], conv.window, conv.filters, conv.groups
            is_whole = conv.sums(geometry[0]) is not None
            shape = methods.ConvShape(*geometry, conv.grid, is_whole, self.samples, pooled)
            launch.method = method = methods.choose(self.target, shape)
            place = Place(inputs[0], method.storage(), code_bits=method.code_bits)
            launch.reads = [self._need(place, conv.window)]
        elif isinstance(step.op, ops.Concat):
            launch.reads = [self._need(Place(name, Storage.of(result))) for name in inputs]
        elif step.source in self._planar or step.reads_channels_last:
            launch.reads = [self._planes(inputs[0])]
        else:
            launch.reads = [self._native(inputs[0])]
        own = {step.source, *(node.name for node in step.nodes)}
        others = [
            name for node in step.ahead + step.tail for name in node.inputs if name not in own
        ]
        launch.loads = [self._native(name) for name in dict.fromkeys(others)]
        return launch

    def _writers(self, launch: Launch) -> list[Launch]:
        """The launch with the copies it stores, then others for those that it cannot store."""
        step, later = launch.step, []
        if isinstance(step.op, ops.Permute) and not step.reads_channels_last:
            return [replace(launch, writes=[self._planes(step.source)])]
        # A step with no head merely reads its source, unless it brings that from planes.
        only_reads = not step.head and step.source not in self._planar
        results = step.results[1:] if only_reads else step.results
        for place in [place for place in self.layouts if place.name in results]:
            if place.is_planes and place.name in self._planar:
                continue
            layout = self.layouts[place]
            needs_transposing = place.is_planes and min(layout.channels, layout.positions) > 1
            if needs_transposing or isinstance(step.op, ops.Concat):
                native = self._native(place.name)
                if place != native:
                    later.append(Launch(Step(place.name), [native], writes=[place]))
                place = native
            if place not in launch.writes:
                launch.writes.append(place)
        return [launch, *later]
