"""Taking the floats from between a microcontroller's layers. See `kernels/requantize.py`.

Each real tensor that follows from whole ones by scaling, adding, a PReLU and clamps is described as
a `Curve`, with a bound on float32's rounding. A quantiser of a curve becomes a `Requantize`.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from signbit.compiler.kernels.requantize import Bend, FloatOps, Misses, Requantize, Term
from signbit.compiler.plan.curves import Curve
from signbit.compiler.plan.whole_moves import MoveWholeValues
from signbit.graph import BIT, Graph, Grid, Node, Tensor, ops, reference
from signbit.graph.fold.rewrite import Rewrite

_LARGEST = 1e30  # further on, float32 might overflow
_ROOM = 29  # bits that a fixed-point value may fill, so that no sum of terms overflows
_MOST_POINT, _SIGN_POINT = 22, 28
_LEAST_SURE_BITS = 5  # with fewer, so many values are in doubt that floats cost less
_LONGEST_PLAIN_INPUT = 2**12  # for a larger one, a 32-bit product has too few bits
_MOST_TERMS = 4
_MOST_MISSES = 16  # a channel; more take far more room than the floats' parameters
_MOST_TRIED = 2**22  # inputs, in the search for a line's misses


def in_whole_numbers(graph: Graph) -> Graph:
    """The same function, to the last bit."""
    return _Requantizing(MoveWholeValues(graph, oracles={}).run()).run()


class _Requantizing(Rewrite):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, oracles={})
        self.curves: dict[str, Curve] = {}
        self.readers = graph.consumers()
        self.order = {name: number for number, name in enumerate(graph.tensors)}

    def visit(self, node: Node) -> str | None:
        inputs = [self._curve(name) for name in node.inputs] if node.op.is_pointwise else []
        if not inputs or not all(inputs):
            return None
        curves = [curve for curve in inputs if curve]
        for other in self.readers[node.inputs[0]]:
            if isinstance(other, Node) and other.name in self.renamed and _are_twins(other, node):
                return self.renamed[other.name]
        is_real = not self.graph.tensors[node.inputs[0]].is_whole
        if isinstance(node.op, ops.Quantize) or (isinstance(node.op, ops.Threshold) and is_real):
            op = self._requantize(node, curves[0])
            wholes = (self.renamed[name] for name in curves[0].factors)
            return self.replace(node, op, *wholes) if op else None
        curve = self._after(node, *curves)
        if curve and curve.bound.max() < _LARGEST:
            self.curves[node.name] = curve
        return None

    def _curve(self, name: str) -> Curve | None:
        grid = self.whole_grid(name)
        return Curve.of(name, self.graph.tensors[name], grid) if grid else self.curves.get(name)

    def _after(self, node: Node, x: Curve, *others: Curve) -> Curve | None:
        match node.op:
            case ops.Affine() as op:
                return x.scaled(op)
            case ops.Clamp() as op:
                return x.clamped(op)
            case ops.PRelu() as op if x.is_line:
                return x.bent(op)
            case ops.Add() if x.is_line and others[0].is_line:
                is_alike = len({self.graph.tensors[name].shape for name in node.inputs}) == 1
                is_few = len(x.factors | others[0].factors) <= _MOST_TERMS
                return x.added(others[0]) if is_alike and is_few else None
        return None

    def _requantize(self, node: Node, curve: Curve) -> Requantize | None:
        grid = self.graph.tensors[node.name].grid
        assert grid
        if not (codes := _as_codes(node.op, curve, grid)):
            return None
        if not (op := _in_fixed_point(codes, grid)):
            return None
        floats = FloatOps([*curve.factors], self._between(node, curve), self.graph.tensors)
        domain = self.whole_grid(floats.inputs[0])
        is_straight = len(op.terms) == 1 and not op.bend
        if domain and is_straight and (listed := _with_misses(op, floats, domain)):
            return listed
        return replace(op, settle=floats) if op.sure.bit_count() >= _LEAST_SURE_BITS else None

    def _between(self, last: Node, curve: Curve) -> list[Node]:
        """The nodes from a curve's inputs to `last`, in order."""
        found, waiting = {last.name}, [last]
        while waiting:
            names = {*waiting.pop().inputs} - {*curve.factors} - found
            found |= names
            waiting += [self.nodes[name] for name in names]
        return [self.nodes[name] for name in sorted(found, key=self.order.__getitem__)]


