"""A kernel's tail: the ops that follow it, applied while its results are still in registers.

A convolution, a pool and a change of layout each produce strips and hand them to a `Tail`. It
applies thresholds, scales, residual adds and activations, and stores the results that other
kernels need, each in its reader's layout.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from signbit.compiler.codegen import Type, Value
from signbit.compiler.codegen.ir import f32, i32
from signbit.compiler.kernels import elementary
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Position, Storage, StoredTensor
from signbit.compiler.kernels.requantize import FloatOps, Requantize, Requantizer
from signbit.compiler.kernels.strips import Numbers, Strip, joined
from signbit.compiler.kernels.thresholds import Thresholder
from signbit.graph import Node, Tensor, ops

ROUNDER = 1.5 * 2**23  # adding this to a small float leaves no bits for a fraction
_ROUNDING_BITS = int(np.float32(ROUNDER).view(np.int32))
_OpWriter = Callable[[list[Strip], Any], Strip]  # from a node's inputs and their first channel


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
        self.writers = {node.name: self._writer(context, node) for node in tail.nodes}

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
            strips[node.name] = self.writers[node.name](inputs, channel)
        return strips

    def _writer(self, context: Context, node: Node) -> _OpWriter:
        """Put a node's parameters among the constants."""
        op, element, tensors = node.op, self.tail.element(node), self.tail.tensors
        match op:
            case Requantize():
                return Requantizer(context, op, self.width, _in_floats)
            case ops.Threshold():
                return Thresholder(context, op, tensors[node.inputs[0]], element, self.width)
            case ops.Reshape():
                return lambda inputs, channel: inputs[0]
        dtype = np.int32 if element == i32 else np.float32
        vectors = (
            np.broadcast_to(x, tensors[node.name].channels) for x in op.parameters().values()
        )
        parameters = [context.parameter(vector.astype(dtype), self.width) for vector in vectors]

        def write(inputs: list[Strip], channel: Any) -> Strip:
            strips = inputs + [each.strip(channel, self.width) for each in parameters]
            operands = [strip.numbers(element) for strip in strips]
            return Numbers([self._arithmetic(op, *group) for group in zip(*operands, strict=True)])

        return write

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


def _in_floats(context: Context, floats: FloatOps, inputs: list[Value], channel: Any) -> Value:
    writers = TailWriter(context, Tail("", floats.nodes, floats.tensors), 1).writers
    strips: dict[str, Strip] = {x: Numbers([y]) for x, y in zip(floats.inputs, inputs, strict=True)}
    for node in floats.nodes:
        strips[node.name] = writers[node.name]([strips[name] for name in node.inputs], channel)
    return strips[floats.nodes[-1].name].numbers(i32)[0]
