"""A recipe's optimiser, with a rate that can change under a recorded CUDA graph."""

from typing import Any

import torch
from torch import Tensor

from signbit import optim
from signbit.errors import require
from signbit.nn.latent import is_latent
from signbit.training.recipes import Recipe

_WITH_LATENT_WEIGHTS = {"adam": optim.Adam, "muon": optim.Muon, "shift-adamax": optim.ShiftAdaMax}


def optimizer_for(recipe: Recipe, net: torch.nn.Module) -> torch.optim.Optimizer:
    """The recipe's optimiser on the network's parameters, at the starting rate."""
    optimizer = _unclipped(recipe, net)
    if recipe.clip_all:
        optimizer.register_step_post_hook(_clip_all)
    return optimizer


@torch.no_grad()
def _clip_all(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """With batch norm's scales held to 1, stochastic signs stay noisy, as a regulariser."""
    for group in optimizer.param_groups:
        if not group["latent"]:  # those are clipped already
            for parameter in group["params"]:
                parameter.clamp_(-1, 1)


def _unclipped(recipe: Recipe, net: torch.nn.Module) -> torch.optim.Optimizer:
    beta1, beta2 = recipe.betas
    arguments = (_groups(recipe, net), recipe.rate, (beta1, beta2))
    if recipe.optimizer == "bop":
        require(
            any(map(is_latent, net.parameters())),
            "Bop flips binary weights, and this network has none. "
            'Set optimizer = "adam", or set weight_bits and end_bits to 1.',
        )
        return optim.Bop(*arguments, adaptivity=recipe.adaptivity, threshold=recipe.threshold)
    kind = _WITH_LATENT_WEIGHTS[recipe.optimizer]
    return kind(
        *arguments, scale=recipe.latent_scale or ("glorot-ap2" if recipe.round_scale else "auto")
    )


def _groups(recipe: Recipe, net: torch.nn.Module) -> list[dict[str, Any]]:
    """A binary first layer that is to settle gets a group of its own.

    Some of its few weights would best be 0, and flip to the end however low the rate. Each flip
    changes a filter so much that the layers after it cannot keep up.
    """
    parameters = list(net.parameters())
    first = next((each for each in parameters if each.dim() > 1), None)
    if recipe.settle == 1 or first is None or not is_latent(first):
        return [{"params": parameters}]
    rest = [each for each in parameters if each is not first]
    return [{"params": rest}, {"params": [first], "settles": True}]


class Rates:
    """Scales every group's rate together. Bop keeps its adaptivity there too."""

    def __init__(self, optimizer: torch.optim.Optimizer, device: torch.device) -> None:
        self._optimizer = optimizer
        self._initial = [group["lr"] for group in optimizer.param_groups]
        if device.type == "cuda":  # a graph would replay a plain number as it was recorded
            for group in optimizer.param_groups:
                group["lr"] = torch.tensor(float(group["lr"]), device=device)

    def scale(self, factor: float, is_settled: bool = False) -> None:
        """Set each rate to `factor` times what it was at first, or to 0 once it has settled."""
        for group, initial in zip(self._optimizer.param_groups, self._initial, strict=True):
            rate = 0.0 if is_settled and "settles" in group else initial * factor
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
