"""Which parts of a folded graph are free of rounding that could differ from the source's."""

from signbit.graph import ops
from signbit.graph.network import Graph


def exact_nodes(graph: Graph) -> dict[str, bool]:
    """For each node, whether it and all that feeds it have one possible result."""
    exact: dict[str, bool] = {}
    readers = graph.only_reader()
    for node in graph.nodes:
        # A quantiser is defined by the two operations of the scaling before it.
        is_quantized = node.name in readers and isinstance(readers[node.name].op, ops.Quantize)
        exact[node.name] = all(exact.get(name, True) for name in node.inputs) and (
            (is_quantized and isinstance(node.op, ops.Affine))
            or node.op.is_exact(*(graph.tensors[name] for name in node.inputs))
        )
    return exact
