"""From whole sums to the next layer's codes in fixed point, with the very result that floats give.

Scaling, adding shortcuts, an activation and rounding amount to a line through the whole inputs,
perhaps bent once. `plan/fixed_point.py` finds it, and a bound on how far float32 can stray from it.
A value further than that from a step between two codes has its code for sure. One that is nearer is
*in doubt*, and a subroutine settles it: from a list of the few inputs on which the line is wrong,
or where there can be no such list, by the float ops themselves.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.codegen.ir import i32
from signbit.compiler.kernels.context import Context, Parameter
from signbit.compiler.kernels.strips import Bits, Numbers, Strip
from signbit.graph import BIT, Grid, Node, Tensor, ops


@dataclass(frozen=True)
class Term:
    """`x * factors`, or with a `shift`, the upper word of `(x << shift) * factors`."""

    factors: np.ndarray
    shift: int | None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """In int64, for a last axis of channels."""
        return x * self.factors if self.shift is None else (x << self.shift) * self.factors >> 32


@dataclass(frozen=True)
class Bend:
    """The upper word of z times `left` or `right`, as z is negative or not, plus `offsets`."""

    left: np.ndarray
    right: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True)
class Misses:
    """The inputs on which the line is one code too high. It is too low on none.

    A channel's entries run from its place in `starts` to the next one's.
    """

    starts: np.ndarray
    entries: np.ndarray


@dataclass(frozen=True)
class FloatOps:
    """Nodes whose last gives the code, from the whole `inputs`."""

    inputs: Sequence[str]
    nodes: Sequence[Node]
    tensors: Mapping[str, Tensor]


@dataclass(frozen=True, eq=False)
class Requantize(ops.Op, in_files=False):
    """`y` is the sum of the `terms` and `offsets`, after the `bend` if there is one.

    The code is `y >> point`, kept within 0 and `high - low`, plus `low`. A bit is +1 where
    `y >= 0`. A value is in doubt where `y & sure` is zero, unless nothing needs to `settle` it.
    """

    terms: Sequence[Term]
    offsets: np.ndarray
    bend: Bend | None
    point: int
    low: np.ndarray
    high: np.ndarray
    grid: Grid
    sure: int
    settle: Misses | FloatOps | None

    arity: ClassVar[int | None] = None
    is_pointwise = True

    def infer(self, *inputs: Tensor) -> Tensor:
        return Tensor(inputs[0].shape, self.grid)


# Generates the float ops for one value of a channel, from a value for each input.
FloatWriter = Callable[[Context, FloatOps, list[Value], Any], Value]


class Requantizer:
    """Generates the op for strips of one width."""

    def __init__(self, context: Context, op: Requantize, width: int, floats: FloatWriter) -> None:
        self.k, self.op, self.width, self.floats = context.k, op, width, floats

        def parameters(*vectors: np.ndarray) -> list[Parameter]:
            return [context.parameter(vector.astype(np.int32), width) for vector in vectors]

        *self.factors, self.offsets = parameters(*(term.factors for term in op.terms), op.offsets)
        self.bend = parameters(op.bend.left, op.bend.right, op.bend.offsets) if op.bend else []
        ends_differ = op.grid != BIT and len({*zip(op.low, op.high, strict=True)}) > 1
        self.ends = parameters(op.low, op.high - op.low) if ends_differ else []
        if op.settle:
            self.sure = context.constant(np.array([op.sure], np.int32))[0]
            self.cells = self.k.on_stack(i32, (1 + len(op.terms)) * self.k.lanes)
            self.settle = context.define("settle", self._settle, self.cells, self.k.index)

    def __call__(self, inputs: list[Strip], channel: Any) -> Strip:
        k, op, found = self.k, self.op, []
        common_ends = int(op.low[0]), int(op.high[0] - op.low[0])
        operands = zip(*(strip.numbers(i32) for strip in inputs), strict=True)
        for start, xs in zip(range(0, self.width, k.lanes), operands, strict=True):
            y = self._line(xs, channel, start)
            if op.settle:
                y = self._settled(y, xs, channel + start)
            if op.grid == BIT:
                found.append(y >= 0)
                continue
            low, span = [each.vector(channel, start) for each in self.ends] or common_ends
            found.append(k.min(k.max(y >> op.point, 0), span) + low)
        return Bits.where(found) if op.grid == BIT else Numbers(found)

    def _line(self, xs: Sequence[Value], channel: Any, start: int) -> Value:
        k = self.k
        y: Any = 0
        for term, factors, x in zip(self.op.terms, self.factors, xs, strict=True):
            factor = factors.vector(channel, start)
            y = (x * factor if term.shift is None else k.multiply_high(x << term.shift, factor)) + y
        line: Value = y + self.offsets.vector(channel, start)
        if not self.bend:
            return line
        left, right, offsets = self.bend
        slope = k.select(line < 0, left.vector(channel, start), right.vector(channel, start))
        return k.multiply_high(line, slope) + offsets.vector(channel, start)

    def _settled(self, y: Value, xs: Sequence[Value], channel: Any) -> Value:
        k, settled = self.k, self.k.variable(y)
        chance = min(1, k.lanes / 2 ** self.op.sure.bit_count())
        with k.when(k.any((y & self.sure).equals(0)), chance):
            for index, value in enumerate((y, *xs)):
                self.cells[index * k.lanes] = value
            self.settle(self.cells, k.typed(channel, k.index))
            settled.set(self.cells.load(0, k.lanes))
        return settled.get()

    def _settle(self, context: Context, cells: Buffer, first: Value) -> None:
        """Put right the values in the first cells, from the inputs in the others."""
        k, op, lanes = context.k, self.op, self.k.lanes
        for lane in k.range(lanes):
            channel = k.min(first + lane, len(op.low) - 1)  # a strip may run past the last
            xs = [cells[(1 + index) * lanes + lane] for index in range(len(op.terms))]
            if isinstance(op.settle, FloatOps):
                code = self.floats(context, op.settle, xs, channel)
                low = context.parameter(op.low.astype(np.int32), 1).vector(channel)
                cells[lane] = (code if op.grid == BIT else code - low) << op.point
                continue
            assert op.settle
            starts, entries = map(context.constant, (op.settle.starts, op.settle.entries))
            bounds = (starts[channel + index].to(k.index) for index in (0, 1))
            for index in k.range(*bounds, usual=len(op.settle.entries) / len(op.low)):
                with k.when(entries[index].equals(xs[0]), 0.1):
                    cells[lane] -= 1 << op.point