def _are_twins(a: Node, b: Node) -> bool:
    """Whether they are the same threshold, as a block's and its shortcut's signs often are."""
    if not (isinstance(a.op, ops.Threshold) and isinstance(b.op, ops.Threshold)):
        return False
    return all(map(np.array_equal, a.op.parameters().values(), b.op.parameters().values()))


def _as_codes(op: ops.Op, curve: Curve, grid: Grid) -> Curve | None:
    """The curve whose floor is the code. Its ends are codes, and its error has no relative part."""
    channels = len(curve.offsets)
    levels = np.sort(reference.apply(op, [curve.ends], Tensor((channels,))), axis=0)
    ends = (levels.astype(np.int64) - grid.low) // grid.step
    if isinstance(op, ops.Quantize):
        scales, offsets, misfit = np.ones(channels), np.full(channels, op.zero_point + 0.5), 0.0
        reach: Any = max(op.zero_point, op.top - op.zero_point) + 1
    else:
        assert isinstance(op, ops.Threshold)
        beyond = 2 * curve.bound[:, None] + 1e-30
        edges = np.sort(op.thresholds.astype(np.float64).clip(-beyond, beyond))
        count = grid.levels - 1
        # One threshold is a single step, which is made wider than all the values.
        gaps = (edges[:, -1] - edges[:, 0]) / (count - 1) if count > 1 else 2 * beyond[:, 0]
        if not (gaps > 0).all():
            return None
        misfit = abs(edges - edges[:, :1] - gaps[:, None] * np.arange(count)).max(1)
        scales, offsets, reach = 1 / gaps, 1 - edges[:, 0] / gaps, abs(edges).max(1)
        scales = np.where(op.flips, -scales, scales)
        offsets = np.where(op.flips, count + 1 - offsets, offsets)
    error = abs(scales) * (curve.error + curve.relative * reach + misfit) * 1.01
    is_constant = ends[0] == ends[1]
    codes = curve.mapped(
        np.where(is_constant, 0, scales), np.where(is_constant, ends[0] + 0.5, offsets)
    )
    return replace(codes, error=np.where(is_constant, 0, error), relative=0, ends=ends)


def _in_fixed_point(codes: Curve, grid: Grid) -> Requantize | None:
    is_bit = grid == BIT
    low, high = codes.ends
    if not is_bit and len({*low[low < high]}) == len({*high[low < high]}) == 1:
        # Constant channels need no ends of their own, if they lie within the others'.
        first = np.argmax(low < high)
        if low.min() == low[first] and high.max() == high[first]:
            low, high = np.full_like(low, low[first]), np.full_like(high, high[first])
    codes = codes.mapped(1, -1 if is_bit else -low)
    # Like layers come to the same even number more often, and can then share their code.
    room = _ROOM - 1 if codes.bend else _ROOM
    point = math.floor(room - math.log2(codes.bound.max() + 1)) // 2 * 2
    point = min(point, _SIGN_POINT if is_bit else _MOST_POINT)
    if point < 2:
        return None
    # A bend's multiply gives the line all the bits that it can have.
    unit = 2.0**_ROOM / (codes.line_bound * 1.01 + 1e-200) if codes.bend else 2.0**point
    terms, error = [], 1.0
    for name, factors in codes.factors.items():
        bound = max(1, codes.bounds[name])
        is_plain = bound <= min(_LONGEST_PLAIN_INPUT, 2.0 ** (point - 9))
        shift = None if is_plain else 31 - bound.bit_length()
        terms.append(
            Term(_whole(factors * unit * (1 if shift is None else 2 ** (32 - shift))), shift)
        )
        error += bound / 2 if is_plain else 1.5
    offsets, bend = _whole(codes.offsets * unit), None
    if codes.bend:
        left, right = (
            _whole(x * 2.0 ** (point + 32) / unit) for x in (codes.bend.left, codes.bend.right)
        )
        bend = Bend(left, right, _whole(codes.bend.offsets * 2.0**point))
        error = error * max(abs(left).max(), abs(right).max()) / 2**32 + 2
    # The values in doubt lie within this margin of a step. Raised by it, they lie just above one.
    margin = 2 ** math.ceil(
        math.log2(min(error + codes.error.max() * 2**point + 1, 2 ** (point - 1)))
    )
    if bend:
        bend = replace(bend, offsets=bend.offsets + margin)
    else:
        offsets = offsets + margin
    arrays = [*(term.factors for term in terms), *([bend.left, bend.right] if bend else [])]
    if max(abs(x).max() for x in arrays) >= 2**31 or 4 * margin > 2**point:
        return None
    return Requantize(terms, offsets, bend, point, low, high, grid, 2**point - 2 * margin, None)


