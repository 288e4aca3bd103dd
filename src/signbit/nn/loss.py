"""The paper's loss."""

import torch
from torch import Tensor

from signbit.errors import require


class SquaredHingeLoss(torch.nn.Module):
    """The mean over batch and classes of max(0, 1 - t * score)^2.

    >>> SquaredHingeLoss()(net(x), labels).backward()

    The target is class indices, for which t is +1 at the right class and -1 elsewhere, or t itself
    in the shape of the scores. `reduction` is "mean", "sum" or "none".
    """

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        require(
            reduction in ("mean", "sum", "none"),
            f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.",
        )
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The loss of the scores `input`, in float32 or wider."""
        scores = input.to(torch.promote_types(input.dtype, torch.float32))
        if target.shape != scores.shape:
            require(
                target.shape == scores.shape[:1] + scores.shape[2:]
                and not target.is_floating_point(),
                f"scores of shape {tuple(scores.shape)} need one whole-number label a sample, or "
                f"+1/-1 targets of the same shape, not {target.dtype} of {tuple(target.shape)}.",
            )
            target = torch.full_like(scores, -1).scatter_(1, target.long().unsqueeze(1), 1)
        # The distance to the nearest score with no loss, which takes half as many operations.
        nearest = target * (target * scores.detach()).clamp(min=1)
        return torch.nn.functional.mse_loss(
            scores, nearest.to(scores.dtype), reduction=self.reduction
        )
