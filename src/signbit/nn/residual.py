"""A residual unit whose shortcut holds whole numbers, and the averages that keep them so."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from signbit.errors import require
from signbit.graph.grid import Width
from signbit.nn.block import BinaryBlock, residual
from signbit.nn.exact_norm import ExactBatchNorm2d
from signbit.nn.exporting import is_exporting
from signbit.nn.quant_layers import QuantConv2d
from signbit.nn.quantizers import FixedPoint
from signbit.nn.signs import ApproxSign


class ResidualUnit(torch.nn.Module):
    """Offsets, a quantiser, a 3x3 convolution and batch norm; then the input is added, and PReLU.

    >>> Sequential(stem, FixedPoint(), ResidualUnit(32, 32), ResidualUnit(32, 64, stride=2))

    The result is rounded by a `FixedPoint`, and the input should come from one. With a stride the
    shortcut is averaged, and with more filters it is repeated (ReActNet, Liu et al. 2020).
    """

    def __init__(
        self,
        channels: int,
        filters: int,
        stride: int = 1,
        *,
        weight_bits: Width = 1,
        input_bits: Width = 1,
    ) -> None:
        super().__init__()
        require(
            channels >= 1 and filters >= channels and filters % channels == 0,
            f"a shortcut repeats its {channels} channels, so {filters} filters must be a multiple.",
        )
        require(stride >= 1, f"stride must be 1 or more, not {stride}.")
        conv = QuantConv2d(
            channels,
            filters,
            3,
            stride,
            1,
            weight_bits=weight_bits,
            input_bits=input_bits,
            input_offsets=True,
            rescale=False,
        )
        if conv.input_sign is not None:
            conv.input_sign = ApproxSign(offsets=channels)
        self.block = BinaryBlock(conv, ExactBatchNorm2d(filters))
        self.shortcut = ExactAverage(stride) if stride > 1 else torch.nn.Identity()
        self.repeats = filters // channels
        self.prelu = torch.nn.PReLU(filters)
        self.rounding = FixedPoint()

    def forward(self, x: Tensor) -> Tensor:
        """The unit's result, as bytes times a power of two."""
        shortcut = self.shortcut(x)
        if self.repeats > 1:
            shortcut = torch.cat([shortcut] * self.repeats, 1)
        return residual(self.block, x, shortcut, (self.prelu, self.rounding))


class ExactAverage(torch.nn.Module):
    """An average as a sum times a constant. On a `FixedPoint`'s results, the sum is whole.

    It is over squares of `size` side by side, with zeros where the last overhangs. With no `size`
    it is over all positions, and keeps their axes.
    """

    def __init__(self, size: int | None = None) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        """The averages."""
        if self.size is None:
            positions = int(math.prod(x.shape[2:]))  # a plain number, in a trace too
            return x.sum(list(range(2, x.dim())), keepdim=True) * (1 / positions)
        if is_exporting():  # which would drop the divisor
            height, width = (-int(length) % self.size for length in x.shape[2:])
            return F.avg_pool2d(F.pad(x, (0, width, 0, height)), self.size)
        return F.avg_pool2d(x, self.size, ceil_mode=True, divisor_override=1) * (1 / self.size**2)

    def extra_repr(self) -> str:
        """The size, as printing the module shows it."""
        return "" if self.size is None else str(self.size)
