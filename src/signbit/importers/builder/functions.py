"""Functions that have no op of their own, and are made of others."""

from collections.abc import Sequence

import numpy as np

from signbit.errors import SignbitError, require
from signbit.graph import ops
from signbit.importers.builder.activation import Activation
from signbit.importers.builder.arithmetic import affine, clamp, prelu, shifted
from signbit.importers.builder.layers import reduce
from signbit.importers.builder.pairs import add, combine, multiply

Operand = Activation | np.ndarray


def plus(a: Operand, b: Operand) -> Activation:
    x, other = activation_first(a, b)
    return add(x, other) if isinstance(other, Activation) else shifted(x, other)


def minus(a: Operand, b: Operand) -> Activation:
    return plus(a, affine(b, -1) if isinstance(b, Activation) else np.asarray(-b))


def times(a: Operand, b: Operand) -> Activation:
    x, other = activation_first(a, b)
    return multiply(x, other) if isinstance(other, Activation) else affine(x, other)


def divided(a: Operand, b: Operand) -> Activation:
    if isinstance(b, Activation):
        return times(a, reciprocal(b))
    x, (divisors,) = activation_first(a, b)[0].per_channel(b)
    if (divisors == 1).all():
        return x
    op = ops.Affine(np.reciprocal(divisors), np.zeros_like(divisors))
    return x.pointwise(op, oracle=lambda values: values / divisors)


def activation_first(a: Operand, b: Operand) -> tuple[Activation, Operand]:
    x, other = (a, b) if isinstance(a, Activation) else (b, a)
    if not isinstance(x, Activation):
        raise SignbitError("it computes with constants alone")
    return x, other


def absolute(x: Activation) -> Activation:
    return prelu(x, -1)


def reciprocal(x: Activation) -> Activation:
    return x.pointwise(ops.Reciprocal(), x.builder.role("reciprocal"))


def silu(x: Activation) -> Activation:
    return multiply(x, x.pointwise(ops.Sigmoid(), x.builder.role("sigmoid")))


def hard_sigmoid(x: Activation, slope: float = 1 / 6, offset: float = 0.5) -> Activation:
    # Sources round this line each in their own way, so its oracle only marks it as inexact.
    line = affine(x, slope, offset, lambda _: lambda y: y * slope + offset, x.builder.role("line"))
    return clamp(line, 0, 1)


def hard_swish(x: Activation) -> Activation:
    return multiply(x, hard_sigmoid(x))


def power(x: Activation, exponent: float) -> Activation:
    require(
        abs(exponent) in (0.5, 1, 2, 3),
        f"it raises to the power {exponent:g}. The powers are 0.5, 1, 2, 3 and their negatives",
    )
    result = x.pointwise(ops.Sqrt()) if abs(exponent) == 0.5 else x
    for _ in range(int(abs(exponent)) - 1):
        result = multiply(result, x)
    return reciprocal(result) if exponent < 0 else result


def extreme(
    op: ops.Maximum | ops.Minimum, x: Activation, other: Activation | np.ndarray
) -> Activation:
    """The larger or the smaller of `x` and an activation or a constant."""
    if isinstance(other, Activation):
        return combine(op, x, other)
    if other.size > 1:
        return combine(op, x, affine(x, 0, other, name=x.builder.role("limit")))
    x.require_fit(other.shape)
    is_floor = isinstance(op, ops.Maximum)
    return clamp(x, low=other.item()) if is_floor else clamp(x, high=other.item())


def norm(x: Activation, order: float, axes: Sequence[int], keeps_axes: bool) -> Activation:
    """The L1 or the L2 norm over some axes of each sample."""
    require(order in (1, 2), f"it takes the norm of order {order}, where 1 and 2 are supported")
    total = reduce(absolute(x) if order == 1 else multiply(x, x), "sum", axes, keeps_axes)
    return power(total, 1 / order)


def normalized(x: Activation, order: float, axes: Sequence[int], least: float) -> Activation:
    """`x` over its norm, or over `least` where that is larger."""
    return multiply(x, reciprocal(clamp(norm(x, order, axes, True), least)))


def rms_normalized(x: Activation, axes: Sequence[int], epsilon: float) -> Activation:
    """`x` over the root of `epsilon` plus its mean square."""
    squares = reduce(multiply(x, x), "mean", axes, True)
    return multiply(x, power(affine(squares, 1, epsilon, learned=False), -0.5))
