"""What every pass shares: copying a graph node by node, with changes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from signbit.graph import ops, reference
from signbit.graph.fold.comparison import Oracle
from signbit.graph.grid import Grid
from signbit.graph.network import Draft, Graph, Node


class Rewrite:
    """One pass. `visit` reads the old graph and adds to the new one."""

    def __init__(self, graph: Graph, oracles: Mapping[ops.Op, Oracle]) -> None:
        self.graph, self.oracles = graph, oracles
        self.nodes = {node.name: node for node in graph.nodes}
        self.draft = Draft(*graph.inputs)
        # Where each old node's value is in the new graph.
        self.renamed = {port.name: port.name for port in graph.inputs}

    def visit(self, node: Node) -> str | None:
        """Add what replaces `node` and return its name, or None to keep the node."""
        raise NotImplementedError

    def run(self) -> Graph:
        for node in self.graph.nodes:
            self.renamed[node.name] = self.visit(node) or self.kept(node, node.name)
        return self.draft.finish(
            *(replace(port, node=self.renamed[port.node]) for port in self.graph.outputs)
        )

    def kept(self, node: Node, name: str) -> str:
        """Add an old node as it is, under `name`."""
        return self.draft.add(name, node.op, *(self.renamed[x] for x in node.inputs))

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
        return self.draft.nodes.get(self.renamed[node.inputs[0]])

    def whole_grid(self, name: str) -> Grid | None:
        """A grid of an old node's values, even of sums too large for their tensor to have one."""
        match self.nodes.get(name):
            case Node(op=ops.Conv() as conv, inputs=(x,)):
                return conv.sums(self.graph.tensors[x])
        return self.graph.tensors[name].grid

    def oracle(self, op: ops.Op) -> Oracle:
        """A pointwise op's arithmetic, as its source does it."""
        return self.oracles.get(op, partial(reference.apply_to_rows, op))


def rearranged(rows: np.ndarray, op: ops.Op, shape: tuple[int, ...]) -> np.ndarray:
    """Values for a tensor of `shape`, one a channel or one an element, after `op` has moved it.

    The result has a row for each channel and a column for each position.
    """
    rows = rows.reshape(shape[0], -1)
    elements = np.broadcast_to(rows, (shape[0], math.prod(shape[1:]))).reshape(shape)
    (moved,) = reference.moved(op, elements[None])
    return moved.reshape(len(moved), -1)
