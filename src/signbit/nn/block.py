"""A layer, a pool and a batch norm, which a back end may train as one with what follows them."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Conv1d, Conv2d, Linear, Module, PReLU

from signbit.nn import fusion
from signbit.nn.backend import Backend, Block, Product, backend_for, can_bypass
from signbit.nn.layers import BinaryLayer
from signbit.nn.quantizers import FixedPoint


class BinaryBlock(torch.nn.Sequential):
    """A `Sequential` of a binary layer, perhaps a max-pool, and a batch norm.

    >>> BinaryBlock(BinaryConv2d(128, 128, 3, padding=1), MaxPool2d(2), BatchNorm2d(128))

    In training mode the three run fused where the device's kernels cover them. So do a `PReLU` and
    a `FixedPoint` after them, and the layer may be one of torch's own. Other children, and any with
    a hook, run as in an ordinary `Sequential`.
    """

    def forward(self, input: Tensor) -> Tensor:
        """What the children give one after another."""
        if not (self.training and backend_for(input)):
            return super().forward(input)
        x, modules = input, list(self._modules.values())
        while modules:
            fused = _offer(modules, x) or _offer_average(modules, x)
            x, modules = fused or (modules[0](x), modules[1:])
        return x


def residual(block: Module, x: Tensor, shortcut: Tensor, after: Iterable[Module] = ()) -> Tensor:
    """`block(x) + shortcut`, and then the modules `after`. A `BinaryBlock` may fuse them all."""
    fused, after = None, list(after)
    if block.training and backend_for(x, shortcut) and can_bypass(block, BinaryBlock):
        fused = _offer([*block._modules.values(), *after], x, shortcut, len(block._modules))
    x, after = fused or (block(x) + shortcut, after)
    for module in after:
        x = module(x)
    return x


def _offer(
    modules: list[Any], x: Tensor, shortcut: Tensor | None = None, added_after: int = 0
) -> tuple[Tensor, list[Any]] | None:
    """The result of the first few modules, and the others, if a back end takes those as a block."""
    layer = modules[0]
    if len(modules) < 2 or not (backend := _backend_of(layer, x)):
        return None
    pool = fusion.max_pool_size(modules[1], x.dim()) if len(modules) > 2 else None
    norm, *rest = modules[2 if pool else 1 :]
    filters, pool = layer.weight.shape[0], pool or (1, 1)
    height, width = fusion.output_plane(fusion.window_of(layer), x.shape)
    batch, height, width = x.shape[0], height // pool[0], width // pool[1]
    if not (batch * height * width > 1 and fusion.is_common_norm(norm, x, filters)):
        return None
    if shortcut is not None and not (
        backend.fuses_all
        and len(modules) - len(rest) == added_after
        and shortcut.shape == (batch, filters, *{2: (), 3: (width,), 4: (height, width)}[x.dim()])
        and shortcut.dtype == torch.float32
    ):
        return None
    slopes = fixed_point = None
    if backend.fuses_all and rest and _is_common_prelu(rest[0], x, filters):
        slopes = rest.pop(0).weight
    if backend.fuses_all and rest and _is_learning_range(rest[0], x):
        fixed_point = rest.pop(0)
    if isinstance(layer, BinaryLayer):
        product = layer.product(x, backend)
    else:
        product = Product(x, layer.weight, None, None, fusion.window_of(layer))
    return backend.block(Block(product, pool, norm, shortcut, slopes, fixed_point)), rest


def _offer_average(modules: list[Any], x: Tensor) -> tuple[Tensor, list[Any]] | None:
    """The same for an average pool alone."""
    backend = backend_for(x)
    size = backend and fusion.average_size(modules[0], x)
    result = backend.average(x, size) if backend and size else None
    return None if result is None else (result, modules[1:])


def _backend_of(layer: Any, x: Tensor) -> Backend | None:
    """The back end of a layer whose sums go straight to its output."""
    if not can_bypass(layer, BinaryLayer, Conv2d, Conv1d, Linear) or layer.bias is not None:
        return None
    if isinstance(layer, BinaryLayer):
        return None if layer.is_scaled() else layer.backend(x)
    backend = fusion.backend_of(layer, x)
    return backend if backend and backend.fuses_all else None


def _is_common_prelu(module: Any, x: Tensor, channels: int) -> bool:
    return can_bypass(module, PReLU) and fusion.is_vector(module.weight, x, 1, channels)


def _is_learning_range(module: Any, x: Tensor) -> bool:
    return (
        can_bypass(module, FixedPoint) and module.training and fusion.is_vector(module.limit, x, 1)
    )