def _with_misses(op: Requantize, floats: FloatOps, domain: Grid) -> Requantize | None:
    """A line of one input with a list of its misses, found by trying all that is in doubt."""
    (term,), channels = op.terms, len(op.low)
    slopes = term.factors * (1.0 if term.shift is None else 2.0 ** (term.shift - 32))
    if not (op.offsets & op.sure)[slopes == 0].all():
        return None  # a channel is always in doubt
    least = abs(slopes[slopes != 0]).min(initial=np.inf)
    width = math.ceil((2**op.point - op.sure) / least) + 2
    steps = np.arange(0, 1) if op.grid == BIT else np.arange((op.high - op.low).max() + 2)
    near_steps = len(steps) * (2 * width + 1)
    if min(domain.levels, near_steps) * channels > _MOST_TRIED:
        return None
    if domain.levels <= near_steps:
        x = np.arange(domain.low, domain.high + 1, domain.step)[:, None].repeat(channels, 1)
    else:
        crossings = ((steps[:, None] << op.point) - op.offsets) / np.where(slopes, slopes, np.inf)
        near = crossings.round()[:, None] + np.arange(-width, width + 1)[:, None]
        x = near.reshape(-1, channels).clip(domain.low, domain.high).astype(np.int64)
    values = {floats.inputs[0]: x.astype(np.float32)}
    for node in floats.nodes:
        values[node.name] = reference.apply(
            node.op, [values[y] for y in node.inputs], Tensor((channels,))
        )
    wanted = (values[floats.nodes[-1].name].astype(np.int64) - op.grid.low) // op.grid.step
    lowest = 1 if op.grid == BIT else op.low
    # The line was raised by the bound on its error. It misses less if raised only as it must be.
    y = term(x) + op.offsets - (2**op.point - op.sure) // 2
    is_low = ((y >> op.point) + lowest).clip(op.low, op.high) < wanted
    y += np.where(is_low, -y % 2**op.point, 0).max(0)
    rows, own = np.nonzero(((y >> op.point) + lowest).clip(op.low, op.high) != wanted)
    # The bound on rounding says that each miss is in doubt, and one code too high.
    is_in_doubt = not (y[rows, own] & op.sure).any()
    assert is_in_doubt and ((y >> op.point) + lowest - wanted)[rows, own].tolist() == [1] * len(own)
    own, entries = np.unique([own, x[rows, own]], axis=1)
    if len(entries) > min(_MOST_MISSES * channels, 2**16 - 1):
        return None
    starts = np.searchsorted(own, np.arange(channels + 1)).astype(np.uint16)
    misses = Misses(starts, entries.astype(np.int32)) if len(entries) else None
    return replace(op, offsets=(y - term(x))[0], settle=misses)


def _whole(values: Any) -> np.ndarray:
    return np.rint(np.clip(values, -(2.0**40), 2.0**40)).astype(np.int64)
