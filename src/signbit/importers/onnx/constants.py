"""Nodes whose inputs are all constants, computed in NumPy.

They prepare weights and shapes. Whatever can outgrow its inputs reserves its size first.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import AttributeProto

from signbit.errors import SignbitError, require
from signbit.importers.builder.activation import position
from signbit.importers.onnx import rounding
from signbit.importers.onnx.call import NodeCall
from signbit.importers.onnx.storage import dtype_of

Shape = tuple[int, ...]
Folder = Callable[[NodeCall], Any]


def evaluate(call: NodeCall) -> np.ndarray:
    """The node's result."""
    op_type = call.node.op_type
    if op_type in POINTWISE:
        shapes = [value.shape for value in call.inputs if isinstance(value, np.ndarray)]
        call.storage.reserve(np.broadcast_shapes(*shapes))
        return np.asarray(POINTWISE[op_type](call))
    if op_type in RESHAPES:
        call.storage.reserve(call.constant().shape)  # it copies a transposed array
        return call.constant().reshape(RESHAPES[op_type](call, call.constant().shape))
    require(op_type in OTHERS, "it is supported on activations, but its inputs are constants")
    return np.asarray(OTHERS[op_type](call))


def _apply(function: Callable[..., Any], arity: int = 1) -> Folder:
    def fold(call: NodeCall) -> Any:
        require(len(call.inputs) == arity, f"it takes {arity} inputs, not {len(call.inputs)}")
        return function(*map(call.constant, range(arity)))

    return fold


def _fold_over(function: Callable[..., Any]) -> Folder:
    return lambda call: functools.reduce(function, map(call.constant, range(len(call.inputs))))


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _clip(call: NodeCall) -> np.ndarray:
    x = call.constant()
    return np.clip(x, call.scalar(1, "min", -np.inf), call.scalar(2, "max", np.inf)).astype(x.dtype)


def _quant(call: NodeCall) -> np.ndarray:
    return rounding.quantizer(call)(call.floats(0))


def _quantize(call: NodeCall) -> np.ndarray:
    zero_point, low, high = rounding.linear_zero_point(call)
    scale, shift = _along_axis(call, zero_point)
    return np.clip(np.rint(call.floats(0) / scale) + shift, low, high).astype(zero_point.dtype)


def _dequantize(call: NodeCall) -> np.ndarray:
    scale, shift = _along_axis(call, call.constant(2) if call.has(2) else np.zeros(()))
    return (call.constant().astype(np.float32) - shift) * scale


def _along_axis(call: NodeCall, zero_point: np.ndarray) -> list[np.ndarray]:
    """The scale and zero point of a QuantizeLinear or its inverse, shaped to broadcast."""
    x, scale = call.constant(), call.floats(1)
    require(
        not call.attribute("block_size", 0),
        "its attribute 'block_size' is not supported. Use one scale a tensor or a channel",
    )
    call.storage.reserve(x.shape)
    shape = [1] * x.ndim
    if scale.size > 1:
        axis = position(call.attribute("axis", 1), x.ndim)
        shape[axis] = x.shape[axis]
    vectors = np.broadcast_arrays(scale.ravel(), zero_point.astype(np.float32).ravel())
    return [vector.reshape(shape) for vector in vectors]


def _reshape(call: NodeCall, shape: Shape) -> Shape:
    copies = not call.attribute("allowzero", 0)
    wanted = call.integers("shape", 1)
    target = [shape[i] if n == 0 and copies and i < len(shape) else n for i, n in enumerate(wanted)]
    if target.count(-1) == 1 and 0 not in target:
        target[target.index(-1)] = math.prod(shape) // -math.prod(target)
    require(
        math.prod(target) == math.prod(shape) and min(target, default=0) >= 0,
        f"it cannot give its input the shape {wanted}",
    )
    return tuple(target)


def _flatten(call: NodeCall, shape: Shape) -> Shape:
    axis = call.attribute("axis", 1)
    return math.prod(shape[:axis]), math.prod(shape[axis:])


def _squeeze(call: NodeCall, shape: Shape) -> Shape:
    axes = {position(axis, len(shape)) for axis in call.integers("axes", 1)}
    require(all(shape[axis] == 1 for axis in axes), "it squeezes an axis longer than 1")
    return tuple(n for axis, n in enumerate(shape) if (axis not in axes if axes else n != 1))


def _unsqueeze(call: NodeCall, shape: Shape) -> Shape:
    axes, result = call.integers("axes", 1), list(shape)
    for axis in sorted(position(axis, len(shape) + len(axes)) for axis in axes):
        result.insert(axis, 1)
    return tuple(result)


def _constant(call: NodeCall) -> np.ndarray:
    for name, kind, dtype in (
        ("value_float", AttributeProto.FLOAT, np.float32),
        ("value_floats", AttributeProto.FLOATS, np.float32),
        ("value_int", AttributeProto.INT, np.int64),
        ("value_ints", AttributeProto.INTS, np.int64),
    ):
        if (value := call.find(name, kind)) is not None:
            return np.array(value, dtype)
    if (tensor := call.find("value", AttributeProto.TENSOR)) is None:
        raise SignbitError("it holds no dense tensor of numbers")
    return call.storage.array(tensor)


