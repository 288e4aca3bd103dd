"""Rewriting a graph into the forms that the kernels take."""

from dataclasses import replace

from signbit.graph import BIT, Draft, Graph, Node, ops
from signbit.graph.flatten import absorb_flattening
from signbit.graph.fold.rewrite import Rewrite


def lowered(graph: Graph) -> Graph:
    """The same function, with the same names for the nodes that remain."""
    # An input arrives as planes, which are flat already.
    arriving = {port.name for port in graph.inputs}
    graph = absorb_flattening(graph, lambda name, _: name not in arriving)
    return _with_own_outputs(_BitsAsCodes(graph, oracles={}).run())


class _BitsAsCodes(Rewrite):
    """Weights of several bits multiply codes, so a bit reaches them as 0 or 1."""

    def visit(self, node: Node) -> str | None:
        conv, (x, *_) = node.op, node.inputs
        if not isinstance(conv, ops.Conv) or conv.grid in (None, BIT):
            return None
        if self.graph.tensors[x].grid != BIT:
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
