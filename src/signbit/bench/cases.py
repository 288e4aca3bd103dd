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
    is_binary: bool = True


_SHIFT: dict[str, Any] = {"stochastic": True, "shift_norm": True}
_IMAGES, _DIGITS = (50, 3, 32, 32), (100, 1, 28, 28)
_SMALL_IMAGES = (128, 3, 32, 32)
_BIREAL: dict[str, Any] = {"input_shape": _SMALL_IMAGES[1:], "classes": 10}
_SERIES: dict[str, Any] = {"convs_per_stage": 1, "kernel_size": 5, "input_shape": (20, 48)}
USUAL_CASES = {
    "Conv-128": Case(lambda: models.convnet(128), _IMAGES),
    "MLP-4096": Case(lambda: models.mlp(4096), _DIGITS),
    "Conv-32": Case(lambda: models.convnet(32, hidden=128), _SMALL_IMAGES),
    "Bi-Real-16": Case(lambda: models.birealnet(width=16, **_BIREAL), _SMALL_IMAGES),
    "ResNet-32-W1A2": Case(
        lambda: models.resnet(32, input_bits=2, end_bits=8), _SMALL_IMAGES, is_binary=False
    ),
    "Series-32": Case(lambda: models.convnet([32] * 4, hidden=(), **_SERIES), (64, 20, 48)),
    "MLP-256": Case(lambda: models.mlp(256), (64, 1, 28, 28)),
}
CASES = USUAL_CASES | {
    "Conv-128-shift": Case(lambda: models.convnet(128, **_SHIFT), _IMAGES, optim.ShiftAdaMax),
    "MLP-4096-shift": Case(lambda: models.mlp(4096, **_SHIFT), _DIGITS, optim.ShiftAdaMax),
    "MLP-4096-dropout": Case(lambda: models.mlp(4096, input_dropout=0.2, dropout=0.5), _DIGITS),
}
