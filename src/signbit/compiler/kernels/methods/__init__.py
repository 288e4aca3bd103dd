"""The ways to multiply a window of input by a block of filters. The cheapest one runs."""

from collections.abc import Iterable

from signbit.compiler.codegen import Target
from signbit.compiler.kernels.methods.base import ConvShape, Method
from signbit.compiler.kernels.methods.bit_planes import (
    CountedPlanes,
    PopcountPlanes,
    ShufflePlanes,
    SlicedPlanes,
)
from signbit.compiler.kernels.methods.bit_slices import BitSlices
from signbit.compiler.kernels.methods.byte_counts import ByteCounts
from signbit.compiler.kernels.methods.byte_dot import (
    ByteDot,
    PairedByteDot,
    ShortDot,
    SignedByteDot,
)
from signbit.compiler.kernels.methods.byte_pairs import BytePairs
from signbit.compiler.kernels.methods.columns import (
    ByteDistance,
    ColumnDot,
    HalvesDot,
    PackedHalvesDot,
    VectorDot,
)
from signbit.compiler.kernels.methods.depthwise import Depthwise, IntegerDepthwise, SignedDepthwise
from signbit.compiler.kernels.methods.multiply import IntegerMultiply, Multiply, SignedAdd
from signbit.compiler.kernels.methods.popcount import Popcount
from signbit.compiler.kernels.methods.shuffle import Shuffle
from signbit.compiler.kernels.methods.staged import StagedMethod
from signbit.compiler.kernels.methods.staged_depthwise import SlicedDepthwise, SlidingDepthwise

__all__ = [
    "METHODS",
    "ConvShape",
    "Method",
    "Multiply",
    "Popcount",
    "Shuffle",
    "StagedMethod",
    "choose",
]

METHODS: tuple[type[Method], ...] = (
    *(Depthwise, SignedDepthwise, IntegerDepthwise, SlidingDepthwise, SlicedDepthwise),
    *(Popcount, Shuffle, BitSlices, ByteCounts),
    *(PopcountPlanes, ShufflePlanes, SlicedPlanes, CountedPlanes),
    *(ColumnDot, HalvesDot, PackedHalvesDot, ByteDistance, VectorDot),
    *(ByteDot, SignedByteDot, PairedByteDot, ShortDot, BytePairs),
    *(Multiply, SignedAdd, IntegerMultiply),
)


def choose(target: Target, shape: ConvShape, among: Iterable[type[Method]] = METHODS) -> Method:
    """The method that costs least, or the first of those that cost the same."""
    candidates = (method(target, shape) for method in among if method.accepts(target, shape))
    return min(candidates, key=lambda method: method.cost())
