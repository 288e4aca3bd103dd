"""A frozen network: named ops in running order, checked when it is made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from signbit.errors import SignbitError, require
from signbit.graph import limits
from signbit.graph.ops import AvgPool, Conv, MaxPool, Op
from signbit.graph.tensor import Kind, Tensor

INPUT = "input"


@dataclass(frozen=True, eq=False)
class Node:
    """One op, and the names of the nodes that feed it. `INPUT` names the network's input."""

    name: str
    op: Op
    inputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """A valid network, whose output is its last node. Making an invalid one raises."""

    input: Tensor
    nodes: tuple[Node, ...]
    classes: tuple[str, ...] = ()  # a name for each score, if known
    columns: tuple[str, ...] = ()  # a name for each input feature, if the input is a table's row
    tensors: dict[str, Tensor] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        require(self.nodes, "the network has no layers")
        draft = Draft(self.input)
        for node in self.nodes:
            draft.append(node)
        object.__setattr__(self, "tensors", draft.tensors)
        for names, what, tensor in (
            (self.classes, "class", self.output),
            (self.columns, "column", self.input),
        ):
            require(
                len(names) in (0, tensor.size) and len(set(names)) == len(names),
                f"expected {tensor.size} distinct {what} names, but got {len(set(names))}",
            )

    @property
    def output(self) -> Tensor:
        """The type of the scores."""
        return self.tensors[self.nodes[-1].name]

    def consumers(self) -> dict[str, list[Node]]:
        """The nodes that read each node's result, and the input."""
        readers: dict[str, list[Node]] = {name: [] for name in self.tensors}
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                readers[name].append(node)
        return readers


def needed_for(output: str, nodes: Sequence[Node]) -> list[Node]:
    """The nodes, in their order, that `output` depends on."""
    needed = {output}
    for node in reversed(nodes):
        if node.name in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node.name in needed]


class Draft:
    """A graph under construction. Each op is checked as it is added.

    >>> draft = Draft(Tensor((784,), Kind.BYTE))
    >>> sums = draft.add("dense", Conv(weights), INPUT)
    >>> graph = draft.finish(sums)
    """

    def __init__(self, input: Tensor) -> None:
        require(input.kind in (Kind.BYTE, Kind.FLOAT), "the input must be uint8 or float32")
        self.nodes: list[Node] = []
        self.tensors = {INPUT: input}
        self._weights = self._operations = 0

    def add(self, name: str, op: Op, *inputs: str) -> str:
        """Add an op and return its name, which gets a suffix if it is taken."""
        unique, repeats = name, 1
        while unique in self.tensors:
            repeats += 1
            unique = f"{name}#{repeats}"
        self.append(Node(unique, op, inputs))
        return unique

    def append(self, node: Node) -> None:
        """Add a node under its own name, or refuse it by that name."""
        try:
            self.tensors[node.name] = self._checked_result(node)
        except SignbitError as error:
            raise type(error)(f"layer {node.name!r} ({type(node.op).__name__}): {error}.") from None
        self.nodes.append(node)

    def finish(
        self, output: str, classes: Sequence[str] = (), columns: Sequence[str] = ()
    ) -> Graph:
        """The graph that computes `output`, without the nodes that it does not need."""
        nodes = tuple(needed_for(output, self.nodes))
        return Graph(self.tensors[INPUT], nodes, tuple(classes), tuple(columns))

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
        if isinstance(node.op, Conv):
            self._weights += math.prod(node.op.weights.shape)
            self._operations += result.size * node.op.fan_in
        elif isinstance(node.op, MaxPool | AvgPool):
            self._operations += result.size * node.op.window.taps
        limits.require_within(self._weights, limits.MAX_WEIGHTS, "weights")
        limits.require_within(self._operations, limits.MAX_OPERATIONS, "operations a sample")
        return result
