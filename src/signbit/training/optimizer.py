"""A recipe's optimiser, with a rate that can change under a recorded CUDA graph."""

import torch
from torch import Tensor

from signbit import optim
from signbit.errors import require
from signbit.nn.latent import is_latent
from signbit.training.recipes import Recipe


def optimizer_for(recipe: Recipe, net: torch.nn.Module) -> torch.optim.Optimizer:
    """The recipe's optimiser on the network's parameters, at the starting rate."""
    beta1, beta2 = recipe.betas
    arguments = (net.parameters(), recipe.rate, (beta1, beta2))
    if recipe.optimizer == "bop":
        require(
            any(map(is_latent, net.parameters())),
            "Bop flips binary weights, and this network has none. "
            'Set optimizer = "adam", or set weight_bits and end_bits to 1.',
        )
        return optim.Bop(*arguments, adaptivity=recipe.adaptivity, threshold=recipe.threshold)
    kind = optim.Adam if recipe.optimizer == "adam" else optim.ShiftAdaMax
    return kind(
        *arguments, scale=recipe.latent_scale or ("glorot-ap2" if recipe.round_scale else "auto")
    )


class Rates:
    """Scales every group's rate together. Bop keeps its adaptivity there too."""

    def __init__(self, optimizer: torch.optim.Optimizer, device: torch.device) -> None:
        self._optimizer = optimizer
        self._initial = [group["lr"] for group in optimizer.param_groups]
        if device.type == "cuda":  # a graph would replay a plain number as it was recorded
            for group in optimizer.param_groups:
                group["lr"] = torch.tensor(float(group["lr"]), device=device)

    def scale(self, factor: float) -> None:
        """Set each rate to `factor` times what it was at first."""
        for group, initial in zip(self._optimizer.param_groups, self._initial, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(initial * factor)
            else:
                group["lr"] = initial * factor
