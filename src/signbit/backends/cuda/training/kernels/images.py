"""Tensors of shape (N, C, H, W) that lie in memory as (N, H, W, C)."""

from collections.abc import Sequence

import torch
from torch import Tensor


def channels_last(images: Tensor) -> Tensor:
    """`images` in the kernels' layout, copied only if they are in another."""
    return images.contiguous(memory_format=torch.channels_last)


def empty_images(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """New images in the kernels' layout."""
    return torch.empty(shape, dtype=dtype, device=device, memory_format=torch.channels_last)
