"""Whether a network is being written as ONNX, which has only plain arithmetic."""

import torch


def is_exporting() -> bool:
    """True under either of `torch.onnx.export`'s exporters."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()
