"""Deciding whether a sign that gives 0 at a tie, as `torch.sign` does, is a bit or ternary.

After real values a tie is within rounding of either side, and the sign is a bit. Where whole sums,
a clamp, a border or black pixels can meet the tie, it is ternary.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from signbit.graph import ops, reference
from signbit.graph.fold.comparison import Comparison, Oracle
from signbit.graph.fold.thresholds import LiftThresholds
from signbit.graph.network import Graph, Node

_LARGEST = float(np.finfo(np.float32).max)
_FINEST = 256  # a round number is a multiple of one over this
_PLAIN = ops.Affine | ops.Clamp | ops.PRelu | ops.Pad | ops.AvgPool | ops.Conv


@dataclass(frozen=True)
class Tie:
    """The oracle of such a sign. `codes` counts 1 at the tie, and 2 where the sign is +1."""

    codes: ops.Threshold

    def __call__(self, x: ops.Floats) -> ops.Floats:
        return reference.apply_to_rows(self.codes, x) - 1


class SettleTies(LiftThresholds):
    """Each sign is lifted twice, with its tie sent either way. If that matters, it is ternary."""

    def __init__(self, graph: Graph, oracles: Mapping[ops.Op, Oracle]) -> None:
        super().__init__(graph, oracles)
        self.with_zeros = {name for name, x in graph.tensors.items() if x.is_whole}
        self.coarse = set(self.with_zeros)  # whole numbers, and what round constants make of them
        # These are 0 wherever a stretch of whole inputs is, as on a black background.
        blank = {port.name for port in graph.inputs if port.tensor.is_whole}
        for node in graph.nodes:
            if blank.issuperset(node.inputs) and _keeps_zeros(node.op):
                blank.add(node.name)
            if self.coarse.issuperset(node.inputs) and _has_round_values(node.op):
                self.coarse.add(node.name)
            zeros = [x in self.with_zeros for x in node.inputs]
            if node.name in self.coarse or node.name in blank or _gives_zeros(node.op, zeros):
                self.with_zeros.add(node.name)

    def visit(self, node: Node) -> str | None:
        if not isinstance(tie := self.oracles.get(node.op), Tie):
            return None
        self.step, x = node, self.renamed[node.inputs[0]]
        up, down = (replace(tie.codes, thresholds=column) for column in tie.codes.thresholds.T)
        ups, downs = self.comparisons(up), self.comparisons(down)
        if len(ups) != len(downs) or any(map(self.differ, ups, downs)):
            ones, codes = np.ones(len(up.flips), np.float32), self.replace(node, tie.codes, x)
            return self.add(f"{node.name}.levels", ops.Affine(ones, -ones, exact=True), codes)
        is_real = not all(self.draft.tensors[each.inputs[0]].is_whole for each in ups)
        return self.replace(node, replace(up, rounded=up.rounded or is_real), x)

    def comparisons(self, sign: ops.Threshold) -> list[Node]:
        """What the present node's sign would be lifted to. Nothing reads these nodes."""
        start = len(self.draft.nodes)
        self.lifted(self.step.inputs[0], Comparison.of(sign))
        return [x for x in [*self.draft.nodes.values()][start:] if isinstance(x.op, ops.Threshold)]

    def differ(self, one: Node, other: Node) -> bool:
        """Whether two comparisons part on a value that their input takes more than by chance."""
        assert isinstance(one.op, ops.Threshold) and isinstance(other.op, ops.Threshold)
        a, b = Comparison.of(one.op), Comparison.of(other.op)
        if self.draft.tensors[one.inputs[0]].is_whole or one.inputs[0] in self.coarse:
            return not (
                np.array_equal(a.thresholds, b.thresholds) and np.array_equal(a.flips, b.flips)
            )
        # A clamp that was passed has moved its ends to the ends of float32.
        values = [-_LARGEST, _LARGEST, *([0] if one.inputs[0] in self.with_zeros else [])]
        return not all(np.array_equal(a(value), b(value)) for value in values)


def _has_round_values(op: ops.Op) -> bool:
    """Whether, in some channel, it makes multiples of a small power of two from others."""
    rows = [
        x.reshape(len(x), -1) for x in op.parameters().values() if x.ndim and x.dtype == np.float32
    ]
    is_plain = op.only_moves or op.arity == 2 or isinstance(op, _PLAIN)
    return is_plain and bool(np.all([~(x * _FINEST % 1).any(1) for x in rows], axis=0).any())


def _keeps_zeros(op: ops.Op) -> bool:
    """Whether a stretch of zeros stays one, in some channel."""
    if isinstance(op, ops.Conv):
        return not op.byte_offset
    return not isinstance(op, ops.Threshold | ops.Quantize) and _gives_zeros(op, [True])


def _gives_zeros(op: ops.Op, inputs: list[bool]) -> bool:
    """Whether its real result is exactly 0 more than by chance, given which inputs are."""
    match op:
        case ops.Clamp() if 0 in op.ends:
            return True
        case ops.Pad(value=0):
            return True
        case ops.Conv(grid=None) | ops.Sigmoid() | ops.Softmax():
            return False
        case ops.Affine(offsets=offsets) if offsets.all():
            return False
        case ops.Add():
            return all(inputs)
    return any(inputs)
