"""A layer's two gradients from real operands, by torch's own kernels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from signbit.graph.tensor import Window


def gradients(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    wanted: tuple[bool, bool],
    window: Window,
    groups: int,
    padding_value: int,
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of the input and of the weights, where they are wanted."""
    if window == Window() and groups == 1 and x.shape[2:] == (1, 1):  # a dense layer
        g = gradient.flatten(1)
        # Asking for float32 spares a pass over the largest tensor of the step.
        wide: Any = {"out_dtype": torch.float32} if g.is_cuda and g.element_size() < 4 else {}
        return (
            torch.mm(g, weight.flatten(1)).view(x.shape) if wanted[0] else None,
            torch.mm(g.T, x.flatten(1), **wide).view(weight.shape) if wanted[1] else None,
        )
    padded, padding = _padded(x, window, padding_value)
    for_x, for_weight, _ = torch.ops.aten.convolution_backward(
        *(gradient, padded, weight, None, window.stride, padding, window.dilation),
        *(False, (0, 0), groups, (*wanted, False)),
    )
    if wanted[0] and padded is not x:
        (top, left), (height, width) = window.before, x.shape[2:]
        for_x = for_x[:, :, top : top + height, left : left + width]
    return for_x if wanted[0] else None, for_weight if wanted[1] else None


def _padded(x: Tensor, window: Window, value: int) -> tuple[Tensor, tuple[int, int]]:
    """The input with the padding that torch's convolution cannot add, and that which it can."""
    if not value and window.before == window.after:
        return x, window.before
    return F.pad(x, window.edges, value=value), (0, 0)
