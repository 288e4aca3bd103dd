"""A block's max-pool and batch norm: passes over the tensors in kernels, and the rest in torch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from signbit.backends.cpu.training import memory
from signbit.backends.cpu.training.kernels import norm as kernels
from signbit.backends.cpu.training.launcher import Argument, launch, parts_for
from signbit.nn.backend import Block
from signbit.nn.shift import ShiftBatchNorm, ap2


class PooledNorm:
    def __init__(self, block: Block, sums: Tensor) -> None:
        self.sums_shape, is_shift = sums.shape, isinstance(block.norm, ShiftBatchNorm)
        samples, channels, height, width = sums.shape
        self.norm = kernels.Norm(
            channels, (height, width), block.pool, is_shift, block.product.gain
        )
        self.shape = (samples, channels, *self.norm.pooled)
        self.count = samples * self.norm.pooled[0] * self.norm.pooled[1]

    def forward(self, module: Any, sums: Tensor, is_short: bool) -> tuple[Tensor, list[Tensor]]:
        """The output and what to save. The module's running statistics move too."""
        norm, dtype = self.norm, np.int16 if is_short else np.float32
        needs_copy = norm.pool != (1, 1) or is_short != (sums.dtype == torch.int16)
        copy = memory.empty_images(self.shape, dtype) if needs_copy else None
        pooled = sums if copy is None else copy
        winners = memory.empty((self.count, norm.winner_bits, norm.winner_pitch), np.uint16)
        mean, square = self._measure(kernels.pool_and_measure, sums, copy, winners) / self.count
        variance = ((square - mean * mean).clamp_(min=0) * norm.gain**2).float()
        mean, gamma = (mean * norm.gain).float(), module.weight
        if norm.is_shift:
            spread = self._measure(kernels.measure_against_centred, pooled, None, mean)[1]
            inverse = (spread.float() / self.count + module.eps).rsqrt_()
            module.running_inv_std.lerp_(inverse, module.momentum)
            inverse, gamma = ap2(torch.stack([inverse, gamma]))
        else:
            module.running_var.lerp_(variance * (self.count / (self.count - 1)), module.momentum)
            inverse = (variance + module.eps).rsqrt_()
        module.running_mean.lerp_(mean, module.momentum)
        module.num_batches_tracked += 1
        scale, result = gamma * inverse, memory.empty_images(self.shape)
        self._run(kernels.normalize, pooled, torch.stack([mean, scale, module.bias]), result)
        return result, [pooled, winners, mean, inverse, scale]

    def backward(self, gradient: Tensor, saved: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of the sums, of gamma and of beta."""
        pooled, winners, mean, inverse, scale = saved
        totals = self._measure(kernels.measure_against_centred, pooled, gradient, mean).float()
        for_beta, for_gamma = totals[0], totals[1] * inverse
        through_statistics = for_beta / self.count, for_gamma * inverse / self.count
        vectors = torch.stack([mean, scale * self.norm.gain, *through_statistics])
        for_sums = memory.empty_images(self.sums_shape)
        if any(length % size for length, size in zip(self.norm.plane, self.norm.pool, strict=True)):
            for_sums.zero_()
        self._run(kernels.gradient_of_sums, pooled, winners, gradient, vectors, for_sums)
        return for_sums, for_gamma, for_beta

    def _parts(self) -> int:
        return parts_for(self.count * self.norm.channels / 2)

    def _run(self, kernel: Callable[..., None], *arguments: Argument) -> None:
        launch(kernel, self.norm, *arguments, self.count, parts=self._parts())

    def _measure(self, kernel: Callable[..., None], *arguments: Argument) -> Tensor:
        """Run a kernel that adds up two statistics for each channel."""
        shares = torch.from_numpy(np.zeros((self._parts(), 2, self.norm.channels)))
        launch(kernel, self.norm, *arguments, shares, self.count, parts=len(shares))
        return shares.sum(0)
