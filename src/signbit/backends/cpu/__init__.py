"""From graph to program: steps, layouts, buffers, kernel choice and threads."""

from signbit.backends.cpu.executor import CpuExecutor

__all__ = ["CpuExecutor"]
