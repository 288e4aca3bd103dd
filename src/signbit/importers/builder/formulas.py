"""Chains of pointwise calls, recognised by what they compute.

A front end hands each pointwise call to `pointwise`, with its arithmetic and a way to convert it.
A call that has no op of its own, such as a sign or a rounding, is left *pending*, and so is what
follows from it. When a layer needs the result, `realized` probes the chain as one function. If that
takes a few values, it becomes thresholds, however it was written.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TypeVar

import numpy as np

from signbit.errors import SignbitError, require
from signbit.graph import BYTE, ops, reference
from signbit.graph.limits import PastLimit
from signbit.importers.builder.activation import Activation
from signbit.importers.builder.arithmetic import Constant
from signbit.importers.builder.core import Call
from signbit.importers.builder.step_ops import StepWriter
from signbit.importers.builder.steps import (
    FEW_PLACES,
    PROBES,
    Staircase,
    Steps,
    find_steps,
    with_turns,
)

_LONGEST = 64  # calls in a row that are seen as one function
_LARGEST_PROBING = 2**27  # values of one function's calls, held at once
_MOST_LEVELS_PROBED = 2**16  # of a whole argument, over all the columns
_MOST_UNEVEN_STEPS = 16  # each takes three ops
# A straight-through term such as `x + (sign - x)` loses its sign to rounding past 2^24.
_REACH_OF_SUMS = 2.0**20
_serials = count()
T = TypeVar("T")


@dataclass(eq=False)
class Formula:
    """A pointwise call on values that all follow from one activation, the `origin`."""

    origin: Activation
    operands: tuple["Value", ...]
    constants: list[np.ndarray]
    function: Callable[..., np.ndarray]  # on arrays in place of the operands
    convert: Callable[..., Activation] | None  # on activations. It may refuse.
    call: Call
    depth: int
    is_pending: bool = True
    result: Activation | SignbitError | None = None
    serial: int = field(default_factory=lambda: next(_serials))


Value = Activation | Formula


def pointwise(
    operands: Sequence[Value],
    constants: Sequence[Constant],
    function: Callable[..., np.ndarray],
    convert: Callable[..., Activation] | None = None,
) -> Value:
    """A call's result. One that always takes a few values needs no `convert`."""
    origins = {x.origin if isinstance(x, Formula) else x for x in operands}
    depth = 1 + max(x.depth if isinstance(x, Formula) else 0 for x in operands)
    if len(origins) > 1:
        assert convert
        return convert(*map(realized, operands))
    if depth > _LONGEST:
        return pointwise([realized(x) for x in operands], constants, function, convert)
    (origin,) = origins
    for constant in constants:
        origin.require_fit(np.shape(constant))
    arrays, call = [np.asarray(constant) for constant in constants], origin.builder.call
    formula = Formula(origin, tuple(operands), arrays, function, convert, call, depth)
    if not any(map(is_pending, operands)) and isinstance(x := _converted(formula), Activation):
        formula.result, formula.is_pending = x, False
    return formula


def compare(x: Activation, pivot: Constant, below: Constant, above: Constant) -> Value:
    """`above` where `x` reaches `pivot`, else `below`."""
    return pointwise([x], [pivot, below, above], lambda y: np.where(y >= pivot, above, below))


def realized(x: Value) -> Activation:
    """The value as a tensor of the graph."""
    if isinstance(x, Activation):
        return x
    if x.result is None:
        # A number that scales a few values counts as fixed, so that a layer can sum their codes.
        is_learned = x.call.learned and any(constant.size > 1 for constant in x.constants)
        with x.origin.builder.resuming(replace(x.call, learned=is_learned)):
            x.result = _recognized(x)
    if isinstance(x.result, SignbitError):
        raise x.result
    return x.result


def _recognized(formula: Formula) -> Activation | SignbitError:
    found = None
    for function in _functions(formula):
        if isinstance(steps := _unless_refused(function.steps), Steps):
            found = function, steps, (stairs := steps.staircase())
            # Where two paths meet, as in `x + abs(x)`, they may give a tie over a whole range.
            is_join = isinstance(x := function.argument, Formula) and len(x.operands) > 1
            if not (is_join and stairs and stairs.is_sign_with_tie):
                break
    if found is None:
        return _converted(formula)
    function, steps, stairs = found
    if stairs and (stairs.is_whole or len(formula.operands) > 1):
        return function.thresholds(stairs)
    # A last scale keeps its own op, and so its own rounding.
    literal = _converted(formula)
    if isinstance(literal, Activation) and (not stairs or isinstance(literal.producer, ops.Affine)):
        return literal
    if stairs:
        return function.thresholds(stairs)
    return function.sum_of_steps(steps) if len(steps.edges) <= _MOST_UNEVEN_STEPS else literal


def _converted(formula: Formula) -> Activation | SignbitError:
    if formula.convert is None:
        return SignbitError(f"its input from {formula.call.name!r} is too large, or not finite")
    convert = formula.convert
    return _unless_refused(lambda: convert(*map(realized, formula.operands)))


def _unless_refused(attempt: Callable[[], T]) -> T | SignbitError:
    try:
        return attempt()
    except PastLimit:
        raise
    except SignbitError as error:
        return error


def is_pending(x: Value) -> bool:
    return isinstance(x, Formula) and x.is_pending


