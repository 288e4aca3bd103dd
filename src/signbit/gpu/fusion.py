"""Finding the runs of ops that one tensor-core kernel computes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from signbit.gpu.layout import padded
from signbit.graph import Graph, Kind, Node, Tensor, Window, ops, reference
from signbit.graph.limits import MAX_WINDOW

# A fused pool computes a sum once for each window that holds it. Past this it runs apart.
MOST_POOL_OVERLAP = 4


@dataclass(frozen=True)
class Layer:
    """A binary convolution of bits or bytes, and the ops that ride in its tail."""

    names: tuple[str, ...]  # of the nodes that it covers
    source: str
    input: Tensor
    conv: ops.Conv
    output: Tensor
    pool: Window | None = None
    tail: ops.Threshold | ops.Affine | None = None
    pools_signs: bool = False  # whether the pool follows the threshold

    def reference(self, x: np.ndarray) -> np.ndarray:
        """What the kernel must give for a batch, computed on the CPU."""
        pool = None if self.pool is None else ops.MaxPool(self.pool)
        after = (self.tail, pool) if self.pools_signs else (pool, self.tail)
        values, tensor = x.astype(np.float32).reshape(len(x), *self.input.shape), self.input
        for op in (self.conv, *after):
            if op is not None:
                tensor = op.infer(tensor)
                values = reference.apply(op, [values], tensor)
        return values.reshape(len(x), *self.output.shape)


def fused_layers(graph: Graph) -> dict[str, Layer]:
    """Every such layer, under the name of its last node."""
    readers = graph.consumers()
    nodes = {node.name: node for node in graph.nodes}
    layers = {}
    for node in graph.nodes:
        layer = _product(node, graph)
        if layer is None:
            continue
        if layer.source in nodes:
            layer = _through_flatten(layer, nodes[layer.source], graph)
        while len(following := readers[layer.names[-1]]) == 1:
            longer = _extended(layer, following[0].op)
            if longer is None:
                break
            name = following[0].name
            layer = replace(longer, names=(*layer.names, name), output=graph.tensors[name])
        layers[layer.names[-1]] = layer
    return layers


def _product(node: Node, graph: Graph) -> Layer | None:
    x, sums = graph.tensors[node.inputs[0]], graph.tensors[node.name]
    if isinstance(node.op, ops.Conv) and sums.kind is Kind.INT:
        return Layer((node.name,), node.inputs[0], x, node.op, sums)
    return None


def _through_flatten(layer: Layer, before: Node, graph: Graph) -> Layer:
    """Read what a reshape reads, where that moves no data."""
    if not isinstance(before.op, ops.Reshape):
        return layer
    (source,) = before.inputs
    x, conv = graph.tensors[source], layer.conv
    if x.kind is Kind.BYTE:
        return replace(layer, source=source)
    is_dense = len(layer.input.shape) == 1 and conv.groups == 1 and not conv.window.is_padded
    if not is_dense or padded(x.channels) > 2 * x.channels or max(x.plane) > MAX_WINDOW:
        return layer
    # A dense layer after a flatten is a convolution whose window is the whole plane.
    weights = conv.weights.reshape(conv.filters, x.channels, *x.plane)
    return replace(layer, source=source, input=x, conv=ops.Conv(weights, Window(x.plane)))


def _extended(layer: Layer, op: ops.Op) -> Layer | None:
    match op:
        case ops.Threshold() | ops.Affine() if layer.tail is None:
            return replace(layer, tail=op)
        case ops.MaxPool(window) if (
            layer.pool is None
            and not isinstance(layer.tail, ops.Affine)
            and window.taps <= MOST_POOL_OVERLAP * math.prod(window.stride)
        ):
            return replace(layer, pool=window, pools_signs=layer.tail is not None)
    return None
