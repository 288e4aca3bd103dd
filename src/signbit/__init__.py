"""Train binary neural networks and run them as bit operations.

>>> model = signbit.freeze(net, example)
>>> model.save("net.safetensors")
>>> signbit.load("net.safetensors").predict(x)
"""

import importlib
from typing import TYPE_CHECKING, Any

from signbit.api import Model, freeze, load
from signbit.errors import SignbitError, needs_extra

if TYPE_CHECKING:
    from signbit import models, nn, optim, training
    from signbit.nn import binarize

__all__ = [
    "Model",
    "SignbitError",
    "binarize",
    "freeze",
    "load",
    "models",
    "nn",
    "optim",
    "training",
]


def __getattr__(name: str) -> Any:
    # These import torch, which running a frozen model must not pay for.
    if name not in ("binarize", "models", "nn", "optim", "training"):
        raise AttributeError(f"module 'signbit' has no attribute {name!r}")
    with needs_extra("train", f"signbit.{name}"):
        if name == "binarize":
            return importlib.import_module("signbit.nn").binarize
        return importlib.import_module(f"signbit.{name}")
