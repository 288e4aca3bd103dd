"""The pass that lets a dense layer read an image as it lies, in place of its flattened copy."""

from collections.abc import Callable
from dataclasses import replace

from signbit.graph import ops
from signbit.graph.fold.rewrite import Rewrite
from signbit.graph.limits import MAX_WINDOW
from signbit.graph.network import Graph, Node
from signbit.graph.tensor import Tensor, Window


def absorb_flattening(graph: Graph, pays: Callable[[str, Tensor], bool]) -> Graph:
    """Make each dense layer after a flatten a convolution whose window is the whole plane.

    `pays` is asked with the name and type of each image. The convolution keeps the layer's name
    and gives one position, which the flatten, moved after it, makes a vector again.
    """
    return _AbsorbFlattening(graph, pays).run()


class _AbsorbFlattening(Rewrite):
    def __init__(self, graph: Graph, pays: Callable[[str, Tensor], bool]) -> None:
        super().__init__(graph, oracles={})
        self.pays = pays

    def visit(self, node: Node) -> str | None:
        match node.op, self.source(node):
            case ops.Conv(groups=1) as conv, Node(op=ops.Reshape((_,)), inputs=(name,)):
                image = self.graph.tensors[name]
                fits = len(image.shape) <= 3 and max(image.plane) <= MAX_WINDOW
                if conv.window == Window() and fits and self.pays(name, image):
                    weights = conv.weights.reshape(-1, image.channels, *image.plane)
                    whole = replace(conv, weights=weights, window=Window(image.plane))
                    sums = self.replace(node, whole, self.renamed[name])
                    return self.add(f"{node.name}.flatten", ops.Reshape((conv.filters,)), sums)
        return None
