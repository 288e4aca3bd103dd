"""From a frozen model back to a torch module that can be trained."""

from signbit.training.thawing.network import Thawed, learning_layers, thaw

__all__ = ["Thawed", "learning_layers", "thaw"]
