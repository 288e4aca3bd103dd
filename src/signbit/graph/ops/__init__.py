"""The operations of a frozen network. `graph/reference.py` says what each computes."""

from signbit.graph.ops.base import OPS, Bools, Floats, Op
from signbit.graph.ops.layout import Concat, Permute, Reshape, Softmax
from signbit.graph.ops.pairs import Add, Maximum, Minimum, Multiply
from signbit.graph.ops.pointwise import (
    Affine,
    Clamp,
    PRelu,
    Quantize,
    Reciprocal,
    Sigmoid,
    Sqrt,
    Tanh,
    Threshold,
)
from signbit.graph.ops.windows import CORRECTION, AvgPool, Conv, MaxPool, Pad

__all__ = [
    "CORRECTION",
    "OPS",
    "Add",
    "Affine",
    "AvgPool",
    "Bools",
    "Clamp",
    "Concat",
    "Conv",
    "Floats",
    "MaxPool",
    "Maximum",
    "Minimum",
    "Multiply",
    "Op",
    "PRelu",
    "Pad",
    "Permute",
    "Quantize",
    "Reciprocal",
    "Reshape",
    "Sigmoid",
    "Softmax",
    "Sqrt",
    "Tanh",
    "Threshold",
]
