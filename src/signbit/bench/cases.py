"""The training steps that are timed, on any device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from signbit import models, optim


@dataclass(frozen=True)
class Case:
    """A network with its batch and optimiser."""

    build: Callable[[], torch.nn.Module]
    batch_shape: tuple[int, ...]
    optimizer: type[optim.Adam | optim.ShiftAdaMax] = optim.Adam


_SHIFT: dict[str, Any] = {"stochastic": True, "shift_norm": True}
_IMAGES, _DIGITS = (50, 3, 32, 32), (100, 1, 28, 28)
CASES = {
    "Conv-128": Case(lambda: models.convnet(128), _IMAGES),
    "MLP-4096": Case(lambda: models.mlp(4096), _DIGITS),
    "Conv-128-shift": Case(lambda: models.convnet(128, **_SHIFT), _IMAGES, optim.ShiftAdaMax),
    "MLP-4096-shift": Case(lambda: models.mlp(4096, **_SHIFT), _DIGITS, optim.ShiftAdaMax),
    "MLP-4096-dropout": Case(lambda: models.mlp(4096, input_dropout=0.2, dropout=0.5), _DIGITS),
}
