"""What every front end builds a graph with.

A `Builder` collects ops as the source runs them, and folds them at the end. The functions here take
and return an `Activation`, with axes and broadcasting as a sample has them in the source.
"""

from signbit.importers.builder.activation import Activation
from signbit.importers.builder.arithmetic import (
    affine,
    clamp,
    counted,
    prelu,
    quantized,
    rounded,
    shifted,
)
from signbit.importers.builder.core import Builder
from signbit.importers.builder.layers import concat, convolve, dense, pad, pool, reduce, softmax
from signbit.importers.builder.pairs import add, multiply

__all__ = [
    "Activation",
    "Builder",
    "add",
    "affine",
    "clamp",
    "concat",
    "convolve",
    "counted",
    "dense",
    "multiply",
    "pad",
    "pool",
    "prelu",
    "quantized",
    "reduce",
    "rounded",
    "shifted",
    "softmax",
]
