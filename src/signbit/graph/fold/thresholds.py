"""Lifting each sign and quantiser up the graph, until it compares the sums themselves."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from signbit.graph import ops
from signbit.graph.fold.comparison import Comparison, Oracle
from signbit.graph.fold.rewrite import Rewrite, rearranged
from signbit.graph.fold.staircase import cheapest_terms
from signbit.graph.grid import BIT, BYTE
from signbit.graph.network import Graph, Node

_FEW_THRESHOLDS = 3  # so many comparisons cost less than scaling and rounding
_MOST_COPIES = 8  # of a repeated channel, each with its own comparison


class LiftThresholds(Rewrite):
    """Ops that a comparison has passed stay in the graph only if something else reads them."""

    step: Node  # the sign or quantiser that is being lifted, after which new nodes are named

    def __init__(self, graph: Graph, oracles: Mapping[ops.Op, Oracle]) -> None:
        super().__init__(graph, oracles)
        whole = {name for name in graph.tensors if self.whole_grid(name)}
        # Lifting past these gains exactness.
        self.rounded = self.with_floats_after(whole) - whole
        # Many levels are worth lifting only from where the graph's ops round unlike the source's.
        scaled = {x.name for x in graph.nodes if isinstance(x.op, ops.Conv) and x.op.rounded}
        unlike = self.with_floats_after(x.name for x in graph.nodes if x.op in oracles)
        self.worth_lifting = unlike & self.with_floats_after(whole - scaled)

    def with_floats_after(self, names: Iterable[str]) -> set[str]:
        """These nodes, and the real values that are made from them with no sum between."""
        found = set(names)
        for node in self.graph.nodes:
            sums_nothing = node.op.only_moves or (node.op.is_pointwise and node.op.arity == 1)
            is_real = not self.graph.tensors[node.name].is_whole
            if sums_nothing and is_real and not found.isdisjoint(node.inputs):
                found.add(node.name)
        return found

    def visit(self, node: Node) -> str | None:
        self.step, x = node, node.inputs[0]
        match op := node.op:
            case ops.Threshold():
                return self.lifted(x, Comparison.of(op))
            case ops.Quantize(top=top) if top <= _FEW_THRESHOLDS or x in self.worth_lifting:
                channels = self.graph.tensors[x].channels
                test = Comparison.of_codes(self.oracle(op), channels, top)
                codes = self.lifted(x, replace(test, rounded=op.rounded))
                return codes if top > 1 else self.replace(node, ops.Clamp(0), codes)
        return None

    def lifted(self, name: str, test: Comparison) -> str:
        """Add the nodes that apply `test` to an old node's value."""
        node = self.nodes.get(name)
        while node and not self.changes_nothing(name, test) and _passes(test, node.op):
            test = test.before(self.oracle(node.op), not node.op.learned)
            test = replace(test, rounded=test.rounded or getattr(node.op, "rounded", False))
            name, node = node.inputs[0], self.source(node)
        if self.changes_nothing(name, test):
            return self.renamed[name]
        return (node and self.lifted_past(node, test)) or self.compare(self.renamed[name], test)

    def lifted_past(self, node: Node, test: Comparison) -> str | None:
        x, is_sign = self.graph.tensors[node.name], test.top == 1
        is_narrow = x.grid == BIT or x.is_within(BYTE)  # and so as cheap to move as codes
        match node.op:
            case ops.Reshape() | ops.Permute():
                return self.past_layout(node, node.op, test)
            case ops.Gather() | ops.DepthToSpace() if not (is_narrow or test.varies_by_position):
                return self.past_resampling(node, node.op, test)
            case ops.MaxPool() if node.name in self.rounded:
                if test.varies_by_position:
                    return self.after_pool(node, test)
                return (not is_sign and self.after_pool(node, test)) or self.past_pool(node, test)
            case ops.PRelu() if (node.inputs[0] if is_sign else node.name) in self.rounded:
                return self.past_prelu(node, node.op, test)
            case ops.Concat() if node.name in self.rounded or (
                x.grid not in (None, BIT) and (is_sign or not is_narrow)
            ):
                return self.past_concat(node, test)
        return None

    def past_pool(self, node: Node, test: Comparison) -> str:
        # The largest value reaches a threshold if any does. A flip must wait until after the pool.
        pooled = self.copy(node, self.lifted(node.inputs[0], test.unflipped()))
        if test.is_fixed and not test.flips.any():
            return pooled
        return self.compare(pooled, test.flips_only())

    def past_concat(self, node: Node, test: Comparison) -> str:
        ends = np.cumsum([self.graph.tensors[name].channels for name in node.inputs])
        parts = zip(node.inputs, np.split(test.places, ends[:-1]), strict=True)
        return self.copy(node, *(self.lifted(name, test.at(places)) for name, places in parts))

    def past_resampling(
        self, node: Node, op: ops.Gather | ops.DepthToSpace, test: Comparison
    ) -> str | None:
        """Each channel takes the test of the one that it becomes, or of each that it becomes."""
        (x,), shape = node.inputs, self.graph.tensors[node.inputs[0]].shape
        if isinstance(op, ops.DepthToSpace):
            return self.copy(node, self.lifted(x, test.at(np.tile(test.places, (op.places, 1)))))
        channels, *plane = op.arrays(shape)
        is_one_test = test.is_fixed and test.is_uniform
        copies = np.zeros_like(channels) if is_one_test else _earlier_repeats(channels)
        if copies.max() >= _MOST_COPIES:
            return None
        places = np.zeros((copies.max() + 1, shape[0], 1), np.intp)
        places[copies, channels] = test.places
        tested = [self.lifted(x, test.at(row)) for row in places]
        joined = self.add(node.name, ops.Concat(), *tested)
        indices = [copies * shape[0] + channels, *plane]
        return self.add(node.name, ops.Gather.of(indices, self.draft.tensors[joined].shape), joined)

    def past_prelu(self, node: Node, op: ops.PRelu, test: Comparison) -> str:
        """Each side of a PReLU is monotone. Their results add up to its own plus its corner's."""
        oracle, rising = self.oracle(op), test.unflipped()
        sides = (lambda x: oracle(np.minimum(x, 0)), lambda x: oracle(np.maximum(x, 0)))
        terms = [self.lifted(node.inputs[0], rising.before(f, not op.learned)) for f in sides]
        corner = rising(0).sum(2, keepdims=True)
        excess = corner if test.top > 1 else 2 * corner - 1
        return self.compare(self.add(node.name, ops.Add(), *terms), test.flips_only(excess))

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
        places = test.places
        if test.is_fixed and test.is_uniform:
            places[:] = 0
        places = rearranged(places, inverse, after)
        if (places == places[:, :1]).all():
            places = places[:, :1]
        elif node.name not in self.rounded:
            return None
        return self.copy(node, self.lifted(node.inputs[0], test.at(places)))

    def after_pool(self, node: Node, test: Comparison) -> str | None:
        """The pool takes whole numbers, and the ops before it join the test after it.

        That saves work on codes. And windows may overlap, so a test that varies by position has
        no other place.
        """
        oracles: list[Oracle] = []
        name = node.inputs[0]
        while (above := self.nodes.get(name)) and _passes(test, above.op):
            oracles.insert(0, self.oracle(above.op))
            name = above.inputs[0]
        if (grid := self.whole_grid(name)) is None:
            return None

        def chain(x: ops.Floats) -> ops.Floats:
            return functools.reduce(lambda y, oracle: oracle(y), oracles, x)

        # Where the chain falls, its largest value comes from the largest negated argument.
        ends = np.full(self.graph.tensors[name].channels, grid.bound, np.float32)
        signs = np.where(chain(ends) >= chain(-ends), np.float32(1), np.float32(-1))
        negate = ops.Affine(signs, np.zeros_like(signs), learned=True, exact=True)
        pooled = self.copy(node, self.add(f"{node.name}.negate", negate, self.renamed[name]))
        return self.compare(pooled, test.before(lambda x: chain(x * signs), False))

    def changes_nothing(self, name: str, test: Comparison) -> bool:
        is_bits = self.draft.tensors[self.renamed[name]].grid == BIT and test.top == 1
        return is_bits and test.is_fixed and bool((test(1.0) & ~test(-1.0)).all())

    def copy(self, node: Node, *inputs: str) -> str:
        return self.add(node.name, node.op, *inputs)

    def compare(self, name: str, test: Comparison) -> str:
        x = self.draft.tensors[name]
        if not test.varies_by_position:
            return self.count(name, test)
        flat = self.add(f"{self.step.name}.flatten", ops.Reshape((x.size,)), name)
        codes = self.count(flat, test)
        return self.add(f"{self.step.name}.unflatten", ops.Reshape(x.shape), codes)

    def count(self, name: str, test: Comparison) -> str:
        def chain(x: str, steps: list[ops.Op]) -> str:
            return functools.reduce(lambda y, op: self.replace(self.step, op, y), steps, x)

        chains, excess = cheapest_terms(test, self.draft.tensors[name])
        total, *corrections = (chain(name, steps) for steps in chains)
        if not corrections:
            return total
        for term in corrections:
            total = self.replace(self.step, ops.Add(), total, term)
        ones = np.ones(self.draft.tensors[name].channels, np.float32)
        # The clamp changes no value. It tells the grid.
        return chain(total, [ops.Affine(ones, -excess * ones), ops.Clamp(0, test.top)])


def _earlier_repeats(numbers: np.ndarray) -> np.ndarray:
    """For each of them, how many before it are equal to it."""
    order = np.argsort(numbers, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - np.searchsorted(numbers[order], numbers[order])
    return counts


def _passes(test: Comparison, op: ops.Op) -> bool:
    """Whether the test moves to the op's input by bisection."""
    if test.top == 1:
        return op.is_monotone
    if isinstance(op, ops.PRelu):  # learned or not, as its two sides would double many thresholds
        return bool((op.slopes >= 0).all())
    return op.is_monotone and not isinstance(op, ops.Threshold | ops.Quantize)
