"""A kernel's tail: the ops that follow it, applied while its results are still in registers.

A convolution, a pool and a change of layout each produce strips and hand them to a `Tail`. It
applies thresholds, scales, residual adds and activations, and stores the results that other
kernels need, each in its reader's layout.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from signbit.codegen import Buffer, Value
from signbit.codegen.ir import f32, i32
from signbit.graph import Kind, Node, Tensor, ops
from signbit.kernels.context import Context
from signbit.kernels.layout import Activation, Position, load_strip
from signbit.kernels.strips import Bits, Numbers, Strip, pack_bits

# A Reshape belongs here when it changes neither the channels nor the plane.
POINTWISE = (ops.Threshold, ops.Affine, ops.PRelu, ops.Clamp, ops.Quantize, ops.Add)

_ROUNDING = 1.5 * 2**23  # adding this to a small float leaves no bits for a fraction


@dataclass(frozen=True)
class Tail:
    """`nodes` start from the strip named `source`, and from the activations in `loads`."""

    source: str
    nodes: Sequence[Node] = ()
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    loads: Mapping[str, Activation] = field(default_factory=dict)
    stores: Sequence[tuple[str, Activation]] = ()


class TailWriter:
    """Generates a tail for strips of one width."""

    def __init__(self, context: Context, tail: Tail, width: int) -> None:
        self.k, self.tail, self.width = context.k, tail, width
        self.parameters = {
            node.name: [context.per_channel(vector, count) for vector, count in self._vectors(node)]
            for node in tail.nodes
        }
        # A clamp's ends may be learned, so they lie among the constants and not in the code.
        self.ends = {
            node.op: context.constant(np.array([node.op.low or 0, node.op.high or 0], np.float32))
            for node in tail.nodes
            if isinstance(node.op, ops.Clamp)
        }

    def __call__(self, strip: Strip, at: Position, channel: Any) -> dict[str, Strip]:
        """Finish one strip, and return all that was computed from it."""
        strips = {self.tail.source: strip}
        for node in self.tail.nodes:
            inputs = [
                strips.get(name) or self.tail.loads[name].load(at, channel, self.width)
                for name in node.inputs
            ]
            strips[node.name] = self._apply(node, inputs, channel)
        for name, activation in self.tail.stores:
            activation.store(at, channel, strips[name])
        return strips

    def _vectors(self, node: Node) -> list[tuple[np.ndarray, int]]:
        """A node's per-channel parameters, each with how many elements a strip reads."""
        if not isinstance(node.op, ops.Threshold):
            arrays = [value for value in vars(node.op).values() if isinstance(value, np.ndarray)]
            return [(array, self.width) for array in arrays]
        is_real = self.tail.tensors[node.inputs[0]].kind is Kind.FLOAT
        thresholds = node.op.thresholds if is_real else node.op.whole_thresholds()
        return [(thresholds, self.width), (pack_bits(node.op.flips), max(1, self.width // 32))]

    def _apply(self, node: Node, inputs: list[Strip], channel: Any) -> Strip:
        buffers: list[Buffer] = self.parameters[node.name]
        parameters = [load_strip(buffer, channel, self.width) for buffer in buffers]
        match node.op:
            case ops.Reshape():
                return inputs[0]
            case ops.Threshold():
                thresholds, flips = parameters
                x = inputs[0].numbers(buffers[0].element)
                above = Bits.where([a >= b for a, b in zip(x, thresholds.numbers(), strict=True)])
                words = zip(above.words, flips.bits().words, strict=True)
                return Bits([word ^ flip for word, flip in words], self.width)
        element = i32 if self.tail.tensors[node.name].kind is Kind.INT else f32
        operands = [strip.numbers(element) for strip in inputs + parameters]
        return Numbers([self._arithmetic(node.op, *group) for group in zip(*operands, strict=True)])

    def _arithmetic(self, op: ops.Op, x: Value, *others: Value) -> Value:
        k = self.k
        match op:
            case ops.Add():
                return x + others[0]
            case ops.Affine():
                return x * others[0] + others[1]
            case ops.PRelu():
                return k.select(x > 0, x, x * others[0])
            case ops.Clamp(low, high):
                x = x if low is None else k.max(self.ends[op][0].broadcast(k.lanes), x)
                return x if high is None else k.min(self.ends[op][1].broadcast(k.lanes), x)
            case ops.Quantize(zero_point):
                x = k.min(k.max(x, -zero_point), 255 - zero_point)
                return (x + _ROUNDING - _ROUNDING).to(i32) + zero_point
        raise AssertionError(op)
