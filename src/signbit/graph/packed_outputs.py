"""Returning a network's last signs as packed bits, for a search by Hamming distance."""

from dataclasses import replace

import numpy as np

from signbit.errors import require
from signbit.graph import ops
from signbit.graph.grid import BIT
from signbit.graph.network import Draft, Graph, Node


def with_packed_bits(graph: Graph) -> Graph:
    """The graph in which each output of two values is bytes, with a bit set where it is above 0."""
    draft, nodes = Draft.of(graph), {node.name: node for node in graph.nodes}
    outputs = []
    for port in graph.outputs:
        if not port.is_bytes and _has_two_values(graph, nodes, port.node):
            x, tensor = port.node, graph.tensors[port.node]
            if tensor.grid != BIT:
                least = np.full(tensor.channels, np.finfo(np.float32).tiny)
                x = draft.add("positive", ops.Threshold(least, np.zeros(len(least), np.bool_)), x)
            x = draft.add("pack", ops.PackBits(), draft.add("bits", ops.Reshape((tensor.size,)), x))
            port = replace(port, node=x, labels=(), is_bytes=True)
        outputs.append(port)
    require(
        any(port.is_bytes for port in outputs),
        "no output of the model is a sign. End the network with signbit.nn.Sign(), or with x > 0.",
    )
    return draft.finish(*outputs)


def _has_two_values(graph: Graph, nodes: dict[str, Node], name: str) -> bool:
    """Whether it is a sign, or one that is scaled or moved, as a mask of 0 and 1 is."""
    while graph.tensors[name].grid != BIT:
        node = nodes.get(name)
        if not (node and node.op.arity == 1 and (node.op.is_pointwise or node.op.only_moves)):
            return False
        name = node.inputs[0]
    return True
