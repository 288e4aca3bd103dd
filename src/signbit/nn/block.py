"""A binary layer, a pool and a batch norm, which a back end may train as one."""

from typing import cast

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, BatchNorm2d, MaxPool1d, MaxPool2d, Module

from signbit.graph.tensor import as_pair
from signbit.nn.backend import Block, backend_for, can_bypass
from signbit.nn.exact_norm import ExactBatchNorm
from signbit.nn.layers import BinaryLayer
from signbit.nn.shift import ShiftBatchNorm

_MOST_POOL_TAPS = 16  # kernels unroll the pool


class BinaryBlock(torch.nn.Sequential):
    """A `Sequential` of a binary layer, perhaps a max-pool, and a batch norm.

    >>> BinaryBlock(BinaryConv2d(128, 128, 3, padding=1), MaxPool2d(2), BatchNorm2d(128))

    In training mode the three run fused where the device's kernels cover them. With any other
    children, or with a hook on one of them, it is an ordinary `Sequential`.
    """

    def forward(self, input: Tensor) -> Tensor:
        """What the children give one after another."""
        if (
            self.training
            and backend_for(input)
            and len(self) in (2, 3)
            and isinstance(layer := next(iter(self)), BinaryLayer)
            and (backend := layer.backend(input, is_block=True))
            and backend_for(*self.parameters())
            and (pool := self._fused_pool(layer, input))
        ):
            x, (_, *others) = layer.quantized(input), self
            norm = cast(BatchNorm1d | BatchNorm2d, others[-1])
            if (output := backend.block(Block(layer.product(x), pool, norm))) is not None:
                return layer.from_images(output, x)
            output = layer.output_for(x)
            for module in others:
                output = module(output)
            return output
        return super().forward(input)

    def _fused_pool(self, layer: BinaryLayer, x: Tensor) -> tuple[int, int] | None:
        """The pool's size, 1 by 1 if there is none, or None if the children cannot be fused."""
        _, *pools, norm = self
        if not (
            can_bypass(layer, BinaryLayer)
            and layer.bias is None
            and not layer.is_scaled()
            and x.dim() == layer.weight.dim()
            and _is_common_norm(norm, layer.weight)
        ):
            return None
        pool = _tiling(pools[0], x.dim()) if pools else (1, 1)
        if pool is None or pool[0] * pool[1] > _MOST_POOL_TAPS:
            return None
        height, width = layer.window.output_plane(as_pair(x.shape[2:], 1))
        values = len(x) * (height // pool[0]) * (width // pool[1])
        return pool if values > 1 else None


def _is_common_norm(norm: Module, weight: Tensor) -> bool:
    kind = BatchNorm2d if weight.dim() == 4 else BatchNorm1d
    return (
        isinstance(norm, kind)
        and can_bypass(norm, kind, ShiftBatchNorm, ExactBatchNorm)
        and norm.training
        and norm.momentum is not None
        and norm.track_running_stats
        and all(
            vector is not None and vector.dtype == torch.float32 and len(vector) == len(weight)
            for vector in (norm.weight, norm.bias, norm.running_mean)
        )
    )


def _tiling(pool: Module, rank: int) -> tuple[int, int] | None:
    """The size of a max-pool whose windows lie side by side, or None for any other module."""
    kind = {3: MaxPool1d, 4: MaxPool2d}.get(rank)
    if kind is None or not can_bypass(pool, kind) or pool.ceil_mode or pool.return_indices:
        return None

    def sizes(name: str) -> tuple[int, ...]:
        value = getattr(pool, name)
        value = (value,) if isinstance(value, int) else tuple(value)
        return value * (rank - 2) if len(value) == 1 else value

    tiles = sizes("stride") == sizes("kernel_size") and not any(sizes("padding"))
    return as_pair(sizes("kernel_size"), 1) if tiles and max(sizes("dilation")) == 1 else None
