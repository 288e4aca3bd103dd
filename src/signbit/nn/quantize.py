"""From real measurements to the 8-bit values that a first layer takes."""

import math
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from signbit.errors import require
from signbit.nn.channels import per_channel

# The bulk of a channel is its distinct values, less this share at either end. A stray is a value
# that lies further from the bulk than so many times its width.
_TAILS, _STRAY_DISTANCE = 0.02, 2
_STRAY_MARGIN = 0.05  # the share of the range that sets strays apart from the other values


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
        """Take the ranges from samples (N, C, ...), less the share `outliers` at either end.

        Unless `outliers` is 0, values far from all the rest, such as -9999 for a failed reading,
        are passed over too, however often they occur.
        """
        x = np.asarray(x)
        require(x.ndim >= 2 and x.size, f"samples must have shape (N, C, ...), not {x.shape}.")
        require(0 <= outliers < 0.5, f"outliers must be in [0, 0.5), not {outliers}.")
        axes = (0, *range(2, x.ndim))
        low, high = np.quantile(x, [outliers, 1 - outliers], axes, method="nearest")
        # A rare flag is all outliers, and would be lost.
        rare = low == high
        low, high = np.where(rare, x.min(axes), low), np.where(rare, x.max(axes), high)
        if outliers:
            floor, ceiling = np.transpose([_without_strays(each) for each in x.swapaxes(0, 1)])
            low, high = np.clip([low, high], floor, ceiling)
        return cls(low, high)

    def forward(self, x: Tensor) -> Tensor:
        """Whole numbers from 0 to 255, as floats."""
        x = x.detach()
        return (x * per_channel(self.scale, x) + per_channel(self.offset, x)).round().clamp(0, 255)


def _without_strays(channel: np.ndarray) -> tuple[float, float]:
    """A range a little wider than that of a channel's ordinary values."""
    values = np.unique(channel).astype(np.float64)
    if len(values) < 3 or not np.isfinite(values).all():
        return -np.inf, np.inf
    tail = math.ceil(_TAILS * len(values))
    first, last = values[tail], values[-1 - tail]
    reach = _STRAY_DISTANCE * max(last - first, np.diff(values).min())
    ordinary = values[(first - reach <= values) & (values <= last + reach)]
    margin = _STRAY_MARGIN * (ordinary[-1] - ordinary[0])
    return ordinary[0] - margin, ordinary[-1] + margin
