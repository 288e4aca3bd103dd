"""The same network, in the form that FINN turns into hardware layers.

FINN fuses a layer with the threshold right after it, and its thresholds cannot flip their result.
"""

from dataclasses import replace

import numpy as np

from signbit.graph import BIT, Graph, ops


def rearranged(graph: Graph) -> Graph:
    """A graph with the same scores, whose signs come before pools and flip nothing, if they can."""
    return _thresholds_before_pools(_flips_into_weights(graph))


def zero_padded(graph: Graph) -> set[str]:
    """The tensors whose values reach a convolution that pads them with 0."""
    names: set[str] = set()
    for node in reversed(graph.nodes):
        op = node.op
        pads = isinstance(op, ops.Conv) and op.window.is_padded and not op.pad_value
        if pads or (op.only_moves and node.name in names):
            names.update(node.inputs)
    return names


def before_layers(graph: Graph) -> set[str]:
    """The tensors that no convolution leads to. FINN leaves them to the host."""
    names = {port.name for port in graph.inputs}
    for node in graph.nodes:
        if not isinstance(node.op, ops.Conv) and names.issuperset(node.inputs):
            names.add(node.name)
    return names


def _flips_into_weights(graph: Graph) -> Graph:
    """Negate the weights that read a flipped channel, in place of the channel."""
    only_reader = graph.only_reader()
    nodes = {node.name: node for node in graph.nodes}
    for node in graph.nodes:
        reader = only_reader.get(node.name)
        if reader and isinstance(reader.op, ops.Reshape) and len(reader.op.shape) == 1:
            reader = only_reader.get(reader.name)
        if not (reader and isinstance(node.op, ops.Threshold) and isinstance(reader.op, ops.Conv)):
            continue
        sign, layer = node.op, reader.op
        if sign.grid == layer.grid == BIT and layer.groups == 1 and not layer.pad_value:
            flips = np.repeat(sign.flips, layer.weights.shape[1] // len(sign.flips))
            weights = layer.weights != flips[:, None, None]
            nodes[node.name] = replace(node, op=replace(sign, flips=np.zeros_like(sign.flips)))
            nodes[reader.name] = replace(reader, op=replace(layer, weights=weights))
    return replace(graph, nodes=tuple(nodes.values()))


def _thresholds_before_pools(graph: Graph) -> Graph:
    """A window's largest value reaches a threshold exactly if one of its values does."""
    only_reader = graph.only_reader()
    pool_before = {
        reader.name: node
        for node in graph.nodes
        if isinstance(node.op, ops.MaxPool)
        and (reader := only_reader.get(node.name))
        and isinstance(reader.op, ops.Threshold)
        and not reader.op.flips.any()
    }
    moved = {pool.name for pool in pool_before.values()}

    def rewired(inputs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(pool_before[name].name if name in pool_before else name for name in inputs)

    nodes = []
    for node in graph.nodes:
        if pool := pool_before.get(node.name):
            nodes.append(replace(node, inputs=rewired(pool.inputs)))
            nodes.append(replace(pool, inputs=(node.name,)))
        elif node.name not in moved:
            nodes.append(replace(node, inputs=rewired(node.inputs)))
    outputs = tuple(replace(port, node=rewired((port.node,))[0]) for port in graph.outputs)
    return replace(graph, nodes=tuple(nodes), outputs=outputs)
