"""From graph to program: steps, layouts, buffers, kernel choice and threads."""

from signbit.runtime.executor import CpuExecutor

__all__ = ["CpuExecutor"]
