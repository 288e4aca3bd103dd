"""A frozen network: named ops in running order, checked when it is made."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from signbit.errors import SignbitError, require
from signbit.graph import limits
from signbit.graph.grid import BYTE
from signbit.graph.ops import Conv, Op, Reshape
from signbit.graph.ports import INPUT, SCORES, Input, Output, Port, nested
from signbit.graph.tensor import Tensor

AnyPort = TypeVar("AnyPort", bound=Port)


@dataclass(frozen=True, eq=False)
class Node:
    """One op, and the names of the nodes or the network's inputs that feed it."""

    name: str
    op: Op
    inputs: tuple[str, ...]

    def structure(self) -> tuple[object, ...]:
        """All but the values of its parameters."""
        return self.name, self.inputs, self.op.structure()


@dataclass(frozen=True, eq=False)
class Graph:
    """A valid network. Making an invalid one raises.

    `input`, `output`, `columns` and `classes` refuse a network that has several such ports.
    """

    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Output, ...]
    tensors: dict[str, Tensor] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        require(self.nodes, "the network has no layers")
        for ports in (self.inputs, self.outputs):
            limits.require_within(len(ports), limits.MAX_PORTS, "inputs or outputs")
            names = {port.name for port in ports}
            require(0 < len(names) == len(ports), "its inputs and outputs need distinct names")
        require(
            not any(port.sliding for port in self.inputs)
            or (len(self.inputs) == len(self.outputs) == 1 and not self.outputs[0].is_bytes),
            "a sliding window needs a network with one input, and one output of floats",
        )
        draft, computed = Draft(*self.inputs), {node.name for node in self.nodes}
        for node in self.nodes:
            draft.append(node)
        object.__setattr__(self, "tensors", draft.tensors)
        for port in self.outputs:
            require(port.node in computed, f"no layer gives its output {port.name!r}")
            port.check_labels(self.tensors[port.node], "class")
            fits = not port.is_bytes or self.tensors[port.node].is_within(BYTE)
            require(fits, f"its output {port.name!r} does not fit in bytes")
        nested(self.outputs, self.outputs)  # refuses places that do not fit together

    def type_of(self, port: Port) -> Tensor:
        """A port's shape, and whether the caller's array for it holds bytes or floats."""
        if isinstance(port, Output):
            return Tensor(self.tensors[port.node].shape, BYTE if port.is_bytes else None)
        return self.tensors[port.name]

    @property
    def input(self) -> Tensor:
        """The type of the input."""
        return only(self.inputs).tensor

    @property
    def output(self) -> Tensor:
        """The type of the scores."""
        return self.tensors[only(self.outputs).node]

    @property
    def columns(self) -> tuple[str, ...]:
        """A name for each input feature, if the input is a table's row."""
        return only(self.inputs).labels

    @property
    def classes(self) -> tuple[str, ...]:
        """A name for each score, if known."""
        return only(self.outputs).labels

    def labelled(self, classes: Iterable[object] = (), columns: Iterable[object] = ()) -> "Graph":
        """The graph with these names for its scores and its input's features."""
        return replace(
            self,
            inputs=(replace(only(self.inputs), labels=tuple(map(str, columns))),),
            outputs=(replace(only(self.outputs), labels=tuple(map(str, classes))),),
        )

    def consumers(self) -> dict[str, list[Node | Output]]:
        """The nodes and outputs that read each node's result, and each input."""
        readers: dict[str, list[Node | Output]] = {name: [] for name in self.tensors}
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                readers[name].append(node)
        for port in self.outputs:
            readers[port.node].append(port)
        return readers

    def only_reader(self) -> dict[str, Node]:
        """For each result that goes to one node and nowhere else, that node."""
        return {
            name: readers[0]
            for name, readers in self.consumers().items()
            if len(readers) == 1 and isinstance(readers[0], Node)
        }

    def structure(self) -> list[tuple[object, ...]]:
        """Equal for graphs that differ only in their parameters' values, and so share code."""
        return [(node.structure(), self.tensors[node.name]) for node in self.nodes]

    def first_difference(self, other: "Graph") -> Node | None:
        """The first node whose name, inputs, op or values are not those of the other graph's."""
        # If one graph is longer, the other's last node is compared with its last.
        pairs = [*zip(self.nodes, other.nodes, strict=False), (self.nodes[-1], other.nodes[-1])]
        for one, twin in pairs:
            values = one.op.parameters().values(), twin.op.parameters().values()
            if one.structure() != twin.structure() or not all(map(np.array_equal, *values)):
                return one
        return None

    def multiply_adds(self, node: Node) -> int:
        """A node's work for one sample."""
        return node.op.multiply_adds(self.tensors[node.name])


