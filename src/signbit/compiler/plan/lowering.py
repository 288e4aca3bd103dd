"""Rewriting a graph into the forms that the kernels take."""

from dataclasses import replace
from typing import Any

from signbit.compiler.codegen import Target
from signbit.compiler.plan.fixed_point import in_whole_numbers
from signbit.graph import BIT, Draft, Graph, Node, ops
from signbit.graph.flatten import absorb_flattening
from signbit.graph.fold.rewrite import Rewrite


def lowered(graph: Graph, target: Target) -> Graph:
    """The same function, with the same names for the nodes that remain."""
    if target.specializes:
        graph = in_whole_numbers(graph)
    if target.lanes > 1:  # one lane would only lose room to the longer parameters
        graph = _FlattenFirst(graph).run()
    # An input arrives as planes, which are flat already.
    arriving = {port.name for port in graph.inputs}
    graph = absorb_flattening(graph, lambda name, _: name not in arriving)
    return _with_own_outputs(_BitsAsCodes(graph, oracles={}).run())


class _FlattenFirst(Rewrite):
    """An input is flattened ahead of its pointwise ops, as its channels may not fill a vector."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, oracles={})
        readers = graph.only_reader()
        self.flattened: set[Node] = set()
        for port in graph.inputs:
            chain, node = [], readers.get(port.name)
            while node and node.op.is_pointwise and node.op.arity == 1:
                chain.append(node)
                node = readers.get(node.name)
            if (
                node
                and graph.tensors[node.name].shape == (port.tensor.size,)
                and isinstance(node.op, ops.Reshape)
            ):
                self.flattened.update(chain)

    def visit(self, node: Node) -> str | None:
        if node not in self.flattened:
            return None
        x, tensor = self.renamed[node.inputs[0]], self.graph.tensors[node.name]
        if not self.source(node):
            x = self.add(f"{x}.flatten", ops.Reshape((tensor.size,)), x)
        arrays, positions = ops.Op.parameters(node.op).items(), tensor.size // tensor.channels
        repeated: dict[str, Any] = {name: array.repeat(positions, 0) for name, array in arrays}
        return self.replace(node, replace(node.op, **repeated), x)


class _BitsAsCodes(Rewrite):
    """Weights of several bits multiply codes, so a bit reaches them as 0 or 1."""

    def visit(self, node: Node) -> str | None:
        conv, (x, *_) = node.op, node.inputs
        if not (isinstance(conv, ops.Conv) and conv.is_wide and self.graph.tensors[x].grid == BIT):
            return None
        codes = self.add(f"{x}.codes", ops.Clamp(0), self.renamed[x])
        return self.replace(node, replace(conv, byte_scale=2, byte_offset=-1), codes)


def _with_own_outputs(graph: Graph) -> Graph:
    """Copy each output that would share its memory with an input or with another output."""
    draft, outputs = Draft(*graph.inputs), []
    for node in graph.nodes:
        draft.append(node)
    taken = {port.name for port in graph.inputs}
    for port in graph.outputs:
        source = port.node
        while (above := draft.nodes.get(source)) and isinstance(above.op, ops.Reshape):
            (source,) = above.inputs
        if source in taken:
            in_place = ops.Permute(tuple(range(len(graph.tensors[port.node].shape))))
            port = replace(port, node=draft.add("copy", in_place, port.node))
        taken.add(source)
        outputs.append(port)
    return draft.finish(*outputs)
