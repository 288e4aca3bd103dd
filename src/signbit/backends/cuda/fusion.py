"""Finding the runs of ops that one tensor-core kernel computes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from signbit.graph import BIT, BYTE, INT8, Graph, Node, Tensor, Window, ops, reference

# A fused pool computes a sum once for each window that holds it. Past this it runs apart.
MOST_POOL_OVERLAP = 4


@dataclass(frozen=True)
class FusedConv:
    """Bits times bits, or bytes times codes, and the ops that ride in its tail."""

    nodes: tuple[Node, ...]  # that it covers
    source: str
    input: Tensor
    conv: ops.Conv
    output: Tensor
    pool: Window | None = None
    tail: ops.Threshold | ops.Affine | None = None
    pools_signs: bool = False  # whether the pool follows the threshold

    def reference(self, x: np.ndarray) -> np.ndarray:
        """What the kernel must give for a batch, computed on the CPU."""
        values, tensor = x.astype(np.float32).reshape(len(x), *self.input.shape), self.input
        for node in self.nodes:
            tensor = node.op.infer(tensor)
            values = reference.apply(node.op, [values], tensor)
        return values


def fused_layers(graph: Graph) -> dict[str, FusedConv]:
    """Every such layer, under the name of its last node."""
    readers = graph.only_reader()
    nodes = {node.name: node for node in graph.nodes}
    layers = {}
    for node in graph.nodes:
        layer = _product(node, nodes.get(node.inputs[0]), graph)
        if layer is None:
            continue
        while (reader := readers.get(node.name)) and (longer := _extended(layer, reader.op)):
            node = reader
            layer = replace(longer, nodes=(*layer.nodes, node), output=graph.tensors[node.name])
        layers[node.name] = layer
    return layers


def _product(node: Node, before: Node | None, graph: Graph) -> FusedConv | None:
    x, sums = graph.tensors[node.inputs[0]], graph.tensors[node.name]
    if not (isinstance(node.op, ops.Conv) and node.op.grid and sums.is_whole):
        return None
    if x.grid == BIT:
        return FusedConv((node,), node.inputs[0], x, node.op, sums) if node.op.grid == BIT else None
    if node.op.grid.low == INT8.low:  # a filter may have to be negated
        return None
    # Bytes are read as they lie, so a reshape of them moves nothing.
    source = before.inputs[0] if before and isinstance(before.op, ops.Reshape) else node.inputs[0]
    return FusedConv((node,), source, x, node.op, sums) if x.is_within(BYTE) else None


def _extended(layer: FusedConv, op: ops.Op) -> FusedConv | None:
    match op:
        case ops.Reshape(shape) if shape == (layer.output.channels,):
            return layer
        case ops.Threshold() if op.grid != BIT:
            return None
        case ops.Threshold() | ops.Affine() if layer.tail is None:
            return replace(layer, tail=op)
        case ops.MaxPool(window) if (
            layer.pool is None
            and not isinstance(layer.tail, ops.Affine)
            and window.taps <= MOST_POOL_OVERLAP * math.prod(window.stride)
        ):
            return replace(layer, pool=window, pools_signs=layer.tail is not None)
    return None