def only(ports: Sequence[AnyPort]) -> AnyPort:
    """The one input or output, for work that cannot take several."""
    if len(ports) > 1:
        kind = type(ports[0]).__name__.lower()
        raise SignbitError(
            f"the model has {len(ports)} {kind}s, and this needs a model with one. "
            "Call the model itself, or use signbit run."
        )
    return ports[0]


class Draft:
    """A graph under construction. Each op is checked as it is added.

    >>> draft = Draft(Tensor((784,), BYTE))
    >>> sums = draft.add("dense", Conv(weights), INPUT)
    >>> graph = draft.finish(sums)
    """

    def __init__(self, *inputs: Input | Tensor) -> None:
        self.inputs = tuple(x if isinstance(x, Input) else Input(INPUT, x) for x in inputs)
        self.nodes: dict[str, Node] = {}
        self.tensors = {port.name: port.tensor for port in self.inputs}
        self._repeats: Counter[str] = Counter()
        self._weights = self._operations = 0

    @staticmethod
    def of(graph: Graph) -> "Draft":
        """A graph, to add more to."""
        draft = Draft(*graph.inputs)
        for node in graph.nodes:
            draft.append(node)
        return draft

    def add(self, name: str, op: Op, *inputs: str) -> str:
        """Add an op and return its name, which gets a suffix if it is taken."""
        unique = name
        while unique in self.tensors:
            self._repeats[name] += 1
            unique = f"{name}#{self._repeats[name] + 1}"
        self.append(Node(unique, op, inputs))
        return unique

    def append(self, node: Node) -> None:
        """Add a node under its own name, or refuse it by that name."""
        try:
            self.tensors[node.name] = self._checked_result(node)
        except SignbitError as error:
            raise type(error)(f"layer {node.name!r} ({type(node.op).__name__}): {error}.") from None
        self.nodes[node.name] = node

    def include(self, graph: Graph, source: str) -> dict[str, str]:
        """Add a graph's nodes, reading `source` as its input. Return each one's new name."""
        renamed = {only(graph.inputs).name: source}
        for node in graph.nodes:
            renamed[node.name] = self.add(node.name, node.op, *(renamed[x] for x in node.inputs))
        return renamed

    def finish(self, *outputs: Output | str) -> Graph:
        """The graph that computes these outputs, or one node's scores, and no more."""
        ports = [x if isinstance(x, Output) else Output(SCORES, x) for x in outputs]
        for index, port in enumerate(ports):
            if any(port.node == input.name for input in self.inputs):  # an output needs a node
                copy = self.add("output", Reshape(self.tensors[port.node].shape), port.node)
                ports[index] = replace(port, node=copy)
        needed = {port.node for port in ports}
        for node in reversed(self.nodes.values()):
            if node.name in needed:
                needed.update(node.inputs)
        nodes = tuple(node for node in self.nodes.values() if node.name in needed)
        return Graph(self.inputs, nodes, tuple(ports))

    def _checked_result(self, node: Node) -> Tensor:
        limits.require_within(len(self.nodes) + 1, limits.MAX_NODES, "ops")
        require(node.name not in self.tensors, "its name is used twice")
        require(
            node.inputs and node.op.arity in (None, len(node.inputs)),
            f"it cannot take {len(node.inputs)} inputs",
        )
        for name in node.inputs:
            require(name in self.tensors, f"its input {name!r} is not computed before it")
        result = node.op.infer(*(self.tensors[name] for name in node.inputs))
        self._weights += node.op.weights.size if isinstance(node.op, Conv) else 0
        self._operations += node.op.multiply_adds(result)
        limits.require_within(self._weights, limits.MAX_WEIGHTS, "weights")
        limits.require_within(self._operations, limits.MAX_OPERATIONS, "operations a sample")
        return result
