"""The operations of a frozen network. `graph/reference.py` says what each computes."""

from signbit.graph.ops.base import OPS, Bools, Floats, Op
from signbit.graph.ops.layout import Concat, PackBits, Permute, ReduceChannels, Reshape, Softmax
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
from signbit.graph.ops.resampling import DepthToSpace, Gather, Resize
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
    "DepthToSpace",
    "Floats",
    "Gather",
    "MaxPool",
    "Maximum",
    "Minimum",
    "Multiply",
    "Op",
    "PRelu",
    "PackBits",
    "Pad",
    "Permute",
    "Quantize",
    "Reciprocal",
    "ReduceChannels",
    "Reshape",
    "Resize",
    "Sigmoid",
    "Softmax",
    "Sqrt",
    "Tanh",
    "Threshold",
]
