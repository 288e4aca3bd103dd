"""Rules for smooth activations, powers, and the larger or smaller of two values."""

from functools import partial
from typing import Any

import torch

from signbit.errors import require
from signbit.graph import ops
from signbit.importers.builder import Activation, functions
from signbit.importers.torch.rules.table import TorchCall, constant, rule
from signbit.importers.torch.rules.windows import reduction


def monotone(op: type[ops.Op], call: TorchCall, input: Activation) -> Activation:
    return input.pointwise(op(), oracle=call.arithmetic(input))


@rule("pow")
def power(call: TorchCall, input: Activation, exponent: Any) -> Activation:
    require(constant(exponent).size == 1, "its exponent must be one number")
    return functions.power(input, constant(exponent).item())


def extreme(op: Any, call: TorchCall, input: Any, other: Any) -> Activation:
    x, y = (input, other) if isinstance(input, Activation) else (other, input)
    return functions.extreme(op(), x, y if isinstance(y, Activation) else constant(y))


def extreme_or_reduction(kind: str, call: TorchCall, *args: Any, **kwargs: Any) -> Activation:
    """`torch.max` and `torch.min`, which take a second tensor or an axis."""
    second = args[1] if len(args) > 1 else kwargs.get("other")
    if isinstance(second, Activation | torch.Tensor):
        return extreme(ops.Maximum if kind == "max" else ops.Minimum, call, *args, **kwargs)
    return reduction(kind, call, *args, **kwargs)


for _name, _function in {
    "abs": functions.absolute,
    "absolute": functions.absolute,
    "silu": functions.silu,
    "hardsigmoid": functions.hard_sigmoid,
    "hardswish": functions.hard_swish,
    "square": partial(functions.power, exponent=2),
    "sqrt": partial(functions.power, exponent=0.5),
    "rsqrt": partial(functions.power, exponent=-0.5),
    "reciprocal": functions.reciprocal,
}.items():
    rule(_name)(lambda call, input, inplace=False, *, function=_function: function(input))
rule("sigmoid")(partial(monotone, ops.Sigmoid))
rule("tanh")(partial(monotone, ops.Tanh))
rule("maximum")(partial(extreme, ops.Maximum))
rule("minimum")(partial(extreme, ops.Minimum))
rule("max")(partial(extreme_or_reduction, "max"))
rule("min")(partial(extreme_or_reduction, "min"))
