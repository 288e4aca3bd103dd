"""Which parts of a folded graph are free of rounding that could differ from the source's."""

import numpy as np

from signbit.graph import ops
from signbit.graph.limits import MAX_EXACT
from signbit.graph.network import INPUT, Graph, Node
from signbit.graph.tensor import Kind


def exact_nodes(graph: Graph) -> dict[str, bool]:
    """For each node, whether it and all that feeds it have one possible result.

    A real-valued sum depends on the order of its terms, and batch norm on how it is factored.
    Whole sums, comparisons and single float32 operations depend on nothing.
    """
    readers = graph.consumers()

    def adds_no_doubt(node: Node) -> bool:
        match node.op:
            case ops.Conv():
                return graph.tensors[node.name].kind is Kind.INT and not node.op.rounded
            case ops.Affine(scales, offsets):
                if {type(reader.op) for reader in readers[node.name]} == {ops.Quantize}:
                    return True  # a quantiser is defined by these two operations
                bound = graph.tensors[node.inputs[0]].bound
                largest = bound * float(np.abs(scales).max()) + float(np.abs(offsets).max())
                return largest <= MAX_EXACT and not (scales % 1).any() and not (offsets % 1).any()
        return not isinstance(node.op, ops.AvgPool | ops.Softmax)

    exact = {INPUT: True}
    for node in graph.nodes:
        exact[node.name] = all(exact[name] for name in node.inputs) and adds_no_doubt(node)
    del exact[INPUT]
    return exact
