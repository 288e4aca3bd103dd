"""Training by recipe or from a stream, described in docs/training.md.

>>> result = signbit.training.train(Recipe.load("mnist-mlp", epochs=2), "mnist", "run")
"""

from signbit.recipes import Recipe
from signbit.training.history import Epoch
from signbit.training.loop import Result, train
from signbit.training.objective import distillation_loss
from signbit.training.online import Learner
from signbit.training.signals import Interrupted

__all__ = ["Epoch", "Interrupted", "Learner", "Recipe", "Result", "distillation_loss", "train"]
