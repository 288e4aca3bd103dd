"""The pass that lets a dense layer read an image as it lies, in place of its flattened copy."""

from collections.abc import Callable
from dataclasses import replace

from signbit.graph import ops
from signbit.graph.limits import MAX_WINDOW
from signbit.graph.network import Draft, Graph
from signbit.graph.tensor import Tensor, Window


def absorb_flattening(graph: Graph, pays: Callable[[str, Tensor], bool]) -> Graph:
    """Make each dense layer after a flatten a convolution whose window is the whole plane.

    `pays` is asked with the name and type of each image. The convolution keeps the layer's name
    and gives one position, which the flatten, moved after it, makes a vector again.
    """
    nodes, draft = {node.name: node for node in graph.nodes}, Draft(*graph.inputs)
    renamed = {name: name for name in graph.tensors}
    for node in graph.nodes:
        flatten, conv = nodes.get(node.inputs[0]), node.op
        if (
            isinstance(conv, ops.Conv)
            and (conv.window, conv.groups) == (Window(), 1)
            and flatten
            and isinstance(flatten.op, ops.Reshape)
            and len(flatten.op.shape) == 1
            and len((image := graph.tensors[source := flatten.inputs[0]]).shape) <= 3
            and max(image.plane) <= MAX_WINDOW
            and pays(source, image)
        ):
            weights = conv.weights.reshape(-1, image.channels, *image.plane)
            whole = replace(conv, weights=weights, window=Window(image.plane))
            sums = draft.add(node.name, whole, renamed[source])
            name = f"{node.name}.flatten"
            while name in graph.tensors:
                name += "'"
            renamed[node.name] = draft.add(name, ops.Reshape((conv.filters,)), sums)
        else:
            draft.add(node.name, conv, *(renamed[name] for name in node.inputs))
    return draft.finish(*(replace(port, node=renamed[port.node]) for port in graph.outputs))
