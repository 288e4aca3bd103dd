"""Fixed features of a sample, for an anomaly detector. They freeze into the model.

A series' exact course is mostly chance, so a network that restored it would only measure how much
it swings, and would pass any anomaly that is calm. Its levels and its spectrum can be learnt.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from signbit import nn
from signbit.errors import require
from signbit.sizes import ceil_div
from signbit.training.networks import OUTLIERS

MAX_FEATURES = 4096
_IMAGE_SIDE = 16  # images are pooled down to about this
_LONGEST_FILTER = 48
_STRIDE = 3  # shares no factor with the periods of 2, 4, 8 and so on, so it meets every phase


def features_for(x: np.ndarray) -> torch.nn.Module:
    """A module that turns samples like these into vectors."""
    module: torch.nn.Module = torch.nn.Flatten()
    if x.ndim == 3 and x.shape[2] >= 8:
        module = SeriesFeatures(x)
    elif x.ndim == 4:
        size = [ceil_div(side, _IMAGE_SIDE) for side in x.shape[2:]]
        module = torch.nn.Sequential(torch.nn.AvgPool2d((size[0], size[1])), module)
    count = module(torch.tensor(x[:1]).float()).shape[1]
    require(
        count <= MAX_FEATURES,
        f"a sample gives {count:,} features, past the limit of {MAX_FEATURES:,} for anomaly "
        "detection. Leave some columns or channels out.",
    )
    return module


class SeriesFeatures(torch.nn.Module):
    """Each channel's mean, highest and lowest value, and its amplitude in half-octave bands.

    Sums are of whole numbers, so that every device finds the same features.
    """

    filters: Tensor

    def __init__(self, x: np.ndarray) -> None:
        super().__init__()
        self.quantize: torch.nn.Module = torch.nn.Identity()
        if x.dtype != np.uint8:
            usual = nn.Quantize.fit(x, OUTLIERS)
            usual.scale, usual.offset = usual.scale / 2, usual.offset / 2 + 64  # room for anomalies
            self.quantize = usual
        bank = _band_filters(min(_LONGEST_FILTER, x.shape[2] // 2))
        self.register_buffer("filters", torch.tensor(np.tile(bank, (x.shape[1], 1))[:, None]))

    def forward(self, x: Tensor) -> Tensor:
        x = self.quantize(x)
        with torch.autocast(x.device.type, enabled=False):
            bands = functional.conv1d(x, self.filters, stride=_STRIDE, groups=x.shape[1])
        # The root keeps a fall in amplitude about as visible as a rise.
        amplitudes = bands.relu().sum(2).sqrt()
        return torch.cat([x.sum(2), x.amax(2), x.amin(2), amplitudes], 1)


def _band_filters(length: int) -> np.ndarray:
    """Gabor filters of small whole numbers. Each is odd, and so ignores a steady level."""
    periods = 2 ** np.arange(1, np.log2(length) + 0.01, 0.5)[:, None]
    times = np.arange(length) - (length - 1) / 2
    filters = np.sin(2 * np.pi * times / periods) * np.exp(-0.5 * (times / periods) ** 2)
    return np.rint(15 * filters / np.abs(filters).max(1, keepdims=True)).astype(np.float32)
