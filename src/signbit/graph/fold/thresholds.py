"""Lifting each sign up the graph, until it compares the sums themselves."""

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from signbit.graph import ops
from signbit.graph.fold.comparison import Comparison, Oracle
from signbit.graph.fold.rewrite import Rewrite, rearranged
from signbit.graph.grid import BIT
from signbit.graph.network import Graph, Node


class LiftThresholds(Rewrite):
    """Ops that a sign has passed stay in the graph only if something else reads them."""

    def __init__(self, graph: Graph, oracles: Mapping[ops.Op, Oracle]) -> None:
        super().__init__(graph, oracles)
        # Floats made from whole numbers with no sum between: lifting past these gains exactness.
        self.rounded: set[str] = set()
        for node in graph.nodes:
            sums_nothing = node.op.only_moves or (node.op.is_pointwise and node.op.arity == 1)
            if (
                sums_nothing
                and not graph.tensors[node.name].is_whole
                and any(self.whole_grid(x) or x in self.rounded for x in node.inputs)
            ):
                self.rounded.add(node.name)

    def visit(self, node: Node) -> str | None:
        if not isinstance(node.op, ops.Threshold) or node.op.grid != BIT:
            return None
        self.sign = node
        test = Comparison(node.op.thresholds, node.op.flips[:, None], not node.op.learned)
        return self.bits(node.inputs[0], test)

    def bits(self, name: str, test: Comparison) -> str:
        """Add the nodes that apply `test` to an old node's value."""
        node = self.nodes.get(name)
        while node and not self.changes_nothing(name, test) and node.op.is_monotone:
            test = test.before(self.oracle(node.op), not node.op.learned)
            name, node = node.inputs[0], self.source(node)
        if self.changes_nothing(name, test):
            return self.renamed[name]
        return (node and self.lifted_past(node, test)) or self.compare(self.renamed[name], test)

    def lifted_past(self, node: Node, test: Comparison) -> str | None:
        grid = self.graph.tensors[node.name].grid
        match node.op:
            case ops.Reshape() | ops.Permute():
                return self.past_layout(node, node.op, test)
            case ops.MaxPool() if node.name in self.rounded:
                lift = self.after_pool if test.varies_by_position else self.past_pool
                return lift(node, test)
            case ops.PRelu() if node.inputs[0] in self.rounded:
                return self.past_prelu(node, node.op, test)
            case ops.Concat() if node.name in self.rounded or grid not in (None, BIT):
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

    def past_prelu(self, node: Node, op: ops.PRelu, test: Comparison) -> str:
        """A PReLU with a negative slope reaches a threshold on either of its two sides."""
        oracle, falls = self.oracle(op), op.slopes < 0

        def right(x: ops.Floats) -> ops.Floats:
            return oracle(np.where(falls, np.maximum(x, 0), x))

        def left(x: ops.Floats) -> ops.Floats:
            return oracle(np.where(falls, np.minimum(x, 0), x))

        sides = [
            self.bits(node.inputs[0], test.unflipped().before(side, not op.learned))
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

    def after_pool(self, node: Node, test: Comparison) -> str | None:
        """Windows may overlap, so a test that varies by position has to stay after the pool.

        The ops before the pool join it there.
        """
        oracles: list[Oracle] = []
        name = node.inputs[0]
        while (above := self.nodes.get(name)) and above.op.is_monotone:
            oracles.insert(0, self.oracle(above.op))
            name = above.inputs[0]
        if (grid := self.whole_grid(name)) is None:
            return None

        def chain(x: ops.Floats) -> ops.Floats:
            return functools.reduce(lambda y, oracle: oracle(y), oracles, x)

        negated, function = self.rising(node, self.renamed[name], grid, chain)
        return self.compare(self.copy(node, negated), test.before(function, False))

    def changes_nothing(self, name: str, test: Comparison) -> bool:
        is_bits = self.graph.tensors[name].grid == BIT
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
