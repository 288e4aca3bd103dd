"""The operations of a frozen network. `graph/reference.py` says what each computes."""

from signbit.graph.ops.base import OPS, Bools, Floats, Op
from signbit.graph.ops.layout import Concat, Permute, Reshape, Softmax
from signbit.graph.ops.pointwise import Add, Affine, Clamp, PRelu, Quantize, Sigmoid, Threshold
from signbit.graph.ops.windows import AvgPool, Conv, MaxPool, Pad

__all__ = [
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
    "Op",
    "PRelu",
    "Pad",
    "Permute",
    "Quantize",
    "Reshape",
    "Sigmoid",
    "Softmax",
    "Threshold",
]
