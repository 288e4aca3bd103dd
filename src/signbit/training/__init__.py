"""Training by recipe or from a stream, described in docs/training.md.

>>> result = signbit.training.train(Recipe.load("mnist-mlp", epochs=2), "mnist", "run")
"""

import importlib
from typing import TYPE_CHECKING, Any

from signbit.errors import needs_extra
from signbit.training.history import Epoch
from signbit.training.recipes import Recipe
from signbit.training.signals import Interrupted

if TYPE_CHECKING:
    from signbit.training.distillation import distillation_loss
    from signbit.training.loop import Result, train
    from signbit.training.online import Learner
    from signbit.training.search.budget import Budget

__all__ = [
    "Budget",
    "Epoch",
    "Interrupted",
    "Learner",
    "Recipe",
    "Result",
    "distillation_loss",
    "train",
]

# These import torch or the compiler, which reading a recipe must not pay for.
_MODULES = {
    "Budget": "search.budget",
    "Learner": "online",
    "Result": "loop",
    "distillation_loss": "distillation",
    "train": "loop",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'signbit.training' has no attribute {name!r}")
    with needs_extra("train", "training"):
        return getattr(importlib.import_module(f"signbit.training.{_MODULES[name]}"), name)
