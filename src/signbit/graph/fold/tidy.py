"""Removing ops that do nothing, and joining neighbours of one kind."""

import numpy as np

from signbit.graph import ops
from signbit.graph.fold.rewrite import Origins, Rewrite
from signbit.graph.network import Graph, Node


class DropIdentities(Rewrite):
    """A scale of one would make bits look like floats to the passes that follow."""

    def visit(self, node: Node) -> str | None:
        match op := node.op:
            case ops.Affine():
                is_idle = self.is_fixed(op) and (op.scales == 1).all() and not op.offsets.any()
            case ops.Reshape():
                is_idle = op.shape == self.graph.tensors[node.inputs[0]].shape
            case ops.Permute():
                is_idle = op.axes == tuple(range(len(op.axes)))
            case ops.Pad():
                is_idle = not op.window.is_padded
            case _:
                is_idle = isinstance(op, ops.Concat) and len(node.inputs) == 1
        return self.renamed[node.inputs[0]] if is_idle else None


class MergeNeighbours(Rewrite):
    """Two affines, reshapes or permutations in a row become one."""

    def __init__(self, graph: Graph, origins: Origins) -> None:
        super().__init__(graph, origins)
        self.readers = graph.consumers()
        # Quantising magnifies any change in rounding, so what leads to it stays as it is.
        self.quantized: set[str] = set()
        for node in reversed(graph.nodes):
            if isinstance(node.op, ops.Quantize) or node.name in self.quantized:
                self.quantized.update(node.inputs)

    def visit(self, node: Node) -> str | None:
        x = self.renamed[node.inputs[0]]
        above = next((new for new in reversed(self.draft.nodes) if new.name == x), None)
        merged: ops.Op
        match above and above.op, node.op:
            case ops.Reshape(), ops.Reshape():
                merged = node.op
            case ops.Permute(first), ops.Permute(second):
                merged = ops.Permute(tuple(first[axis] for axis in second))
            case ops.Affine() as inner, ops.Affine() as outer if (
                node.name not in self.quantized and len(self.readers[node.inputs[0]]) == 1
            ):
                scales = outer.scales.astype(np.float64)
                offsets = inner.offsets * scales + outer.offsets
                with np.errstate(over="ignore"):
                    merged = ops.Affine(
                        (inner.scales * scales).astype(np.float32), offsets.astype(np.float32)
                    )
                if not (self.is_fixed(inner) and self.is_fixed(outer)):
                    self.origins.learned.add(merged)
            case _:
                return None
        assert above is not None
        return self.replace(node, merged, *above.inputs)
