"""Batch norm whose evaluation a frozen model can repeat to the last bit."""

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from signbit.nn.channels import per_channel


class ExactBatchNorm(_BatchNorm):
    """Trains as torch's batch norm, and evaluates as `x * scale + offset`, rounding after each.

    Torch's own fuses the two on some chips and in some layouts. Before a sign or a quantiser,
    freezing makes up for that. Before a shortcut is added, it cannot.
    """

    def scaling(self) -> tuple[Tensor, Tensor]:
        """Each channel's scale and offset in evaluation."""
        assert self.running_mean is not None and self.running_var is not None
        scale = (self.running_var + self.eps).rsqrt() * (self.weight if self.affine else 1)
        return scale, (self.bias if self.bias is not None else 0) - self.running_mean * scale

    def forward(self, input: Tensor) -> Tensor:
        """Normalise by the batch's statistics in training, and by the running ones otherwise."""
        if self.training or self.running_mean is None:
            return super().forward(input)
        self._check_input_dim(input)
        scale, offset = self.scaling()
        return input * per_channel(scale, input) + per_channel(offset, input)


class ExactBatchNorm1d(ExactBatchNorm, torch.nn.BatchNorm1d):
    """`ExactBatchNorm` on (N, C) or (N, C, L)."""


class ExactBatchNorm2d(ExactBatchNorm, torch.nn.BatchNorm2d):
    """`ExactBatchNorm` on (N, C, H, W)."""
