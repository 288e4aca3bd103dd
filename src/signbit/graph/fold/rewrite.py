"""What every folding pass shares: copying a graph node by node, with changes."""

import math
from dataclasses import dataclass

import numpy as np

from signbit.graph import ops, reference
from signbit.graph.fold.comparison import Oracle
from signbit.graph.network import INPUT, Draft, Graph, Node
from signbit.graph.tensor import Kind, Tensor


@dataclass(frozen=True)
class Origins:
    """What the front end knows of each op."""

    oracles: dict[ops.Op, Oracle]
    learned: set[ops.Op]

    def oracle(self, op: ops.Op) -> Oracle:
        def by_reference(x: ops.Floats) -> ops.Floats:
            return reference.apply(op, [x[None]], Tensor(x.shape, Kind.FLOAT))[0]

        return self.oracles.get(op, by_reference)


class Rewrite:
    """One pass. `visit` reads the old graph and adds to the new one."""

    def __init__(self, graph: Graph, origins: Origins) -> None:
        self.graph, self.origins = graph, origins
        self.nodes = {node.name: node for node in graph.nodes}
        self.draft = Draft(graph.input)
        self.renamed = {INPUT: INPUT}  # where each old node's value is in the new graph

    def visit(self, node: Node) -> str | None:
        """Add what replaces `node` and return its name, or None to keep the node."""
        raise NotImplementedError

    def run(self) -> Graph:
        for node in self.graph.nodes:
            self.renamed[node.name] = self.visit(node) or self.replace(
                node, node.op, *(self.renamed[name] for name in node.inputs)
            )
        output = self.renamed[self.graph.nodes[-1].name]
        if output == INPUT:
            output = self.add("output", ops.Reshape(self.graph.input.shape), INPUT)
        return self.draft.finish(output, self.graph.classes, self.graph.columns)

    def replace(self, node: Node, op: ops.Op, *inputs: str) -> str:
        """Add an op under the name of an old node."""
        return self.draft.add(node.name, op, *inputs)

    def add(self, name: str, op: ops.Op, *inputs: str) -> str:
        """Add an op under a name that no old node has."""
        while name in self.nodes:
            name += "'"
        return self.draft.add(name, op, *inputs)

    def source(self, node: Node) -> Node | None:
        """The old node that feeds `node`, or None for the network's input."""
        return self.nodes.get(node.inputs[0])

    def new_source(self, node: Node) -> Node | None:
        """The node of the new graph that feeds an old node, or None for the network's input."""
        name = self.renamed[node.inputs[0]]
        return next((new for new in reversed(self.draft.nodes) if new.name == name), None)

    def is_fixed(self, op: ops.Op) -> bool:
        """Whether the op's values may decide the graph's structure."""
        return op not in self.origins.learned


def rearranged(
    rows: np.ndarray, op: ops.Reshape | ops.Permute, shape: tuple[int, ...]
) -> np.ndarray:
    """Values for a tensor of `shape`, one a channel or one an element, after `op`.

    The result has a row for each channel and a column for each position.
    """
    rows = rows.reshape(shape[0], -1)
    elements = np.broadcast_to(rows, (shape[0], math.prod(shape[1:]))).reshape(shape)
    if isinstance(op, ops.Reshape):
        return elements.reshape(op.shape[0], -1)
    return elements.transpose(op.axes).reshape(shape[op.axes[0]], -1)
