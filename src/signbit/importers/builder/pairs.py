"""Arithmetic on two activations, with broadcasting, and the functions that are made of it."""

import math
from dataclasses import replace

from signbit.errors import require
from signbit.graph import ops
from signbit.importers.builder.activation import Activation


def combine(op: ops.Op, a: Activation, b: Activation) -> Activation:
    """An op of `graph/ops/pairs.py`, none of which minds the order of its inputs."""
    if a.view == b.view:
        return replace(a, tensor=a.builder.add(op, a.tensor, b.tensor))
    require(
        a.rank == b.rank,
        f"samples of shapes {a.shape} and {b.shape} need the same number of axes, or it would mix "
        "the samples of a batch",
    )
    if math.prod(a.shape) < math.prod(b.shape):
        a, b = b, a
    return a.along(channel_axis(a), lambda a, b: a.apply(op, b), b)


def add(a: Activation, b: Activation) -> Activation:
    return combine(ops.Add(), a, b)


def multiply(a: Activation, b: Activation) -> Activation:
    return combine(ops.Multiply(), a, b)


def channel_axis(x: Activation) -> int:
    """Where the view has its tensor's channels: first, or last."""
    is_first = x.is_in_order and x.type.channels == x.shape[0]
    return 0 if is_first or x.type.channels != x.shape[-1] else len(x.shape) - 1
