"""From real measurements to the 8-bit values that a first layer takes."""

from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from signbit.errors import require
from signbit.nn.channels import per_channel


class Quantize(torch.nn.Module):
    """Map each channel's range from `low` to `high` onto the whole numbers from 0 to 255.

    >>> net = torch.nn.Sequential(Quantize.fit(x_train), signbit.models.mlp(input_shape=(13,)))

    It computes `clamp(round(x * scale + offset), 0, 255)`, and has no gradient. `low` and `high`
    are numbers, or have one for each channel. A channel with `low == high` is always 128.
    """

    scale: Tensor
    offset: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__()
        low, high = (np.atleast_1d(np.asarray(end, np.float64)) for end in (low, high))
        require(
            low.ndim == high.ndim == 1 and (len(low) == len(high) or 1 in (len(low), len(high))),
            f"low and high need one number a channel, not shapes {low.shape} and {high.shape}.",
        )
        require(
            np.isfinite(low).all() and np.isfinite(high).all() and (low <= high).all(),
            "low and high must be finite, and low no more than high. Check the data for NaN.",
        )
        varies = high - low > 255 / float(np.finfo(np.float32).max)
        scale = (varies * 255 / np.where(varies, high - low, 1)).astype(np.float32)
        offset = np.where(varies, -low * scale, 128).astype(np.float32)
        self.register_buffer("scale", torch.from_numpy(scale))
        self.register_buffer("offset", torch.from_numpy(offset))

    @classmethod
    def fit(cls, x: ArrayLike, outliers: float = 0.0) -> Self:
        """Take the ranges from samples (N, C, ...), less the share `outliers` at either end."""
        x = np.asarray(x)
        require(x.ndim >= 2 and x.size, f"samples must have shape (N, C, ...), not {x.shape}.")
        require(0 <= outliers < 0.5, f"outliers must be in [0, 0.5), not {outliers}.")
        axes = (0, *range(2, x.ndim))
        low, high = np.quantile(x, [outliers, 1 - outliers], axes, method="nearest")
        # A rare flag is all outliers, and would be lost.
        rare = low == high
        return cls(np.where(rare, x.min(axes), low), np.where(rare, x.max(axes), high))

    def forward(self, x: Tensor) -> Tensor:
        """Whole numbers from 0 to 255, as floats."""
        x = x.detach()
        return (x * per_channel(self.scale, x) + per_channel(self.offset, x)).round().clamp(0, 255)
