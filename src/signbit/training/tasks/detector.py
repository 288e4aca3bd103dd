"""An anomaly detector: a denoising autoencoder on a sample's features.

It learns to restore normal samples' features from noisy copies, and so pulls whatever it is given
toward normal ones. The score is how far it moves a sample. Unlike a bottleneck, the noise needs
no size fitted to the data.
"""

import math

import numpy as np
import torch
from torch import Tensor

from signbit.data.storage import chunks
from signbit.graph.ports import THRESHOLD
from signbit.training.tasks.features import features_for
from signbit.training.tasks.rescale import Rescale
from signbit.training.tasks.task import Network

NOISE = 0.5  # in standard deviations of each feature
_FITTED_VALUES = 2**24  # features are standardised on evenly spaced samples that hold so many
_ROUNDING = 1e-4  # keeps the score that sets the threshold below it, however a device sums


class Detector(torch.nn.Module):
    """Gives each sample's mean squared error of restoration, times `scale`."""

    scale: Tensor

    def __init__(self, build: Network, x: np.ndarray, rows: np.ndarray) -> None:
        super().__init__()
        sample = x[rows[:: math.ceil(len(rows) * x[0].size / _FITTED_VALUES)]]
        self.features = features_for(sample)
        values = _applied(self.features, sample).astype(np.float64)
        deviations = values.std(0)
        if x.ndim > 3:  # pixels share a unit, and those that hardly vary must not be magnified
            deviations = np.full_like(deviations, deviations.mean())
        deviations[deviations == 0] = 1
        self.standardize = Rescale(1 / deviations, -values.mean(0) / deviations)
        clean = (values - values.mean(0)) / deviations
        noisy = clean + NOISE * np.random.default_rng(0).standard_normal(clean.shape)
        self.restore = build(noisy.astype(np.float32), np.arange(len(noisy)), noisy.shape[1])
        self.register_buffer("scale", torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        clean = self.standardize(self.features(x))
        given = clean + NOISE * torch.randn_like(clean) if self.training else clean
        errors = self.restore(given).float() - clean
        return (errors * errors).mean(1, keepdim=True) * self.scale

    def set_threshold(self, normal: np.ndarray, passing: int) -> None:
        """Scale the scores so that `passing` of these samples score above `THRESHOLD`."""
        self.scale.fill_(1)
        scores = np.sort(_applied(self.eval(), normal, self.scale.device)[:, 0])
        self.scale.fill_(THRESHOLD / (max(scores[-1 - passing], 1e-12) * (1 + _ROUNDING)))


def _applied(net: torch.nn.Module, x: np.ndarray, device: torch.device | None = None) -> np.ndarray:
    with torch.no_grad():
        parts = (net(torch.tensor(chunk, device=device).float()) for chunk in chunks(x))
        return torch.cat(list(parts)).numpy(force=True)
