"""Rounding to powers of two inside a kernel."""

import triton
import triton.language as tl


@triton.jit
def ap2(x):
    """`signbit.nn.ap2` for float32, by the same steps."""
    denormal = tl.abs(x) < 2.0**-126
    bits = tl.where(denormal, x * 2.0**23, x).to(tl.int32, bitcast=True)
    rounded = ((bits + 0x4AFB0C) & -0x800000).to(tl.float32, bitcast=True)
    return tl.where(x != x, x, tl.where(denormal, rounded * 2.0**-23, rounded))
