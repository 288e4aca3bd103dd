"""The real weights behind binary ones: their size at the start, and their range in training."""

import math

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook


def is_latent(parameter: Tensor) -> bool:
    """Whether this is the real weight behind a binary layer's +1/-1 one."""
    return getattr(parameter, "is_latent", False)


def glorot_scale(weight: Tensor) -> float:
    """sqrt((fan_in + fan_out) / 1.5), by which the paper multiplies a latent weight's step."""
    return math.sqrt(sum(weight.shape[:2]) * math.prod(weight.shape[2:]) / 1.5)


def initial_reach(weight: Tensor) -> float:
    """How far from 0 new weights lie: about as far as a float layer's, so that its rates suit them.

    It is a power of two, so dividing by it gives the paper's range with no rounding.
    """
    return 2.0 ** -math.ceil(math.log2(max(1, glorot_scale(weight))))


@torch.no_grad()
def _clip(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A weight past 1 gets no gradient, and would stay there. Our optimisers clip as they go."""
    for group in optimizer.param_groups:
        if "latent" not in group:
            for weight in filter(is_latent, group["params"]):
                weight.clamp_(-1, 1)


register_optimizer_step_post_hook(_clip)
