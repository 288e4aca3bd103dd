"""Each optimiser's update of one parameter in plain PyTorch: what its kernels must equal."""

import torch
from torch import Tensor

from signbit.nn.backend import StepRule, Update
from signbit.nn.shift import ap2
from signbit.nn.signs import sign


def adam(step: StepRule, update: Update) -> None:
    """Kingma and Ba's rule, with the step scaled, and with decoupled weight decay."""
    (m, v), (beta1, beta2) = update.moments, step.betas
    m.lerp_(update.gradient, 1 - beta1)
    v.mul_(beta2).addcmul_(update.gradient, update.gradient, value=1 - beta2)
    spread = v.sqrt().div_(_bias(beta2, update) ** 0.5).add_(step.eps)
    if step.weight_decay:
        update.parameter.mul_(1 - step.lr * step.weight_decay)
    update.parameter.sub_(m.div(spread).mul_(step.lr * update.scale / _bias(beta1, update)))


def shift_adamax(step: StepRule, update: Update) -> None:
    """AdaMax with the rate and the divisor rounded to powers of two."""
    (m, u), (beta1, beta2) = update.moments, step.betas
    m.lerp_(update.gradient, 1 - beta1)
    torch.maximum(u * beta2, update.gradient.abs(), out=u)
    rate = ap2(torch.as_tensor(step.lr / _bias(beta1, update), dtype=torch.float32))
    update.parameter.sub_(m.div(ap2(u + step.eps)).mul_(rate * update.scale))


def bop(step: StepRule, update: Update) -> None:
    """Flip each weight whose average gradient has its sign and is above the threshold."""
    (m,), weight = update.moments, sign(update.parameter)
    m.add_((update.gradient - m).mul_(step.lr))
    flipped = torch.where(weight * m > step.threshold, -weight, weight)
    # A weight that silently never flips again would hide a gradient that was not finite.
    update.parameter.copy_(torch.where(m.isfinite(), flipped, torch.nan))


def _bias(beta: float, update: Update) -> float | Tensor:
    """The weight that an average started at zero has gathered. A GPU is never waited for."""
    return 1 - beta ** (update.count.item() if update.count.is_cpu else update.count)
