"""Compiling a training kernel for its shapes, and running it on torch's own threads.

Those spin between torch's ops, so threads of our own would fight them for cores.
"""

import ctypes
import functools
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from signbit.backends.cpu.training import memory, openmp
from signbit.compiler.codegen import Buffer, Builder, Target, llvm, targets
from signbit.compiler.codegen.ir import f32, f64, i16, i32, pointer, u8, u16, u32, u64
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.memory import Constants, Scratch

_ELEMENTS = {
    torch.float32: f32,
    torch.float64: f64,
    torch.uint8: u8,
    torch.int16: i16,
    torch.uint16: u16,
    torch.int32: i32,
    torch.uint32: u32,
}
_CYCLES_WORTH_A_THREAD = 10_000
_TICKET, _PARTS, _CONSTANTS, _SCRATCH, _ARGUMENTS = range(5)

Argument = Tensor | int | None


@dataclass(frozen=True)
class _Compiled:
    work: Callable[..., None]
    constants: np.ndarray
    constants_address: int
    scratch_bytes: int


def parts_for(cycles: float) -> int:
    """How many threads should share a job of about this length."""
    return max(1, min(torch.get_num_threads(), int(cycles) // _CYCLES_WORTH_A_THREAD))


def launch(kernel: Callable[..., None], shape: Hashable, *arguments: Argument, parts: int) -> None:
    """Run `kernel(context, shape, *arguments)`, with tensors as buffers and numbers as indices."""
    types: tuple[object, ...] = tuple(
        x.dtype if isinstance(x, Tensor) else type(x) for x in arguments
    )
    compiled = _compile(kernel, shape, types, targets.host())
    size = parts * compiled.scratch_bytes
    scratch = memory.empty((size,), np.uint8) if size else None
    cells = [x.data_ptr() if isinstance(x, Tensor) else x or 0 for x in (scratch, *arguments)]
    job = (ctypes.c_uint64 * (_SCRATCH + len(cells)))(0, parts, compiled.constants_address, *cells)
    if parts == 1:
        compiled.work(job)
    elif run_on_torch_threads := openmp.parallel():
        run_on_torch_threads(compiled.work, job, torch.get_num_threads(), 0)
    else:
        with ThreadPoolExecutor(parts) as pool:
            list(pool.map(compiled.work, [job] * parts))


@functools.lru_cache(maxsize=1024)
def _compile(
    kernel: Callable[..., None], shape: Hashable, types: tuple[object, ...], target: Target
) -> _Compiled:
    """A function that every thread calls with the job, and that claims parts until none is left."""
    k, constants = Builder(target, kernel.__name__, exported=True), Constants(target)
    job = k.buffer_parameter(u64)
    addresses = job.view(pointer)
    with k.forever():
        part, parts = k.atomic_add(job.at(_TICKET), 1), job[_PARTS]
        k.leave_if(part >= parts)
        scratch = Scratch(Buffer(addresses[_SCRATCH], u8), part, parts)
        arguments = [
            Buffer(addresses[cell], _ELEMENTS[kind])
            if isinstance(kind, torch.dtype)
            else (job[cell] if kind is int else None)
            for cell, kind in enumerate(types, start=_ARGUMENTS)
        ]
        start = Buffer(addresses[_CONSTANTS], u8)
        kernel(
            Context(k, constants, start, part=part, parts=parts, scratch=scratch), shape, *arguments
        )
    work, joined = llvm.load([k.function], target).function(kernel.__name__), constants.joined()
    return _Compiled(work, joined, joined.ctypes.data, scratch.size)
