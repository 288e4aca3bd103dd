"""Rules for smooth activations, powers, norms, and the larger or smaller of two values."""

from functools import partial
from typing import Any

import numpy as np
import torch

from signbit.errors import require
from signbit.graph import ops
from signbit.importers.builder import Activation, affine, functions
from signbit.importers.torch.rules.table import FUNCTIONS, Rule, TorchCall, constant, rule
from signbit.importers.torch.rules.windows import reduction


def unary(function: Rule, call: TorchCall, input: Activation, inplace: bool = False) -> Activation:
    return function(input)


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


@rule("norm")
def norm(
    call: TorchCall,
    input: Activation,
    p: Any = 2,
    dim: Any = None,
    keepdim: bool = False,
    out: None = None,
    dtype: Any = None,
) -> Activation:
    return functions.norm(input, 2 if p == "fro" else p, _axes(input, dim), keepdim)


def vector_norm(
    call: TorchCall, x: Activation, ord: Any = None, dim: Any = None, keepdim: bool = False
) -> Activation:
    return functions.norm(x, 2 if ord is None else ord, _axes(x, dim), keepdim)


def linalg_norm(
    call: TorchCall, x: Activation, ord: Any = None, dim: Any = None, keepdim: bool = False
) -> Activation:
    require(ord is None or np.size(dim) == 1, "a matrix norm has no frozen form")
    return vector_norm(call, x, ord, dim, keepdim)


@rule("normalize")
def normalize(
    call: TorchCall,
    input: Activation,
    p: float = 2,
    dim: Any = 1,
    eps: float = 1e-12,
    out: None = None,
) -> Activation:
    return functions.normalized(input, p, _axes(input, dim), eps)


@rule("rms_norm")
def rms_norm(
    call: TorchCall, input: Activation, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Activation:
    axes = _axes(input, np.arange(-np.size(normalized_shape), 0))
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    x = functions.rms_normalized(input, axes, eps)
    return x if weight is None else affine(x, constant(weight), name=x.builder.role("weight"))


def _axes(x: Activation, dims: Any) -> list[int]:
    require(dims is not None, "it must name the axes to reduce")
    return [x.sample_axis(axis) for axis in np.ravel(dims).tolist()]


FUNCTIONS.update({torch.linalg.vector_norm: vector_norm, torch.linalg.norm: linalg_norm})
_UNARY: dict[str, Rule] = {
    "abs": functions.absolute,
    "absolute": functions.absolute,
    "silu": functions.silu,
    "hardsigmoid": functions.hard_sigmoid,
    "hardswish": functions.hard_swish,
    "square": partial(functions.power, exponent=2),
    "sqrt": partial(functions.power, exponent=0.5),
    "rsqrt": partial(functions.power, exponent=-0.5),
    "reciprocal": functions.reciprocal,
}
for _name, _function in _UNARY.items():
    rule(_name)(partial(unary, _function))
rule("sigmoid")(partial(monotone, ops.Sigmoid))
rule("tanh")(partial(monotone, ops.Tanh))
rule("maximum")(partial(extreme, ops.Maximum))
rule("minimum")(partial(extreme, ops.Minimum))
rule("max")(partial(extreme_or_reduction, "max"))
rule("min")(partial(extreme_or_reduction, "min"))
