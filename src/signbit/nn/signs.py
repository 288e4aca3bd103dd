"""The sign function, and the gradients that stand in for its own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from signbit.nn.channels import per_channel


def sign(x: Tensor) -> Tensor:
    """+1 where `x >= 0`, which takes in both zeros, else -1. It has no gradient."""
    return (x >= 0).to(x.dtype) * 2 - 1


class Sign(torch.nn.Module):
    """+1 where x >= 0, else -1, with the straight-through gradient (Courbariaux et al. 2016).

    With `stochastic`, training gives +1 with probability clip((x + 1) / 2, 0, 1). With `offsets`,
    a number of channels, a learned `offset` is first added to each (ReActNet, Liu et al. 2020).

    For another gradient, override `surrogate`:

    >>> class TanhSign(Sign):
    ...     def surrogate(self, x):
    ...         return 1 - x.tanh() ** 2
    """

    def __init__(self, stochastic: bool = False, offsets: int | None = None) -> None:
        super().__init__()
        self.stochastic = stochastic
        self.offset = None if offsets is None else torch.nn.Parameter(torch.zeros(offsets))

    def surrogate(self, x: Tensor) -> Tensor:
        """What the gradient is multiplied by: 1 where abs(x) <= 1, else 0."""
        return x.abs() <= 1

    def shifted(self, x: Tensor) -> Tensor:
        """`x` plus the offsets, if there are any: what the sign is taken of."""
        return x if self.offset is None else x + per_channel(self.offset, x)

    @property
    def gives_bits(self) -> bool:
        """False for a subclass with its own `forward`, which may return anything."""
        return type(self).forward is Sign.forward

    def forward(self, x: Tensor) -> Tensor:
        """+1 and -1, in the shape and type of `x`."""
        return _Sign.apply(self.shifted(x), self.stochastic and self.training, self.surrogate)

    def extra_repr(self) -> str:
        """The settings, as printing the module shows them."""
        offsets = "" if self.offset is None else f", offsets={len(self.offset)}"
        return f"stochastic={self.stochastic}{offsets}"


class ApproxSign(Sign):
    """A `Sign` whose gradient is times max(0, 2 - 2 abs(x)) (Bi-Real Net, Liu et al. 2018)."""

    def surrogate(self, x: Tensor) -> Tensor:
        """A triangle with the same area as the straight-through mask."""
        return (2 - 2 * x.abs()).clamp(min=0)


class _Sign(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, stochastic: bool, surrogate: Callable[[Tensor], Tensor]
    ) -> Tensor:
        ctx.save_for_backward(x)
        ctx.surrogate = surrogate
        if stochastic:
            # Noise in half precision would be too coarse to give the stated probability.
            noise = torch.rand_like(x, dtype=torch.float32) * 2 - 1
            return -sign(noise - x).to(x.dtype)
        return sign(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (x,) = ctx.saved_tensors
        return gradient * ctx.surrogate(x), None, None
