"""Making each quantiser give its source's codes, by bisection through the source's arithmetic."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from signbit.graph import ops
from signbit.graph.fold.comparison import Oracle
from signbit.graph.fold.rewrite import Rewrite
from signbit.graph.fold.staircase import Staircase
from signbit.graph.grid import BIT, Grid
from signbit.graph.network import Graph, Node

_FEW_THRESHOLDS = 3  # so many comparisons cost less than scaling and rounding


@dataclass(frozen=True)
class _Function:
    """An old node's value, as a function in each channel of a new node's.

    It has one part if it is monotone. A PReLU with a negative slope makes three: what its left
    side gives, what its right side gives, and the constant that both give at its corner.
    """

    argument: str
    grid: Grid | None  # of the argument, if that is the same whole number in the source
    parts: tuple[Oracle, ...] = (lambda x: x,)
    is_literal: bool = True  # the graph's ops compute it as the source does

    @property
    def is_monotone(self) -> bool:
        return len(self.parts) == 1

    def then(self, oracle: Oracle) -> "_Function":
        return replace(self, parts=tuple(_composed(part, oracle) for part in self.parts))


class ExactCodes(Rewrite):
    """A quantiser and the ops before it become thresholds, if that is cheaper or more exact."""

    def __init__(self, graph: Graph, oracles: Mapping[ops.Op, Oracle]) -> None:
        super().__init__(graph, oracles)
        self.function = functools.cache(self._function)

    def visit(self, node: Node) -> str | None:
        result = self.graph.tensors[node.name]
        if not (gives_codes(node.op) and result.grid):
            return None
        function, top = self.function(node.inputs[0]).then(self.oracle(node.op)), result.grid.high
        is_cheaper = isinstance(node.op, ops.Threshold) or top <= _FEW_THRESHOLDS
        is_needed = function.grid and not function.is_literal
        if not (is_needed or (is_cheaper and function.is_monotone)):
            return None
        terms, offsets = [], np.zeros(result.channels, np.float32)
        for side in function.parts[:2]:
            stairs = Staircase.of(side, result.channels, top, function.grid)
            chains, excess = stairs.cheapest_terms()
            terms += [self.chain(node, chain, function.argument) for chain in chains]
            offsets -= excess
        if len(terms) == 1:
            return terms[0]
        if not function.is_monotone:
            offsets -= function.parts[2](np.zeros_like(offsets))
        total = functools.reduce(lambda a, b: self.add(node.name, ops.Add(), a, b), terms)
        # The clamp changes no value. It tells the grid.
        return self.chain(
            node, [ops.Affine(np.ones_like(offsets), offsets), ops.Clamp(0, top)], total
        )

    def chain(self, node: Node, steps: list[ops.Op], x: str) -> str:
        for op in steps:
            x = self.add(node.name, op, x)
        return x

    def _function(self, name: str) -> _Function:
        node, grid = self.nodes.get(name), self.whole_grid(name)
        found = None
        if node and node.op.is_pointwise and node.op.arity == 1:
            found = self.past_pointwise(node.op, node.inputs[0])
        elif node and node.op.only_moves and not grid:
            inputs = [self.function(x) for x in node.inputs]
            if all(x.grid and x.is_monotone for x in inputs):
                found = self.past_move(node, inputs)
        is_rounded = node and isinstance(node.op, ops.Conv) and node.op.rounded
        return found or _Function(self.renamed[name], None if is_rounded else grid)

    def past_pointwise(self, op: ops.Op, name: str) -> _Function | None:
        if isinstance(op, ops.Quantize | ops.Threshold):
            return None
        if not (op.is_monotone or isinstance(op, ops.PRelu)):
            return None
        x, oracle = self.function(name), self.oracle(op)
        x = replace(x, is_literal=x.is_literal and op not in self.oracles)
        if not isinstance(op, ops.PRelu) or (op.slopes >= 0).all():
            return x.then(oracle)
        if not x.is_monotone:
            return None
        sides = (lambda y: np.minimum(y, 0), lambda y: np.maximum(y, 0), np.zeros_like)
        return replace(x, parts=tuple(_composed(x.parts[0], side) for side in sides)).then(oracle)

    def past_move(self, node: Node, inputs: list[_Function]) -> _Function | None:
        """The same move of the arguments, with the function that then applies."""
        x, (part,) = inputs[0], inputs[0].parts
        channels = [self.graph.tensors[name].channels for name in node.inputs]
        arguments, grids = [x.argument for x in inputs], [x.grid for x in inputs if x.grid]
        match node.op:
            case ops.MaxPool():
                arguments[0], part = self.rising(node, x.argument, grids[0], part)
                grids.append(grids[0].scaled(-1))
            case ops.Reshape(shape) if shape[0] % channels[0] == 0:
                part = _repeated(part, shape[0] // channels[0])
            case ops.Concat():
                part = _side_by_side([x.parts[0] for x in inputs], channels)
            case _:
                return None
        moved, grid = (
            self.add(node.name, node.op, *arguments),
            functools.reduce(operator.or_, grids),
        )
        return _Function(moved, grid, (part,), all(x.is_literal for x in inputs))


def gives_codes(op: ops.Op) -> bool:
    """Whether it is a quantiser, and not a sign."""
    return isinstance(op, ops.Quantize) or (isinstance(op, ops.Threshold) and op.grid != BIT)


def _composed(first: Oracle, second: Oracle) -> Oracle:
    return lambda x: second(first(x))


def _repeated(oracle: Oracle, times: int) -> Oracle:
    """The oracle for a tensor in which each channel has become so many."""

    def repeated(x: ops.Floats) -> ops.Floats:
        rows = x.reshape(-1, x.shape[-1] // times, times).swapaxes(1, 2)
        values = oracle(rows.reshape(-1, rows.shape[2])).reshape(rows.shape)
        return values.swapaxes(1, 2).reshape(x.shape)

    return repeated


def _side_by_side(oracles: list[Oracle], channels: list[int]) -> Oracle:
    def joined(x: ops.Floats) -> ops.Floats:
        parts = np.split(x, np.cumsum(channels[:-1]), axis=-1)
        return np.concatenate([f(part) for f, part in zip(oracles, parts, strict=True)], axis=-1)

    return joined
