"""Tensors as sign bits and gradient masks."""

import numpy as np
import torch
from torch import Tensor

from signbit.backends.cpu.training import images, memory
from signbit.backends.cpu.training.kernels import signs
from signbit.backends.cpu.training.launcher import launch, parts_for
from signbit.compiler.kernels.layout import Layout, Storage
from signbit.compiler.kernels.strips import WORD, pack_bits
from signbit.nn.backend import Rounding


def layout_of(x: Tensor) -> Layout:
    """The layout of the signs of an (N, C, H, W) tensor, or of a layer's weights."""
    return Layout(Storage.BITS, x.shape[1], (x.shape[2], x.shape[3]))


def pack(
    x: Tensor, layout: Layout, rounding: Rounding | None, dropout: float = 0, border: int = 0
) -> tuple[Tensor, Tensor]:
    """The signs of `x`, with set bits round them if `border` is +1, and its gradient's mask."""
    signing = signs.Signing(layout, rounding == "stochastic", dropout)
    copies, positions = 2 if dropout else 1, layout.bordered_positions
    packed = memory.empty((copies * len(x), positions, layout.pitch), np.uint32)
    masks = memory.empty((len(x), layout.positions, layout.pitch), np.uint32)
    if border == 1:
        packed.numpy()[...] = pack_bits(np.ones(layout.channels, np.bool_))
    elif positions > layout.positions or layout.channels % WORD:
        packed.numpy().fill(0)
    if layout.channels % WORD:
        masks.numpy().fill(0)
    seed = int(torch.randint(2**63 - 1, (), device="cpu")) if signing.stochastic or dropout else 0
    arguments = images.channels_last(x), packed, masks, len(x), seed
    launch(signs.pack_signs, signing, *arguments, parts=parts_for(x.numel() / 4))
    return packed, masks


def as_floats(packed: Tensor, shape: torch.Size) -> Tensor:
    """Signs with no border as +1 and -1."""
    return _select(packed, None, memory.empty_images(shape))


def masked(masks: Tensor, gradient: Tensor) -> Tensor:
    """A gradient that nothing else refers to, with zeros where it does not pass."""
    gradient = images.channels_last(gradient)
    return _select(masks, gradient, gradient)


def _select(bits: Tensor, x: Tensor | None, result: Tensor) -> Tensor:
    layout, rows = layout_of(result), result.numel() // result.shape[1]
    launch(signs.select_by_bits, layout, bits, x, result, rows, parts=parts_for(result.numel() / 4))
    return result
