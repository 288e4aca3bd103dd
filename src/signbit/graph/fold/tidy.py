"""Removing ops that do nothing, and joining neighbours of one kind."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from signbit.graph import ops
from signbit.graph.fold.comparison import Oracle
from signbit.graph.fold.rewrite import Rewrite
from signbit.graph.grid import BIT, BYTE
from signbit.graph.network import Graph, Node
from signbit.graph.tensor import Tensor


class Simplify(Rewrite):
    """Two reshapes, permutations or gathers in a row become one, and an idle op goes.

    They would stand in the way of the other passes. A pool takes bytes before they are scaled.
    """

    def visit(self, node: Node) -> str | None:
        op, x, above = node.op, self.renamed[node.inputs[0]], self.new_source(node)
        match op, above:
            case ops.Reshape(), Node(op=ops.Reshape(), inputs=(source,)):
                x = source
            case ops.Permute(second), Node(op=ops.Permute(first), inputs=(source,)):
                op, x = ops.Permute(tuple(first[axis] for axis in second)), source
            case ops.Gather() as second, Node(op=ops.Gather() as first, inputs=(source,)):
                shape, between = (self.draft.tensors[name].shape for name in (source, x))
                indices = map(np.take, first.arrays(shape), second.arrays(between))
                op, x = ops.Gather.of(list(indices), shape), source
            case ops.MaxPool(), Node(op=ops.Affine(scales, learned=False), inputs=(source,)) if (
                self.draft.tensors[source].is_within(BYTE) and (scales > 0).all()
            ):
                return self.add(above.name, above.op, self.replace(node, op, source))
        if len(node.inputs) > 1:
            return None
        return x if _is_idle(op, self.draft.tensors[x]) else self.replace(node, op, x)


def _is_idle(op: ops.Op, x: Tensor) -> bool:
    match op:
        case ops.Affine():
            return not op.learned and bool((op.scales == 1).all()) and not op.offsets.any()
        case ops.Permute(axes):
            return axes == tuple(range(len(axes)))
        case ops.Gather(indices):
            return not any(indices)
    may_idle = isinstance(op, ops.Reshape | ops.Pad | ops.Concat | ops.DepthToSpace)
    return may_idle and op.infer(x).shape == x.shape


class MergeAffines(Rewrite):
    """Two affines in a row become one. That can change their rounding, so it comes last."""

    def __init__(self, graph: Graph, oracles: Mapping[ops.Op, Oracle]) -> None:
        super().__init__(graph, oracles)
        self.readers = graph.only_reader()
        # Quantising magnifies any change in rounding, so what leads to it keeps its own. With
        # weights of several bits so do the scores, which then equal the source's to the last bit.
        is_wide = any(isinstance(x.op, ops.Conv) and x.op.is_wide for x in graph.nodes)
        self.literal = {port.node for port in graph.outputs if is_wide}
        for node in reversed(graph.nodes):
            is_step = isinstance(node.op, ops.Threshold | ops.Quantize)
            if (is_step and graph.tensors[node.name].grid != BIT) or node.name in self.literal:
                self.literal.update(node.inputs)

    def visit(self, node: Node) -> str | None:
        above, outer = self.new_source(node), node.op
        if not isinstance(outer, ops.Affine):
            return None
        is_literal, reader = node.name in self.literal, self.readers.get(node.name)
        # A quantiser's own scaling is exact by definition, and needs no note of it.
        is_implied = reader is not None and isinstance(reader.op, ops.Quantize)
        outer = replace(outer, exact=outer.exact and is_literal and not is_implied)
        if (
            above
            and isinstance(inner := above.op, ops.Affine)
            and node.inputs[0] in self.readers
            and (not is_literal or _merge_exactly(inner, outer))
        ):
            return self.replace(node, _merged(inner, outer), *above.inputs)
        return self.replace(node, outer, self.renamed[node.inputs[0]])


def _merge_exactly(inner: ops.Affine, outer: ops.Affine) -> bool:
    """Whether they are a product and then a sum, or the second only moves the binary point."""
    only_shifts = (
        not (outer.learned or outer.offsets.any()) and (np.frexp(outer.scales)[0] == 0.5).all()
    )
    return bool(only_shifts or (not inner.offsets.any() and (outer.scales == 1).all()))


def _merged(inner: ops.Affine, outer: ops.Affine) -> ops.Affine:
    scales = inner.scales * outer.scales.astype(np.float64)
    offsets = inner.offsets * outer.scales.astype(np.float64) + outer.offsets
    with np.errstate(over="ignore"):
        return ops.Affine(
            scales.astype(np.float32),
            offsets.astype(np.float32),
            inner.exact and outer.exact,
            learned=inner.learned or outer.learned,
        )


class ShortenNames(Rewrite):
    """Ops that have moved get back the names of those that they replaced."""

    def visit(self, node: Node) -> str | None:
        name = re.sub(r"('|#\d+)+$", "", node.name)
        if isinstance(node.op, ops.Conv) or name in self.nodes or name in self.draft.tensors:
            return None
        return self.kept(node, name)
