"""Each optimiser's update of one parameter in plain PyTorch: what its kernels must equal."""

import torch
from torch import Tensor

from signbit.nn.backend import StepRule, Update
from signbit.nn.shift import ap2
from signbit.nn.signs import sign

# Muon's polynomial, which draws every singular value to about 1 when applied so many times
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAM_STEP = 0.2  # about the root mean square of Adam's step, at a rate of 1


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


def muon(step: StepRule, update: Update) -> None:
    """Nesterov's momentum, orthogonalised as a matrix with a row for each filter."""
    (m,), weight = update.moments, update.parameter
    m.lerp_(update.gradient, 1 - step.momentum)
    rows = update.gradient.lerp(m, step.momentum).reshape(len(weight), -1)
    size = step.lr * update.scale * _ADAM_STEP * max(rows.shape) ** 0.5
    weight.sub_(_orthogonalised(rows).to(weight.dtype).reshape(weight.shape).mul_(size))


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:  # the products are cheaper the other way round
        return _orthogonalised(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    x = matrix / matrix.norm().clamp(min=1e-20)
    # A CPU with no instructions for bfloat16 is many times slower in it.
    x = x.float() if x.is_cpu and not torch.cpu._is_avx512_bf16_supported() else x.bfloat16()
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _bias(beta: float, update: Update) -> float | Tensor:
    """The weight that an average started at zero has gathered. A GPU is never waited for."""
    return 1 - beta ** (update.count.item() if update.count.is_cpu else update.count)
