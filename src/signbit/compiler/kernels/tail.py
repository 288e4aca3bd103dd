"""A kernel's tail: the ops that follow it, applied while its results are still in registers.

A convolution, a pool and a change of layout each produce strips and hand them to a `Tail`. It
applies thresholds, scales, residual adds and activations, and stores the results that other
kernels need, each in its reader's layout.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Type, Value
from signbit.compiler.codegen.ir import f32, i32, u32
from signbit.compiler.kernels import elementary
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Position, Storage, StoredTensor
from signbit.compiler.kernels.requantize import FloatOps, Requantize, Requantizer
from signbit.compiler.kernels.strips import WORD, Bits, Numbers, Strip, joined, pack_bits
from signbit.graph import Grid, Node, Tensor, ops
from signbit.sizes import round_up

ROUNDER = 1.5 * 2**23  # adding this to a small float leaves no bits for a fraction
_ROUNDING_BITS = int(np.float32(ROUNDER).view(np.int32))
_MOST_UNROLLED_ROWS = 3
_SHORT = Grid(-(2**15), 2**15 - 2)  # a threshold that no value reaches fits 16 bits too


@dataclass(frozen=True)
class Tail:
    """`nodes` start from the strip named `source`, and from the activations in `loads`."""

    source: str
    nodes: Sequence[Node] = ()
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    loads: Mapping[str, StoredTensor] = field(default_factory=dict)
    stores: Sequence[tuple[str, StoredTensor]] = ()

    def element(self, node: Node) -> Type:
        """What a node computes in."""
        is_whole = all(self.tensors[name].is_whole for name in (node.name, *node.inputs))
        is_whole &= not isinstance(node.op, ops.Quantize)
        return i32 if is_whole or isinstance(node.op, Requantize) else f32

    @property
    def uses_floats(self) -> bool:
        types = [*map(self.element, self.nodes), *(x.buffer.element for _, x in self.stores)]
        return f32 in (*types, *(x.buffer.element for x in self.loads.values()))


class TailWriter:
    """Generates a tail for strips of one width.

    Its ops are the pointwise ones, and a Reshape that changes neither the channels nor the plane.
    """

    def __init__(self, context: Context, tail: Tail, width: int) -> None:
        self.k, self.tail, self.width = context.k, tail, width
        self.parameters = {node.name: self._constants(context, node) for node in tail.nodes}

    def __call__(self, strip: Strip, at: Position, channel: Any) -> dict[str, Strip]:
        """Finish one strip, and return all that was computed from it."""
        strips = self._computed(strip, at, channel)
        for name, activation in self.tail.stores:
            activation.store(at, channel, strips[name])
        return strips

    def one_by_one(self, strips: Iterable[Strip], at: Position, first: Any, width: int) -> None:
        """Finish neighbouring strips in turn, which needs fewer registers than one of `width`.

        Only bits wait, to be stored together.
        """
        waiting: dict[StoredTensor, list[Strip]] = {}
        for index, strip in enumerate(strips):
            computed = self._computed(strip, at, channel := first + index * self.width)
            for name, activation in self.tail.stores:
                if activation.layout.storage is Storage.BITS:
                    waiting.setdefault(activation, []).append(computed[name])
                else:
                    activation.store(at, channel, computed[name])
        for activation, parts in waiting.items():
            activation.store(at, first, joined(parts, width, activation.layout.code_bits == 0))

    def _computed(self, strip: Strip, at: Position, channel: Any) -> dict[str, Strip]:
        strips = {self.tail.source: strip}
        for node in self.tail.nodes:
            inputs = [
                strips.get(name) or self.tail.loads[name].broadcast(at, channel, self.width)
                for name in node.inputs
            ]
            strips[node.name] = self.apply(node, inputs, channel)
        return strips

    def _constants(self, context: Context, node: Node) -> Any:
        is_whole = self.tail.element(node) == i32
        if isinstance(node.op, Requantize):
            return Requantizer(context, node.op, self.width, _in_floats)
        if isinstance(op := node.op, ops.Threshold):
            rows: np.ndarray = (op.whole_thresholds() if is_whole else op.thresholds).T
            is_short = self.tail.tensors[node.inputs[0]].is_within(_SHORT)
            if is_short and self.k.target.is_microcontroller:
                rows = rows.clip(_SHORT.low, _SHORT.high + 1).astype(np.int16)
            flips = context.per_channel(pack_bits(op.flips), max(1, self.width // WORD))
            if self._bisects(op):
                return [flips, context.constant(_for_bisection(rows.T, self.width))]
            return [flips, context.per_channel(rows, self.width)]
        channels = self.tail.tensors[node.name].channels
        dtype = np.int32 if is_whole else np.float32
        vectors = (np.broadcast_to(array, channels) for array in op.parameters().values())
        return [context.parameter(vector.astype(dtype), self.width) for vector in vectors]

    def apply(self, node: Node, inputs: list[Strip], channel: Any) -> Strip:
        element = self.tail.element(node)
        if isinstance(node.op, Requantize):
            return self.parameters[node.name](inputs, channel)
        if isinstance(node.op, ops.Reshape):
            return inputs[0]
        if isinstance(node.op, ops.Threshold):
            return self._compare(
                node.op, inputs[0].numbers(element), channel, *self.parameters[node.name]
            )
        parameters = [each.strip(channel, self.width) for each in self.parameters[node.name]]
        operands = [strip.numbers(element) for strip in inputs + parameters]
        return Numbers([self._arithmetic(node.op, *group) for group in zip(*operands, strict=True)])

    def _bisects(self, op: ops.Threshold) -> bool:
        is_scalar = self.k.target.is_microcontroller and self.k.lanes == 1
        return is_scalar and op.thresholds.shape[1] > 1

    def _compare(
        self, op: ops.Threshold, x: list[Value], channel: Any, flips: Buffer, rows: Buffer
    ) -> Strip:
        """Bits for one row of thresholds, and for more, how many of them are passed."""
        k, (channels, count) = self.k, op.thresholds.shape
        flipped = Bits.load(flips, channel, self.width)
        if k.target.specializes and not op.flips.any():
            flipped = Bits([k.constant(0, u32) for _ in flipped.words], self.width)

        def reached(row: Any) -> list[Value]:
            thresholds = Numbers.load(
                rows, row * round_up(channels, self.width) + channel, self.width
            )
            return [a >= b for a, b in zip(x, thresholds.vectors, strict=True)]

        if count == 1:
            words = zip(Bits.where(reached(0)).words, flipped.words, strict=True)
            return Bits([word ^ flip for word, flip in words], self.width)
        codes = [k.variable(0, i32.vector(k.lanes)) for _ in x]
        if self._bisects(op):
            for index, (code, value) in enumerate(zip(codes, x, strict=True)):
                own = rows.at((channel + index) * (2**op.grid.bits - 1))
                for step in (2**bit for bit in reversed(range(op.grid.bits))):
                    threshold = own.at(code.to(k.index))[step - 1].to(value.type)
                    code.set(k.select(value >= threshold, code + step, code))
        else:
            for row in range(count) if count <= _MOST_UNROLLED_ROWS else k.range(count):
                for code, mask in zip(codes, reached(row), strict=True):
                    code += mask.to(i32)
        pairs = zip(codes, flipped.masks(), strict=True)
        return Numbers([k.select(flip, count - code, code) for code, flip in pairs])

    def _arithmetic(self, op: ops.Op, x: Value, *others: Value) -> Value:
        """An op on one vector. `others` are its other inputs, and then its parameters."""
        k = self.k
        match op:
            case ops.Add():
                return x + others[0]
            case ops.Multiply():
                return x * others[0]
            case ops.Maximum():
                return k.max(x, others[0])
            case ops.Minimum():
                return k.min(x, others[0])
            case ops.Affine():
                return x * others[0] + others[1]
            case ops.PRelu():
                return k.select(x > 0, x, x * others[0])
            case ops.Clamp():
                low, high = others or (op.low, op.high)
                x = x if low is None else k.max(low, x)
                return x if high is None else k.min(high, x)
            case ops.Sigmoid():
                return elementary.sigmoid(k, x)
            case ops.Tanh():
                return elementary.tanh(k, x)
            case ops.Sqrt():
                return elementary.sqrt(k, x)
            case ops.Reciprocal():
                return 1 / x
            case ops.Quantize(zero_point, top):
                x = k.min(k.max(x, -zero_point), top - zero_point)
                return (x + ROUNDER).view(i32) + (zero_point - _ROUNDING_BITS)
        raise AssertionError(op)


def _for_bisection(thresholds: np.ndarray, strip: int) -> np.ndarray:
    """Each channel's thresholds in order, and unreached ones up to a power of two, less one."""
    channels, count = thresholds.shape
    never = np.nan if thresholds.dtype == np.float32 else np.iinfo(thresholds.dtype).max
    padding = [(0, -channels % strip), (0, 2 ** count.bit_length() - 1 - count)]
    return np.pad(np.sort(thresholds), padding, constant_values=never)


def _in_floats(context: Context, floats: FloatOps, inputs: list[Value], channel: Any) -> Value:
    writer = TailWriter(context, Tail("", floats.nodes, floats.tensors), 1)
    strips: dict[str, Strip] = {x: Numbers([y]) for x, y in zip(floats.inputs, inputs, strict=True)}
    for node in floats.nodes:
        strips[node.name] = writer.apply(node, [strips[name] for name in node.inputs], channel)
    return strips[floats.nodes[-1].name].numbers(i32)[0]
