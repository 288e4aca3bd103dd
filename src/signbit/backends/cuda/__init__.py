"""Triton kernels for NVIDIA GPUs, and the executor that runs a frozen graph on them."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from signbit.backends.cuda.executor import GpuExecutor

__all__ = ["GpuExecutor"]


def __getattr__(name: str) -> Any:
    # The executor imports Triton, which importing a sibling module must not require.
    if name != "GpuExecutor":
        raise AttributeError(f"module 'signbit.backends.cuda' has no attribute {name!r}")
    from signbit.backends.cuda.executor import GpuExecutor

    return GpuExecutor