def _functions(formula: Formula) -> Iterator["_Function"]:
    """The formula as a function of each tensor that it wholly follows from, the nearest first."""
    calls, needed = [formula], set(formula.operands)
    while True:
        argument, *others = needed
        if not (others or is_pending(argument)):
            yield _Function(argument, calls[::-1])
        if not (earlier := [x for x in needed if isinstance(x, Formula)]):
            return
        calls.append(max(earlier, key=lambda x: x.serial))
        needed = needed - {calls[-1]} | set(calls[-1].operands)


class _Function:
    """Calls in running order, as a function of `argument` in each column of their constants."""

    def __init__(self, argument: Value, calls: list[Formula]) -> None:
        self.argument, self.calls, self.x = argument, calls, realized(argument)
        self.constants = [constant for call in calls for constant in call.constants]
        self.shape = np.broadcast_shapes((1,) * self.x.rank, *map(np.shape, self.constants))
        self.real_terms: set[Value] = set()  # they cancel only within rounding
        self.is_integer = False
        self.name = next(call.call.name for call in calls if call.is_pending)

    def steps(self) -> Steps | None:
        """Where it steps, if it takes a few values."""
        self.require_room(len(PROBES) + 3 * len(self.constants))
        with np.errstate(all="ignore"):
            values = self.values(self.probes())
            terms = {x for call in self.calls if len(call.operands) > 1 for x in call.operands}
            self.real_terms = {x for x in terms if (values[x] % 1 > 0).any()}
            return find_steps(self.probe, with_turns(self.terms, self.probes()))

    def terms(self, x: ops.Floats) -> ops.Floats:
        """What each call gives, and how far its operand is from each of its constants."""
        values = self.values(x)
        pairs = [(call.operands[0], constant) for call in self.calls for constant in call.constants]
        return np.stack([*values.values(), *(values[y] - self.row(c) for y, c in pairs)])

    def row(self, constant: np.ndarray) -> ops.Floats:
        return np.broadcast_to(constant, self.shape).reshape(1, -1).astype(np.float32)

    def require_room(self, rows: int) -> None:
        size = rows * math.prod(self.shape) * len(self.calls)
        require(size <= _LARGEST_PROBING, f"{self.name!r} has too many constants to be probed")
        self.x.builder.spend_on_probes(size, len(self.calls))

    def probes(self) -> ops.Floats:
        """Values of every size, and those at and beside each constant, where steps often are.

        A whole argument is tried at each of its levels, if they are few, so that no step is missed.
        """
        seeds = np.concatenate([self.row(c) for c in (np.zeros(()), *self.constants)])
        sides = [np.nextafter(seeds, np.float32(end)) for end in (-np.inf, np.inf)]
        common, grid, columns = PROBES, self.x.type.grid, seeds.shape[1]
        if grid and grid.levels * columns <= _MOST_LEVELS_PROBED:
            levels = np.arange(grid.low, grid.high + 1, grid.step, dtype=np.float32)
            common = np.append(common, levels)
        x = np.concatenate([common[:, None].repeat(columns, 1), seeds, *sides])
        x = x.clip(grid.low, grid.high) if grid else x
        x = x.clip(-_REACH_OF_SUMS, _REACH_OF_SUMS) if self.real_terms else x
        return np.sort(np.nan_to_num(x), axis=0)

    def values(self, x: ops.Floats) -> dict[Value, ops.Floats]:
        """What each call gives."""
        self.require_room(len(x))
        found = {self.argument: x.reshape(-1, *self.shape[1:])}
        for call in self.calls:
            found[call] = call.function(*(found[operand] for operand in call.operands))
        dtype = found[self.calls[-1]].dtype
        self.is_integer = dtype.kind not in "fb"
        return {key: y.astype(np.float32, copy=False).reshape(x.shape) for key, y in found.items()}

    def probe(self, x: ops.Floats) -> tuple[ops.Floats, ops.Floats]:
        values, last = self.values(x), self.calls[-1]
        terms = self.real_terms.intersection(last.operands) if len(last.operands) > 1 else ()
        largest = np.abs([values[term] for term in (last, *terms)]).max(0)
        return values[last], largest * np.float32(FEW_PLACES * bool(self.real_terms))

    def thresholds(self, stairs: Staircase) -> Activation:
        self.x.builder.name = self.name
        codes = None if stairs.is_sign else self.quantized(stairs)
        return replace(self.writer().staircase(stairs, codes), is_integer=self.is_integer)

    def quantized(self, stairs: Staircase) -> Activation | None:
        """The same codes by rounding a tensor on the way, which is cheaper, if there is one."""
        edges = np.nan_to_num(stairs.thresholds)
        x = np.concatenate([edges, np.nextafter(edges, np.float32(-np.inf)), self.probes()])
        with np.errstate(all="ignore"):
            values, codes = self.values(x), stairs.codes(x)
            for value, y in values.items():
                zero_point = float(codes[0, 0] - np.rint(y[0, 0]))
                if is_pending(value) or zero_point not in range(BYTE.levels):
                    continue
                op = ops.Quantize(int(zero_point), stairs.top, bool(self.real_terms))
                if np.array_equal(reference.apply_to_rows(op, y), codes):
                    return realized(value).pointwise(op)
        return None

    def sum_of_steps(self, steps: Steps) -> Activation:
        return replace(self.writer().sum_of_steps(steps), is_integer=self.is_integer)

    def writer(self) -> StepWriter:
        learned = any(call.call.learned for call in self.calls)
        return StepWriter(self.x, self.shape, learned, rounded=bool(self.real_terms))
