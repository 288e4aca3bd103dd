"""The ways to multiply a window of input by a block of filters, and the rule that picks one."""

from signbit.codegen import Target
from signbit.graph import Kind, Tensor, ops
from signbit.graph.limits import MAX_EXACT
from signbit.kernels.layout import Storage
from signbit.kernels.methods.base import Method
from signbit.kernels.methods.bit_slices import BitSlices
from signbit.kernels.methods.byte_dot import ByteDot
from signbit.kernels.methods.byte_pairs import BytePairs
from signbit.kernels.methods.depthwise import Depthwise, SignedDepthwise
from signbit.kernels.methods.multiply import Multiply, SignedAdd
from signbit.kernels.methods.popcount import Popcount
from signbit.kernels.methods.shuffle import Shuffle

__all__ = ["Method", "Multiply", "Popcount", "Shuffle", "choose"]

# Weights up to this many stay in the second-level cache even as floats, which need no unpacking.
_FEW_WEIGHTS = 2**16


def choose(
    target: Target, op: ops.Conv, source: Tensor, result: Tensor, samples: int, pooled: int = 1
) -> tuple[type[Method], Storage]:
    """The fastest method for a layer's shape, and how it wants its input stored."""
    native, is_whole = Storage.of(source.kind), result.kind is Kind.INT
    keeps_bits = op.is_binary and (target.lanes == 1 or op.weights.size > _FEW_WEIGHTS)
    if op.groups == op.filters == source.channels > 1:
        return (SignedDepthwise if keeps_bits else Depthwise), native
    if is_whole and native is Storage.BITS:
        if target.lanes == 1 and BitSlices.suits(op, pooled):
            return BitSlices, native
        positions = samples * result.size // op.filters
        shuffles = op.groups == 1 and Shuffle.suits(target, op.filters, op.fan_in, positions)
        return (Shuffle if shuffles else Popcount), native
    if is_whole and "multiply_pairs" in target.special:
        return ByteDot, native
    if is_whole and target.lanes == 1 and op.groups == 1:
        return BytePairs, native
    # Vector code converts bytes once, ahead of the layer; a microcontroller has no room for that.
    stays_bytes = target.lanes == 1 or (is_whole and 255 * op.fan_in > MAX_EXACT)
    storage = native if native is Storage.BYTES and stays_bytes else Storage.FLOATS
    return (SignedAdd if keeps_bits and SignedAdd.suits(target, op) else Multiply), storage
