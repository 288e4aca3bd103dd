"""Deciding which kernel runs each step, and in which layouts its results are stored."""

import itertools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from signbit.compiler.codegen import Target
from signbit.compiler.kernels import methods
from signbit.compiler.kernels.layout import Layout, Storage
from signbit.compiler.plan.fusion import Step, cut
from signbit.compiler.plan.lowering import lowered
from signbit.graph import BIT, BYTE, INT16, Graph, Tensor, Window, ops
from signbit.sizes import round_up


class Place(NamedTuple):
    """One stored copy of a result: in the kernels' layout, or as plain planes."""

    name: str
    storage: Storage
    is_planes: bool = False
    # These are as in `Layout`.
    code_bits: int = 0
    fill: int = 0
    is_total: bool = False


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
    def adds_up(self) -> bool:
        """Whether it is a sum over all positions, which its source's writer has made already."""
        return self.reads[0].is_total

    @property
    def scratch(self) -> int:
        """The words that its method needs while it runs."""
        return self.method.scratch_words if self.method else 0

    @property
    def kernel(self) -> str:
        if self.method:
            return self.method.name
        if self.adds_up:
            return "total"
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
        self._only_reader = graph.only_reader()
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
        if any(port.name == name and port.tensor.grid == INT16 for port in self.graph.inputs):
            return self._need(Place(name, Storage.SHORTS, True))
        if name in self._results:
            is_bytes = self._results[name].is_bytes
        else:
            is_bytes = name in self._planar and self.graph.tensors[name].is_within(BYTE)
        return self._need(Place(name, Storage.BYTES if is_bytes else Storage.FLOATS, True))

    def _native(self, name: str) -> Place:
        return self._need(Place(name, Storage.of(self.graph.tensors[name], self.target)))

    def _need(self, place: Place, window: Window | None = None) -> Place:
        """Note that a copy is read, with a border wide enough for `window`."""
        tensor = self.graph.tensors[place.name]
        layout = self.layouts.get(place) or Layout(
            place.storage,
            tensor.channels,
            (1, 1) if place.is_total else tensor.plane,
            code_bits=place.code_bits,
            fill=place.fill,
            is_total=place.is_total,
        )
        self.layouts[place] = layout.bordered(window) if window else layout
        return place

    def _launch(self, step: Step) -> Launch:
        tensors, inputs = self.graph.tensors, step.head.inputs if step.head else (step.source,)
        result, launch = tensors[step.source], Launch(step, [])
        if isinstance(conv := step.op, ops.Conv):
            launch = self._convolution(step, conv, inputs[0])
        elif isinstance(step.op, ops.Concat):
            launch.reads = [
                self._need(Place(name, Storage.of(result, self.target))) for name in inputs
            ]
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

    def _convolution(self, step: Step, conv: ops.Conv, name: str) -> Launch:
        x, is_small = self.graph.tensors[name], self.target.is_microcontroller
        if is_small and not step.pool and _adds_up(conv, x):
            return Launch(step, [self._need(Place(name, Storage.INTS, is_total=True))])
        pool = step.pool.op if step.pool else None
        shape = methods.ConvShape(
            *(x, conv.window, conv.filters, conv.groups, conv.grid),
            is_whole=conv.sums(x) is not None,
            samples=self.samples,
            pool=pool.window.size if isinstance(pool, ops.MaxPool) else (1, 1),
            total_bits=_total_bits(conv) if self.target.specializes and conv.grid else 32,
            gives_signs=self._gives_signs(step),
        )
        method = methods.choose(self.target, shape)
        fill = _padding_code(conv, x) if is_small and method.storage() is Storage.BYTES else 0
        place = Place(name, method.storage(), code_bits=method.code_bits, fill=fill)
        return Launch(step, [self._need(place, conv.window)], method=method)

    def _gives_signs(self, step: Step) -> bool:
        """Whether whole sums meet a threshold, or one on each side of a pool, and nothing else."""
        nodes, tensors = step.nodes, self.graph.tensors
        while isinstance(nodes[-1].op, ops.Reshape):
            nodes.pop()
        is_chain = all(self._only_reader.get(a.name) is b for a, b in itertools.pairwise(nodes))
        ahead, after = (
            [x.op for x in part if not isinstance(x.op, ops.Reshape)]
            for part in (step.ahead, step.tail)
        )
        are_signs = all(isinstance(op, ops.Threshold) and op.grid == BIT for op in ahead + after)
        is_few = max(len(ahead), len(after)) == 1
        return is_chain and are_signs and is_few and tensors[step.source].is_whole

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


def _adds_up(conv: ops.Conv, x: Tensor) -> bool:
    """Whether it sums each channel's whole values over all positions, as an average does."""
    is_each = conv.groups == conv.filters == x.channels and conv.sums(x) is not None
    covers_plane = conv.window.size == x.plane and conv.window.dilation == (1, 1)
    return (
        is_each and covers_plane and not conv.window.is_padded and bool((conv.values() == 1).all())
    )


def _total_bits(conv: ops.Conv) -> int:
    """Enough for any filter's sum over any bytes, with its sign."""
    rows = conv.values().reshape(conv.filters, -1)
    most = max(np.abs(rows.sum(1, np.int64, where=part)).max() for part in (rows > 0, rows < 0))
    return round_up(int(BYTE.high * most).bit_length() + 1, 8)


def _padding_code(conv: ops.Conv, x: Tensor) -> int:
    """The input that enters a sum as padding does, or 0 if there is none."""
    code, rest = divmod(conv.pad_value - conv.byte_offset, conv.byte_scale)
    return code if conv.window.is_padded and not rest and 0 <= code <= BYTE.high else 0
