"""Generated code loads and runs wherever the process has room for it, in every object format."""

import ctypes
import mmap
import platform
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from signbit.compiler.codegen import Builder, llvm, targets
from signbit.compiler.codegen.ir import f32

TRIPLES = {
    "x86_64": ["x86_64-unknown-linux-gnu", "x86_64-apple-darwin", "x86_64-pc-windows-msvc"],
    "aarch64": ["aarch64-unknown-linux-gnu", "arm64-apple-darwin", "aarch64-pc-windows-msvc"],
}
LARGE_ARRAY = 5 * 2**30  # further than an instruction of either chip reaches
LARGEST_GAP = 8  # in pages: enough for a small function and its constants together


def reserve(size):
    """Take addresses, but no memory, and return the first."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_long]
    address = libc.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    assert address != -1
    return address


def leave_one_gap_above_a_large_array(pages):
    """Linux fills the highest gap first, so what does not fit in this one goes below the array."""
    size = pages * mmap.PAGESIZE
    array = reserve(LARGE_ARRAY + size)
    for filler in (2**26, 2**18, mmap.PAGESIZE):
        while reserve(filler) > array:
            pass
    ctypes.CDLL(None).munmap(ctypes.c_size_t(array + LARGE_ARRAY), ctypes.c_size_t(size))


def store_constants(constants, target):
    """Load and run a function that copies from its object file's section of constants."""
    k = Builder(target, "store", exported=True)
    # Windows reads its first argument from the register of Linux's fourth, so all four are alike.
    output, *_ = [k.buffer_parameter(f32) for _ in range(4)]
    output[0] = k.constant(constants, f32.vector(len(constants)))
    stored = np.zeros(len(constants), np.float32)
    llvm.load([k.function], target).function("store")(*[stored.ctypes.data] * 4)
    return tuple(stored)


def load_beside_large_arrays(triple):
    target = replace(targets.host(), triple=triple)
    for pages in range(1, LARGEST_GAP + 1):
        leave_one_gap_above_a_large_array(pages)
        constants = (1.5, 2.5, 3.5, pages + 0.25)
        assert store_constants(constants, target) == constants


@pytest.mark.skipif(sys.platform != "linux", reason="arranges memory as Linux hands it out")
@pytest.mark.parametrize("triple", TRIPLES.get(platform.machine(), []))
def test_code_reaches_its_constants_beside_a_large_array(triple):
    # In a process of its own, because LLVM aborts when it cannot reach them.
    done = subprocess.run([sys.executable, __file__, triple], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    load_beside_large_arrays(sys.argv[1])
