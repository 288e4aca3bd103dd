"""Powers of two, and the batch norm that multiplies by nothing else."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from signbit.errors import require
from signbit.nn.channels import other_axes, per_channel
from signbit.nn.exporting import is_exporting


def ap2(x: Tensor) -> Tensor:
    """The nearest power of two, with the sign of `x`: sign(x) * 2^round(log2 abs(x)), and 0 for 0.

    The boundary between 2^k and 2^(k+1) is sqrt(2) * 2^k, exactly. It has no gradient.
    """
    wide = x.detach().to(torch.promote_types(x.dtype, torch.float32))
    if is_exporting():  # ONNX cannot read a float's bits
        return (wide.sign() * 2 ** wide.abs().log2().round()).to(x.dtype)
    integer, fraction_bits = (torch.int64, 52) if wide.dtype == torch.float64 else (torch.int32, 23)
    one = 1 << fraction_bits
    # A denormal has no leading 1 to round to, so it is lifted among the normal numbers and back.
    lift = torch.where(wide.abs() < torch.finfo(wide.dtype).tiny, float(one), 1.0)
    # Adding this carries into the exponent just when the significand is above sqrt(2).
    carry = 2 * one - 1 - math.isqrt(2 * one * one)
    rounded = (((wide * lift).view(integer) + carry) & -one).view(wide.dtype) / lift
    return torch.where(wide.isnan(), wide, rounded).to(x.dtype)


class ShiftBatchNorm(_BatchNorm):
    """Batch norm in which every product is a shift (Courbariaux et al. 2016).

        training     c = x - mean(x);  r = 1 / sqrt(mean(c * AP2(c)) + eps)
                     y = AP2(weight) * AP2(r) * c + bias
        evaluation   y = AP2(weight) * AP2(running_inv_std) * (x - running_mean) + bias

    `running_inv_std` follows r, and takes the place of `running_var`. The backward pass is that of
    the authors' program, which is ordinary batch norm's with AP2(c) for c.
    """

    running_inv_std: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.125,
        affine: bool = True,
        track_running_stats: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)
        self.register_buffer("running_inv_std", self.running_var)
        self.running_var = None

    def reset_running_stats(self) -> None:
        """Start again from a mean of 0 and an inverse deviation of 1."""
        for name, buffer in self.named_buffers(recurse=False):
            buffer.fill_(1 if name in ("running_var", "running_inv_std") else 0)

    def evaluation_scale(self) -> Tensor:
        """The power of two that multiplies `x - running_mean` in evaluation mode."""
        return _scale(self.weight, self.running_inv_std)

    def forward(self, input: Tensor) -> Tensor:
        """Normalise by the batch's statistics in training, and by the running ones otherwise."""
        self._check_input_dim(input)
        x = input.to(torch.promote_types(input.dtype, torch.float32))
        from_batch = self.training or self.running_mean is None
        with torch.no_grad():
            mean, inv_std = (
                self._measure(x) if from_batch else (self.running_mean, self.running_inv_std)
            )
        y = _Normalize.apply(x, self.weight, self.bias, mean, inv_std, from_batch)
        return y.to(input.dtype)

    def _measure(self, x: Tensor) -> tuple[Tensor, Tensor]:
        require(
            x.numel() > x.shape[1],
            f"batch norm needs more than one value a channel, but got shape {tuple(x.shape)}. "
            "Use a larger batch, or evaluation mode.",
        )
        mean = x.mean(other_axes(x))
        centred = x - per_channel(mean, x)
        inv_std = ((centred * ap2(centred)).mean(other_axes(x)) + self.eps).rsqrt()
        if self.running_mean is not None and self.num_batches_tracked is not None:
            self.num_batches_tracked += 1
            rate = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
            self.running_mean += (mean - self.running_mean) * rate
            self.running_inv_std += (inv_std - self.running_inv_std) * rate
        return mean, inv_std


class ShiftBatchNorm1d(ShiftBatchNorm, torch.nn.BatchNorm1d):
    """`ShiftBatchNorm` on (N, C) or (N, C, L)."""


class ShiftBatchNorm2d(ShiftBatchNorm, torch.nn.BatchNorm2d):
    """`ShiftBatchNorm` on (N, C, H, W)."""


def _scale(gamma: Tensor | None, inv_std: Tensor) -> Tensor:
    return ap2(inv_std) if gamma is None else ap2(gamma) * ap2(inv_std)


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gamma: Tensor | None,
        beta: Tensor | None,
        mean: Tensor,
        inv_std: Tensor,
        from_batch: bool,
    ) -> Tensor:
        centred, scale = x - per_channel(mean, x), per_channel(_scale(gamma, inv_std), x)
        ctx.save_for_backward(centred, scale, per_channel(ap2(inv_std), x))
        ctx.from_batch = from_batch
        return centred * scale if beta is None else centred * scale + per_channel(beta, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        centred, scale, inv_std = ctx.saved_tensors
        normal = ap2(centred) * inv_std
        for_gamma = (gradient * normal).sum(other_axes(centred))
        for_beta = gradient.sum(other_axes(centred))
        if ctx.from_batch:
            level, slope = per_channel(for_beta, normal), per_channel(for_gamma, normal)
            through_statistics = level + normal * slope
            gradient = gradient - through_statistics / (centred.numel() // centred.shape[1])
        return (
            gradient * scale,
            for_gamma if ctx.needs_input_grad[1] else None,
            for_beta if ctx.needs_input_grad[2] else None,
            None,
            None,
            None,
        )
