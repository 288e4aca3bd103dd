"""The ways to multiply a window of input by a block of filters. The cheapest one runs."""

from collections.abc import Iterable

from signbit.compiler.codegen import Target
from signbit.compiler.kernels.methods.base import ConvShape, Method
from signbit.compiler.kernels.methods.bit_planes import PopcountPlanes, ShufflePlanes, SlicedPlanes
from signbit.compiler.kernels.methods.bit_slices import BitSlices
from signbit.compiler.kernels.methods.byte_dot import (
    ByteDot,
    PairedByteDot,
    ShortDot,
    SignedByteDot,
)
from signbit.compiler.kernels.methods.byte_pairs import BytePairs
from signbit.compiler.kernels.methods.depthwise import Depthwise, IntegerDepthwise, SignedDepthwise
from signbit.compiler.kernels.methods.multiply import IntegerMultiply, Multiply, SignedAdd
from signbit.compiler.kernels.methods.popcount import Popcount
from signbit.compiler.kernels.methods.shuffle import Shuffle

__all__ = ["METHODS", "ConvShape", "Method", "Multiply", "Popcount", "Shuffle", "choose"]

METHODS: tuple[type[Method], ...] = (
    *(Depthwise, SignedDepthwise, IntegerDepthwise),
    *(Popcount, Shuffle, BitSlices),
    *(PopcountPlanes, ShufflePlanes, SlicedPlanes),
    *(ByteDot, SignedByteDot, PairedByteDot, ShortDot, BytePairs),
    *(Multiply, SignedAdd, IntegerMultiply),
)


def choose(target: Target, shape: ConvShape, among: Iterable[type[Method]] = METHODS) -> Method:
    """The method that costs least, or the first of those that cost the same."""
    candidates = (method(target, shape) for method in among if method.accepts(target, shape))
    return min(candidates, key=lambda method: method.cost())
