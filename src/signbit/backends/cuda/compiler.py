"""Compiling a kernel once, so that launching it is one cheap call.

Triton cannot name the 1-bit tensor-core instruction, but that instruction takes 256 bits exactly
where the int8 one takes 32 bytes, in registers and in shared memory alike. So a kernel is written
as an int8 product of packed bytes, and the instruction is exchanged in its PTX.
"""

import hashlib
import re
from typing import Any

from triton.runtime.cache import get_cache_manager

_INT8_TO_ONE_BIT = {
    r"(wgmma\.mma_async\.sync\.aligned\.m64n\d+)k32\.s32\.s8\.s8": r"\1k256.s32.b1.b1.and.popc",
    r"(mma\.sync\.aligned\.m16n8)k32\.row\.col(?:\.satfinite)?\.s32\.s8\.s8\.s32": (
        r"\1k256.row.col.s32.b1.b1.s32.and.popc"
    ),
}


def build(kernel: Any, *args: Any, **options: Any) -> Any:
    """The binary for arguments like these. `binary[x, y, z](*args)` launches it."""
    # A fused multiply-add would round once where the reference rounds twice.
    return kernel.warmup(*args, grid=(1,), enable_fp_fusion=False, **options)


def build_one_bit(kernel: Any, *args: Any, **options: Any) -> Any:
    """The same, with each product of two bytes in `tl.dot` replaced by `popcount(a & b)`."""
    ptx = build(kernel, *args, **options).asm["ptx"]
    for pattern, replacement in _INT8_TO_ONE_BIT.items():
        ptx = re.sub(pattern, replacement, ptx)
    if ".and.popc" not in ptx or ".s8.s8" in ptx:
        raise RuntimeError("this version of Triton emits an unknown form of int8 product")
    cache = get_cache_manager(hashlib.sha256(ptx.encode()).hexdigest())
    return build(kernel, *args, ir_override=cache.put(ptx, "one_bit.ptx"), **options)
