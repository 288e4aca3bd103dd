"""Arithmetic on two activations, with broadcasting."""

import math
from dataclasses import replace

from signbit.errors import require
from signbit.graph import ops
from signbit.graph.ops.pairs import broadcasts
from signbit.importers.builder.activation import Activation
from signbit.importers.builder.moves import channel_axis, tiled


def combine(op: ops.Op, a: Activation, b: Activation) -> Activation:
    """An op of `graph/ops/pairs.py`, none of which minds the order of its inputs."""
    lengths = zip(a.shape, b.shape, strict=False)
    require(
        a.rank == b.rank and all(n == m or 1 in (n, m) for n, m in lengths),
        f"samples of shapes {a.shape} and {b.shape} do not broadcast together",
    )
    shape = tuple(map(max, a.shape, b.shape))
    a, b = sorted(map(_unexpanded, (a, b)), key=lambda x: -math.prod(x.shape))
    a, b = tiled(a, shape), b if broadcasts(b.shape, shape) else tiled(b, shape)
    if a.view == b.view:
        return replace(a, tensor=a.builder.add(op, a.tensor, b.tensor))
    return a.along(channel_axis(a), lambda a, b: a.apply(op, b), b)


def add(a: Activation, b: Activation) -> Activation:
    return combine(ops.Add(), a, b)


def multiply(a: Activation, b: Activation) -> Activation:
    return combine(ops.Multiply(), a, b)


def _unexpanded(x: Activation) -> Activation:
    """What `x` was before an `expand`, which broadcasting makes needless."""
    if isinstance(op := x.producer, ops.Gather) and x.is_in_order and x.shape == x.type.shape:
        source = Activation.of(x.builder, x.operand.tensor)
        if all(each is None or n == 1 for each, n in zip(op.indices, source.shape, strict=True)):
            return source
    return x
