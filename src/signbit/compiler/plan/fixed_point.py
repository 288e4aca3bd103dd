"""Taking the floats from between a microcontroller's layers. See `kernels/requantize.py`.

Each real tensor that follows from whole ones by scaling, adding, a PReLU and clamps is described as
a `_Curve`, with a bound on float32's rounding. A quantiser of a curve becomes a `Requantize`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from signbit.compiler.kernels.requantize import Bend, FloatOps, Misses, Requantize, Term
from signbit.graph import BIT, Graph, Grid, Node, Tensor, ops, reference
from signbit.graph.fold.rewrite import Rewrite

_ROUNDING = 2.0**-24 * 1.01  # of one float32 operation, with room for the errors' own products
_TINY = 2.0**-149  # what underflow may lose
_LARGEST = 1e30  # further on, float32 might overflow
_ROOM = 29  # bits that a fixed-point value may fill, so that no sum of terms overflows
_MOST_POINT, _SIGN_POINT = 22, 28
_LEAST_SURE_BITS = 5  # with fewer, so many values are in doubt that floats cost less
_LONGEST_PLAIN_INPUT = 2**12  # for a larger one, a 32-bit product has too few bits
_MOST_TERMS = 4
_MOST_MISSES = 16  # a channel; more take far more room than the floats' parameters
_MOST_TRIED = 2**24  # inputs, in the search for a line's misses


def in_whole_numbers(graph: Graph) -> Graph:
    """The same function, to the last bit."""
    return _Requantizing(_MoveWholeValues(graph, oracles={}).run()).run()


class _MoveWholeValues(Rewrite):
    """A max-pool or a join goes ahead of the scaling before it, and so moves whole values."""

    def visit(self, node: Node) -> str | None:
        if not isinstance(node.op, ops.MaxPool | ops.Concat) or self.whole_grid(node.name):
            return None
        sources, chains = zip(*map(self._scaling, node.inputs), strict=True)
        if not all(self.graph.tensors[name].is_whole for name in sources):
            return None
        inputs = [self.renamed[name] for name in sources]
        if isinstance(node.op, ops.MaxPool):
            return self._pooled(node, inputs[0], chains[0])
        if not all(len(chain) == 1 and isinstance(chain[0], ops.Affine) for chain in chains):
            return None
        joined = (
            np.concatenate([getattr(op, x) for (op,) in chains]) for x in ("scales", "offsets")
        )
        scaling = ops.Affine(*joined, learned=True)  # type: ignore[arg-type]
        return self.add(f"{node.name}.scale", scaling, self.replace(node, node.op, *inputs))

    def _scaling(self, name: str) -> tuple[str, list[ops.Op]]:
        """Where the monotone ops that give a real tensor start from, and those ops."""
        chain: list[ops.Op] = []
        while (node := self.nodes.get(name)) and not self.graph.tensors[name].is_whole:
            if not isinstance(node.op, ops.Affine | ops.Clamp):
                break
            name, chain = node.inputs[0], [node.op, *chain]
        return name, chain

    def _pooled(self, node: Node, x: str, chain: list[ops.Op]) -> str:
        # Where the chain falls, its largest value comes from the largest negated input.
        signs = np.ones(self.graph.tensors[node.name].channels, np.float32)
        for op in chain:
            signs = np.where(op.scales < 0, -signs, signs) if isinstance(op, ops.Affine) else signs
        negate: list[ops.Op] = [ops.Affine(signs, np.zeros_like(signs))] if signs.min() < 0 else []
        for op in negate:
            x = self.add(f"{node.name}.negate", op, x)
        x = self.replace(node, node.op, x)
        for op in negate + chain:
            x = self.add(f"{node.name}.scale", op, x)
        return x


@dataclass(frozen=True)
class _Curve:
    """`z = sum(factors[x] * x) + offsets`, bent if there is a `bend`, and kept within the `ends`.

    All have a value for each channel. Were there no ends, the float ops would give the curve's
    value v to within `error + relative * abs(v)`. The ends are exactly theirs.
    """

    factors: dict[str, np.ndarray]
    bounds: dict[str, int]  # of each input
    offsets: np.ndarray
    error: np.ndarray
    relative: float
    ends: np.ndarray  # the low ones and the high ones
    bend: Bend | None = None  # in real numbers

    @property
    def line_bound(self) -> np.ndarray:
        return sum((abs(y) * self.bounds[x] for x, y in self.factors.items()), abs(self.offsets))

    @property
    def bound(self) -> np.ndarray:
        if not (bend := self.bend):
            return self.line_bound
        return self.line_bound * np.maximum(abs(bend.left), abs(bend.right)) + abs(bend.offsets)

    @property
    def is_line(self) -> bool:
        return self.bend is None and bool(np.isinf(self.ends).all())

    def mapped(self, scales: Any, offsets: Any) -> "_Curve":
        """`v * scales + offsets`, with the same ends and errors."""
        if bend := self.bend:
            bend = Bend(bend.left * scales, bend.right * scales, bend.offsets * scales + offsets)
            return replace(self, bend=bend)
        factors = {name: factor * scales for name, factor in self.factors.items()}
        return replace(self, factors=factors, offsets=self.offsets * scales + offsets)

    def scaled(self, op: ops.Affine) -> "_Curve":
        scales, offsets = op.scales.astype(np.float64), op.offsets.astype(np.float64)
        with np.errstate(all="ignore"):
            ends = np.where(scales == 0, op.offsets, self.ends * op.scales + op.offsets)
        return replace(
            self.mapped(scales, offsets),
            error=abs(scales) * self.error + (self.relative + _ROUNDING) * abs(offsets) + _TINY,
            relative=self.relative + 2 * _ROUNDING,
            ends=np.sort(ends, axis=0),
        )

    def bent(self, op: ops.PRelu) -> "_Curve":
        slopes = op.slopes.astype(np.float64)
        return replace(
            self,
            bend=Bend(slopes, np.ones_like(slopes), np.zeros_like(slopes)),
            error=self.error * np.maximum(1, abs(slopes)) * 1.01 + _TINY,
            relative=self.relative + _ROUNDING,
        )

    def added(self, other: "_Curve") -> "_Curve":
        # The terms may cancel. The larger is at most the sum and the smaller together.
        smaller = np.minimum(self.bound, other.bound)
        names = self.factors | other.factors
        return _Curve(
            {x: self.factors.get(x, 0) + other.factors.get(x, np.zeros(1)) for x in names},
            self.bounds | other.bounds,
            self.offsets + other.offsets,
            self.error + other.error + (self.relative + other.relative) * smaller,
            max(self.relative, other.relative) + _ROUNDING,
            self.ends,
        )


class _Requantizing(Rewrite):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, oracles={})
        self.curves: dict[str, _Curve] = {}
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

    def _curve(self, name: str) -> _Curve | None:
        if not (grid := self.whole_grid(name)):
            return self.curves.get(name)
        tensor = self.graph.tensors[name]
        ones, ends = np.ones(tensor.channels), np.array([[-np.inf], [np.inf]], np.float32)
        rounding = 0 if tensor.is_whole else _ROUNDING  # of sums that float32 cannot hold
        return _Curve(
            {name: ones},
            {name: grid.bound},
            0 * ones,
            0 * ones,
            rounding,
            ends.repeat(len(ones), 1),
        )

    def _after(self, node: Node, x: _Curve, *others: _Curve) -> _Curve | None:
        match node.op:
            case ops.Affine() as op:
                return x.scaled(op)
            case ops.Clamp() as op:
                return replace(x, ends=x.ends.clip(*np.array(op.ends, np.float32)))
            case ops.PRelu() as op if x.is_line:
                return x.bent(op)
            case ops.Add() if x.is_line and others[0].is_line:
                is_alike = len({self.graph.tensors[name].shape for name in node.inputs}) == 1
                is_few = len(x.factors | others[0].factors) <= _MOST_TERMS
                return x.added(others[0]) if is_alike and is_few else None
        return None

    def _requantize(self, node: Node, curve: _Curve) -> Requantize | None:
        grid = self.graph.tensors[node.name].grid
        assert grid
        if not (codes := _as_codes(node.op, curve, grid)):
            return None
        if not (op := _in_fixed_point(codes, grid)):
            return None
        floats = FloatOps([*curve.factors], self._between(node, curve), self.graph.tensors)
        domain = self.whole_grid(floats.inputs[0])
        if (
            domain
            and len(op.terms) == 1
            and not op.bend
            and (listed := _with_misses(op, floats, domain))
        ):
            return listed
        return replace(op, settle=floats) if op.sure.bit_count() >= _LEAST_SURE_BITS else None

    def _between(self, last: Node, curve: _Curve) -> list[Node]:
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


def _as_codes(op: ops.Op, curve: _Curve, grid: Grid) -> _Curve | None:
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
        edges, count = (
            np.sort(op.thresholds.astype(np.float64).clip(-beyond, beyond)),
            grid.levels - 1,
        )
        # One threshold is a single step, which is made wider than all the values.
        gaps = (edges[:, -1] - edges[:, 0]) / (count - 1) if count > 1 else 2 * beyond[:, 0]
        if not (gaps > 0).all():
            return None
        misfit = abs(edges - edges[:, :1] - gaps[:, None] * np.arange(count)).max(1)
        scales, offsets, reach = 1 / gaps, 1 - edges[:, 0] / gaps, abs(edges).max(1)
        scales, offsets = (
            np.where(op.flips, -scales, scales),
            np.where(op.flips, count + 1 - offsets, offsets),
        )
    error = abs(scales) * (curve.error + curve.relative * reach + misfit) * 1.01
    is_constant = ends[0] == ends[1]
    codes = curve.mapped(
        np.where(is_constant, 0, scales), np.where(is_constant, ends[0] + 0.5, offsets)
    )
    return replace(codes, error=np.where(is_constant, 0, error), relative=0, ends=ends)


def _in_fixed_point(codes: _Curve, grid: Grid) -> Requantize | None:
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
    if domain.levels <= len(steps) * (2 * width + 1):
        x = np.arange(domain.low, domain.high + 1, domain.step)[:, None].repeat(channels, 1)
    elif len(steps) * (2 * width + 1) * channels <= _MOST_TRIED:
        crossings = ((steps[:, None] << op.point) - op.offsets) / np.where(slopes, slopes, np.inf)
        near = crossings.round()[:, None] + np.arange(-width, width + 1)[:, None]
        x = near.reshape(-1, channels).clip(domain.low, domain.high).astype(np.int64)
    else:
        return None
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