def _constant_of_shape(call: NodeCall) -> np.ndarray:
    shape, tensor = call.integers("shape", 0), call.find("value", AttributeProto.TENSOR)
    call.storage.reserve(shape)
    return np.full(shape, np.float32(0) if tensor is None else call.storage.array(tensor).flat[0])


def _expand(call: NodeCall) -> np.ndarray:
    shape = np.broadcast_shapes(call.constant().shape, call.integers("shape", 1))
    call.storage.reserve(shape)
    return np.broadcast_to(call.constant(), shape)


def _concat(call: NodeCall) -> np.ndarray:
    parts = [call.constant(index) for index in range(len(call.inputs))]
    call.storage.reserve([sum(part.size for part in parts)])
    return np.concatenate(parts, call.attribute("axis", 0))


def _gather(call: NodeCall) -> np.ndarray:
    x, indices = call.constant(), call.constant(1)
    axis = position(call.attribute("axis", 0), x.ndim)
    call.storage.reserve(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    return np.take(x, indices, axis)


def slices(call: NodeCall, rank: int) -> tuple[slice, ...]:
    """What a Slice node takes along each axis."""
    starts, ends = call.integers("starts", 1), call.integers("ends", 2)
    axes = call.integers("axes", 3) or range(len(starts))
    steps = call.integers("steps", 4) or [1] * len(starts)
    index = [slice(None)] * rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        index[position(axis, rank)] = slice(start, end, step)
    return tuple(index)


def _reduce(function: Callable[..., Any]) -> Folder:
    def fold(call: NodeCall) -> np.ndarray:
        x, axes = call.constant(), call.integers("axes", 1)
        call.storage.reserve(x.shape)
        if not axes and call.attribute("noop_with_empty_axes", 0):
            return x
        keep = bool(call.attribute("keepdims", 1))
        return function(x, axis=axes or None, keepdims=keep).astype(x.dtype)

    return fold


def shape_of(call: NodeCall, shape: Shape) -> np.ndarray:
    """What a Shape node gives for an input of `shape`."""
    return np.array(shape[call.attribute("start", 0) : call.attribute("end", len(shape))], np.int64)


# Each element of the result depends on one element of each input, after broadcasting.
POINTWISE: dict[str, Folder] = {
    "Abs": _apply(np.abs),
    "Add": _apply(np.add, 2),
    "And": _apply(np.logical_and, 2),
    "BipolarQuant": _apply(lambda x, scale: rounding.sign(x) * scale, 2),
    "Cast": lambda call: call.constant().astype(dtype_of(call.attribute("to", 0))),
    "Ceil": _apply(np.ceil),
    "Clip": _clip,
    "Div": _apply(_divide, 2),
    "Equal": _apply(np.equal, 2),
    "Exp": _apply(np.exp),
    "Floor": _apply(np.floor),
    "Greater": _apply(np.greater, 2),
    "GreaterOrEqual": _apply(np.greater_equal, 2),
    "Identity": NodeCall.constant,
    "IntQuant": _quant,
    "Less": _apply(np.less, 2),
    "LessOrEqual": _apply(np.less_equal, 2),
    "Log": _apply(np.log),
    "Max": _fold_over(np.maximum),
    "Min": _fold_over(np.minimum),
    "Mul": _apply(np.multiply, 2),
    "Neg": _apply(np.negative),
    "Not": _apply(np.logical_not),
    "Or": _apply(np.logical_or, 2),
    "Pow": _apply(lambda x, power: np.power(x, power).astype(x.dtype), 2),
    "Quant": _quant,
    "Reciprocal": _apply(np.reciprocal),
    "Relu": _apply(lambda x: np.maximum(x, 0)),
    "Round": _apply(np.rint),
    "Sigmoid": _apply(lambda x: 1 / (1 + np.exp(-x))),
    "Sign": _apply(np.sign),
    "Sqrt": _apply(np.sqrt),
    "Sub": _apply(np.subtract, 2),
    "Sum": _fold_over(np.add),
    "Tanh": _apply(np.tanh),
    "Trunc": _quant,
    "Where": _apply(np.where, 3),
    "Xor": _apply(np.logical_xor, 2),
}

# The shape of the result, from that of the input. Activations use these too.
RESHAPES: dict[str, Callable[[NodeCall, Shape], Shape]] = {
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
}

OTHERS: dict[str, Folder] = {
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DequantizeLinear": _dequantize,
    "Expand": _expand,
    "Gather": _gather,
    "QuantizeLinear": _quantize,
    "ReduceMax": _reduce(np.max),
    "ReduceMean": _reduce(lambda x, **how: np.sum(x, **how) / np.sum(np.ones_like(x), **how)),
    "ReduceMin": _reduce(np.min),
    "ReduceProd": _reduce(np.prod),
    "ReduceSum": _reduce(np.sum),
    "Shape": lambda call: shape_of(call, call.constant().shape),
    "Slice": lambda call: call.constant()[slices(call, call.constant().ndim)],
    "Transpose": lambda call: call.constant().transpose(call.integers("perm") or None),
}
