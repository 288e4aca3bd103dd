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
    from signbit.training.thawing import thaw

__all__ = [
    "Model",
    "SignbitError",
    "binarize",
    "freeze",
    "load",
    "models",
    "nn",
    "optim",
    "thaw",
    "training",
]


# These import torch, which running a frozen model must not pay for.
_MODULES = ("models", "nn", "optim", "training")
_FUNCTIONS = {"binarize": "nn", "thaw": "training.thawing"}


def __getattr__(name: str) -> Any:
    if name not in (*_MODULES, *_FUNCTIONS):
        raise AttributeError(f"module 'signbit' has no attribute {name!r}")
    with needs_extra("train", f"signbit.{name}"):
        module = importlib.import_module(f"signbit.{_FUNCTIONS.get(name, name)}")
    return getattr(module, name) if name in _FUNCTIONS else module
