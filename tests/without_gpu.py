"""Checking Triton kernels on a machine with no GPU.

>>> with interpreted():  # launches run on CPU tensors
...     kernel[grid](x, y)
>>> with compiled_for(90) as binaries:  # launches compile, and run nothing
...     kernel[grid](x, y)
>>> assert "wgmma" in binaries[0].asm["ptx"]

Triton chooses between interpreting and compiling once, when it is imported. These switch for one
block, so both kinds of test share a process with those that use a real GPU.
"""

import functools
import types
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction, driver, interpreter

from signbit.backends.cuda import compiler, executor, first_run


class Launchable:
    """Stands in for a compiled kernel."""

    def __init__(self, launch, binary=None):
        self.launch = launch
        self.asm = binary.asm if binary else {}

    def __getitem__(self, grid):
        return functools.partial(self.launch, grid)


@contextmanager
def interpreted():
    """Run every kernel that the block launches in Triton's interpreter."""

    def rewritten(kernel):
        return interpreter.InterpretedFunction(kernel.fn)

    def run(kernel, *args, grid, warmup, **options):
        def launch(grid, *args, **options):
            # The interpreter patches only the modules that the kernel names, and its own library
            # functions name `triton.language.core`.
            patches = interpreter._patch_lang(tl.zeros.fn)
            try:
                rewritten(kernel).run(*args, grid=grid, warmup=False, **options)
            finally:
                patches.restore()

        return Launchable(launch) if warmup else launch(grid, *args, **options)

    def call(function, *args, **options):
        return rewritten(function).rewrite()(*args, **options)

    def bind(function, tensor, owner):  # for `x.sum()` and its kin
        return function if tensor is None else types.MethodType(function, tensor)

    with (
        mock.patch.multiple(JITFunction, create=True, run=run, __call__=call, __get__=bind),
        mock.patch.object(compiler, "build_one_bit", _interpreted_one_bit),
    ):
        yield


def _interpreted_one_bit(*args, **options):
    """Build a kernel in which `tl.dot` is a NumPy model of the 1-bit instruction."""
    binary = compiler.build(*args, **options)

    def and_popcount(a, b, total, *precision):
        both = a.data.view(np.uint8)[:, :, None] & b.data.view(np.uint8)[None]
        counts = np.bitwise_count(both).sum(1, dtype=np.int32)
        return interpreter.TensorHandle(total.data + counts, total.dtype)

    def launch(*args):
        with mock.patch.object(interpreter.interpreter_builder, "create_dot", and_popcount):
            binary.launch(*args)

    return Launchable(launch)


@contextmanager
def compiled_for(architecture):
    """Compile every kernel that the block launches, and give the list of distinct binaries."""
    binaries = []
    real_run = JITFunction.run

    def run(kernel, *args, grid, warmup, **options):
        binary = real_run(kernel, *args, grid=grid, warmup=True, **options)

        def launch(*args):
            if binary not in binaries:
                binaries.append(binary)

        return Launchable(launch, binary) if warmup else launch()

    absent_gpu = types.SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        get_current_device=lambda: f"sm_{architecture}",  # keeps its binaries apart from real ones
        get_current_stream=lambda device: 0,
    )
    with (
        mock.patch.object(driver, "_active", absent_gpu),
        mock.patch.object(JITFunction, "run", run),
        mock.patch.object(first_run, "check", lambda *args: None),  # there are no results
    ):
        yield binaries


@contextmanager
def pretended():
    """Let `GpuExecutor` run on the CPU. A replay repeats the recorded call in its buffers."""
    finish, recording = executor.GpuProgram.finish, []

    class Recording:
        def capture_begin(self, **options):
            recording.append(self)

        def capture_end(self):
            recording.pop()

        def replay(self):
            pass

    def recorded_finish(program, started):
        scores = finish(program, started)
        for graph in recording:
            graph.replay = lambda: list(map(torch.Tensor.copy_, scores, finish(program, started)))
        return scores

    idle = ("device", "graph", "stream", "Stream", "current_stream")
    with (
        interpreted(),
        mock.patch.object(executor.GpuProgram, "finish", recorded_finish),
        mock.patch.object(executor, "cuda_device", lambda name: torch.device("cpu")),
        mock.patch.object(executor, "driver"),
        mock.patch.object(torch.cuda, "CUDAGraph", Recording),
        mock.patch.object(torch.cuda, "get_device_capability", lambda device: (8, 0)),
        mock.patch.object(torch.Tensor, "is_cuda", True),
        mock.patch.multiple(torch.cuda, **dict.fromkeys(idle, mock.DEFAULT)),
    ):
        yield
