"""Removing ops that do nothing, and joining neighbours of one kind."""

import re
from collections.abc import Mapping

import numpy as np

from signbit.graph import ops
from signbit.graph.fold.comparison import Oracle
from signbit.graph.fold.rewrite import Rewrite
from signbit.graph.grid import BIT
from signbit.graph.network import Graph, Node
from signbit.graph.tensor import Tensor

_LONGEST_DETOUR = 8  # keeps a long chain from taking quadratic time


class Simplify(Rewrite):
    """Two reshapes or two permutations in a row become one, and an op that changes nothing goes.

    They would stand in the way of the other passes.
    """

    def visit(self, node: Node) -> str | None:
        op, x, above = node.op, self.renamed[node.inputs[0]], self.new_source(node)
        match op, above:
            case ops.Reshape(), Node(op=ops.Reshape(), inputs=(source,)):
                x = source
            case ops.Permute(second), Node(op=ops.Permute(first), inputs=(source,)):
                op, x = ops.Permute(tuple(first[axis] for axis in second)), source
        if len(node.inputs) > 1:
            return None
        return x if _is_idle(op, self.draft.tensors[x]) else self.replace(node, op, x)


def _is_idle(op: ops.Op, x: Tensor) -> bool:
    match op:
        case ops.Affine():
            return not op.learned and bool((op.scales == 1).all()) and not op.offsets.any()
        case ops.Permute(axes):
            return axes == tuple(range(len(axes)))
    return isinstance(op, ops.Reshape | ops.Pad | ops.Concat) and op.infer(x).shape == x.shape


class RecoverBits(Rewrite):
    """A chain of ops that turns bits into +1 and -1 again, such as by way of 0 and 1."""

    def visit(self, node: Node) -> str | None:
        chain: list[ops.Op] = []
        above: Node | None = node
        while above and isinstance(above.op, ops.Affine | ops.Clamp) and not above.op.learned:
            chain.insert(0, above.op)
            above = self.source(above)
            if len(chain) > _LONGEST_DETOUR:
                return None
        if not chain or not above or self.graph.tensors[above.name].grid != BIT:
            return None
        high = np.ones(self.graph.tensors[node.name].channels, np.float32)
        low = -high
        for oracle in map(self.oracle, chain):
            low, high = oracle(low), oracle(high)
        if (np.abs(high) != 1).any() or (low != -high).any():
            return None
        flip = ops.Threshold(np.zeros_like(high), high < 0)
        return self.replace(node, flip, self.renamed[above.name])


class MergeAffines(Rewrite):
    """Two affines in a row become one. That changes their rounding, so it comes last."""

    def __init__(self, graph: Graph, oracles: Mapping[ops.Op, Oracle]) -> None:
        super().__init__(graph, oracles)
        self.readers = graph.only_reader()
        # Quantising magnifies any change in rounding, so what leads to it stays as it is.
        self.quantized: set[str] = set()
        for node in reversed(graph.nodes):
            if isinstance(node.op, ops.Quantize) or node.name in self.quantized:
                self.quantized.update(node.inputs)

    def visit(self, node: Node) -> str | None:
        above, outer = self.new_source(node), node.op
        if not (above and isinstance(above.op, ops.Affine) and isinstance(outer, ops.Affine)):
            return None
        if node.name in self.quantized or node.inputs[0] not in self.readers:
            return None
        scales = above.op.scales * outer.scales.astype(np.float64)
        offsets = above.op.offsets * outer.scales.astype(np.float64) + outer.offsets
        with np.errstate(over="ignore"):
            merged = ops.Affine(
                scales.astype(np.float32),
                offsets.astype(np.float32),
                learned=above.op.learned or outer.learned,
            )
        return self.replace(node, merged, *above.inputs)


class ShortenNames(Rewrite):
    """Ops that have moved get back the names of those that they replaced."""

    def visit(self, node: Node) -> str | None:
        name = re.sub(r"('|#\d+)+$", "", node.name)
        if isinstance(node.op, ops.Conv) or name in self.nodes or name in self.draft.tensors:
            return None
        return self.kept(node, name)
