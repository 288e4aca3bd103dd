"""The back end for CPUs: its `kernels` behind autograd.

The forward pass runs on bits, and is exact. The backward pass runs on sum tables of 16 bits.
"""

import functools

import torch
from torch import Tensor

from signbit.backends.cpu.training import fused, images
from signbit.backends.cpu.training.average import Average
from signbit.backends.cpu.training.kernels import steps
from signbit.backends.cpu.training.launcher import program
from signbit.backends.cpu.training.openmp import SpinControl
from signbit.graph import Window
from signbit.nn.backend import Backend, Block, Product, StepRule, Update
from signbit.nn.shift import ap2

# Kernels are quicker at any size, but a toy is not worth the wait while they compile.
LEAST_MULTIPLY_ADDS = 2**15


class CpuBackend(Backend):
    """Covers ungrouped layers, whatever their window and their widths."""

    fuses_all = True

    def __init__(self) -> None:
        self._spinning = SpinControl()

    def accepts(self, x: Tensor, weight: Tensor, window: Window, groups: int) -> bool:
        self._spinning.adapt()
        multiply_adds = x.numel() * weight.numel() // weight.shape[1]
        return groups == 1 and multiply_adds >= LEAST_MULTIPLY_ADDS

    def product(self, product: Product) -> Tensor:
        return fused.run(product, None)

    def block(self, block: Block) -> Tensor:
        return fused.run(block.product, block)

    def average(self, x: Tensor, size: tuple[int, int]) -> Tensor | None:
        is_covered = images.prefers_channels_last(x) and images.is_channels_last(x)
        return Average.apply(x, size) if is_covered else None

    def step(self, step: StepRule, updates: list[Update]) -> bool:
        self._spinning.adapt()
        table, total = bytearray(), 0
        for update in updates:
            tensors = update.parameter, update.gradient, update.moments[0], update.moments[-1]
            size = update.parameter.numel()
            numbers = _coefficients(step, float(step.lr), update.count.item(), update.scale)
            table += steps.ROW.pack(*map(Tensor.data_ptr, tensors), size, *numbers)
            total += size
        rows = torch.frombuffer(table, dtype=torch.uint8)
        program(steps.step, step.rule, step.clip)(total, None, rows, len(updates))
        return True


BACKEND = CpuBackend()


def _coefficients(step: StepRule, lr: float, count: float, scale: float) -> steps.Coefficients:
    beta1, beta2 = step.betas
    if step.rule == "bop":
        return steps.Coefficients(0, lr, eps=step.threshold)
    rate = lr / (1 - beta1**count)
    if step.rule == "shift_adamax":
        return steps.Coefficients(_rounded(rate) * scale, 1 - beta1, beta2, eps=step.eps)
    correction, shrink = (1 - beta2**count) ** -0.5, 1 - lr * step.weight_decay
    return steps.Coefficients(
        rate * scale, 1 - beta1, beta2, 1 - beta2, correction, step.eps, shrink
    )


@functools.lru_cache(maxsize=16)
def _rounded(rate: float) -> float:
    return ap2(torch.tensor(rate, dtype=torch.float32, device="cpu")).item()
