"""Checking a kernel's first results against the CPU.

Triton's interpreter cannot show a fault of its compiler or of a GPU, and one has given wrong sums
before. So each compiled kernel is checked once in a process, on a few samples of its first batch.
It is judged on its own input, so that rounding in an earlier layer cannot raise a false alarm.
"""

from collections.abc import Callable, Hashable

import numpy as np
import torch
import triton

from signbit.errors import require

SAMPLES = 3

_passed: set[Hashable] = set()


def check(kernel: Hashable, is_right: Callable[[], bool], what: str, remedy: str) -> None:
    """Refuse unless `is_right()`. `kernel` holds the device and all that the code depends on."""
    if kernel in _passed or _is_recording():
        return
    require(
        is_right(),
        f"on this GPU, with Triton {triton.__version__}, {what} gave other results than the CPU. "
        f"{remedy}, or install another version of Triton. Please report this.",
    )
    _passed.add(kernel)


def samples(tensor: torch.Tensor, count: int) -> np.ndarray:
    """A few of the first `count` samples, the first and last among them. This waits for the GPU."""
    chosen = np.unique(np.linspace(0, count - 1, SAMPLES, dtype=int))
    values = tensor.detach()[chosen.tolist()].cpu()
    return (values.float() if values.is_floating_point() else values).numpy()  # NumPy has no bf16


def _is_recording() -> bool:
    """While a CUDA graph is recorded, kernels do not run and nothing may be read back."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
