"""Lifting each sign up the graph, until it compares the sums themselves."""

import functools
from dataclasses import replace

import numpy as np

from signbit.graph import ops
from signbit.graph.fold.comparison import Comparison, Oracle
from signbit.graph.fold.rewrite import Origins, Rewrite, rearranged
from signbit.graph.network import Graph, Node
from signbit.graph.tensor import Kind

_POINTWISE = ops.Affine | ops.Clamp | ops.PRelu | ops.Quantize | ops.Threshold
_MOVING = ops.Reshape | ops.Permute | ops.MaxPool | ops.Concat


class LiftThresholds(Rewrite):
    """Ops that a sign has passed stay in the graph only if something else reads them."""

    def __init__(self, graph: Graph, origins: Origins) -> None:
        super().__init__(graph, origins)
        # Floats made from whole numbers with no sum between: lifting past these gains exactness.
        self.rounded: set[str] = set()
        for node in graph.nodes:
            is_real = graph.tensors[node.name].kind is Kind.FLOAT
            if is_real and isinstance(node.op, _POINTWISE | _MOVING):
                kinds = {graph.tensors[name].kind for name in node.inputs}
                if kinds != {Kind.FLOAT} or self.rounded.intersection(node.inputs):
                    self.rounded.add(node.name)

    def visit(self, node: Node) -> str | None:
        if not isinstance(node.op, ops.Threshold):
            return None
        self.sign = node
        test = Comparison(
            node.op.thresholds[:, None], node.op.flips[:, None], self.is_fixed(node.op)
        )
        return self.bits(node.inputs[0], test)

    def bits(self, name: str, test: Comparison) -> str:
        """Add the nodes that apply `test` to an old node's value."""
        node = self.nodes.get(name)
        while node and not self.changes_nothing(name, test) and self.is_monotone(node.op):
            test = test.before(self.origins.oracle(node.op), self.is_fixed(node.op))
            name, node = node.inputs[0], self.source(node)
        if self.changes_nothing(name, test):
            return self.renamed[name]
        return (node and self.lifted_past(node, test)) or self.compare(self.renamed[name], test)

    def lifted_past(self, node: Node, test: Comparison) -> str | None:
        match node.op:
            case ops.Reshape() | ops.Permute():
                return self.past_layout(node, node.op, test)
            case ops.MaxPool() if node.name in self.rounded:
                lift = self.past_turned_pool if test.varies_by_position else self.past_pool
                return lift(node, test)
            case ops.PRelu() if node.inputs[0] in self.rounded:
                return self.past_valley(node, node.op, test)
            case ops.Concat() if (
                node.name in self.rounded or self.graph.tensors[node.name].kind is Kind.INT
            ):
                return self.past_concat(node, test)
        return None

    def past_pool(self, node: Node, test: Comparison) -> str:
        # The largest value reaches a threshold if any does. A flip must wait until after the pool.
        pooled = self.copy(node, self.bits(node.inputs[0], test.unflipped()))
        if test.is_fixed and not test.flips.any():
            return pooled
        return self.compare(pooled, test.flips_only())

    def past_concat(self, node: Node, test: Comparison) -> str:
        parts, start = [], 0
        for name in node.inputs:
            end = start + self.graph.tensors[name].channels
            part = replace(test, thresholds=test.thresholds[start:end], flips=test.flips[start:end])
            parts.append(self.bits(name, part))
            start = end
        return self.copy(node, *parts)

    def past_valley(self, node: Node, op: ops.PRelu, test: Comparison) -> str:
        """A PReLU with a negative slope reaches a threshold on either of its two sides."""
        oracle, falls = self.origins.oracle(op), op.slopes < 0

        def right(x: ops.Floats) -> ops.Floats:
            return oracle(np.where(falls, np.maximum(x, 0), x))

        def left(x: ops.Floats) -> ops.Floats:
            return oracle(np.where(falls, np.minimum(x, 0), x))

        sides = [
            self.bits(node.inputs[0], test.unflipped().before(side, self.is_fixed(op)))
            for side in (left, right)
        ]
        votes = self.add(node.name, ops.Add(), *sides)
        return self.compare(votes, test.flips_only())

    def past_layout(
        self, node: Node, op: ops.Reshape | ops.Permute, test: Comparison
    ) -> str | None:
        before, after = (self.graph.tensors[name].shape for name in (node.inputs[0], node.name))
        inverse = (
            ops.Reshape(before)
            if isinstance(op, ops.Reshape)
            else ops.Permute(tuple(np.argsort(op.axes).tolist()))
        )
        # Each element's place in the test, which is followed back through the op.
        places = np.arange(test.thresholds.size).reshape(test.thresholds.shape)
        if test.is_fixed and test.is_uniform:
            places[:] = 0
        places = rearranged(places, inverse, after)
        if (places == places[:, :1]).all():
            places = places[:, :1]
        elif node.name not in self.rounded:
            return None
        return self.copy(node, self.bits(node.inputs[0], test.at(places)))

    def past_turned_pool(self, node: Node, test: Comparison) -> str | None:
        """Windows may overlap, so a test that varies by position has to stay after the pool.

        The ops before the pool join it there. Where they fall, their largest value comes from the
        largest negated sum.
        """
        oracles: list[Oracle] = []
        name = node.inputs[0]
        while (above := self.nodes.get(name)) and self.is_monotone(above.op):
            oracles.insert(0, self.origins.oracle(above.op))
            name = above.inputs[0]
        if (sums := self.graph.tensors[name]).kind is Kind.FLOAT:
            return None

        def chain(x: ops.Floats) -> ops.Floats:
            return functools.reduce(lambda y, oracle: oracle(y), oracles, x)

        ends = np.full(sums.channels, sums.bound, np.float32)
        turns = np.where(chain(ends) >= chain(-ends), np.float32(1), np.float32(-1))
        turn = ops.Affine(turns, np.zeros_like(turns))
        self.origins.learned.add(turn)
        pooled = self.copy(node, self.add(f"{node.name}.turn", turn, self.renamed[name]))
        return self.compare(pooled, test.before(lambda x: chain(x * turns), False))

    def is_monotone(self, op: ops.Op) -> bool:
        if isinstance(op, ops.PRelu):
            return self.is_fixed(op) and bool((op.slopes >= 0).all())
        return isinstance(op, _POINTWISE)

    def changes_nothing(self, name: str, test: Comparison) -> bool:
        is_bits = self.graph.tensors[name].kind is Kind.BIT
        return is_bits and test.is_fixed and bool((test(1.0) & ~test(-1.0)).all())

    def copy(self, node: Node, *inputs: str) -> str:
        return self.add(node.name, node.op, *inputs)

    def compare(self, name: str, test: Comparison) -> str:
        x = self.draft.tensors[name]
        if not test.varies_by_position:
            return self.replace(self.sign, test.as_op(x), name)
        flat = self.add(f"{self.sign.name}.flatten", ops.Reshape((x.size,)), name)
        bits = self.replace(self.sign, test.as_op(x), flat)
        return self.add(f"{self.sign.name}.unflatten", ops.Reshape(x.shape), bits)
