"""Layers whose weights and input each have 1 to 8 bits, or are ternary."""

from typing import Any

import torch
from torch import Tensor

from signbit.graph.grid import BIT, BYTE, Grid, Width
from signbit.graph.limits import MAX_EXACT
from signbit.nn.backend import Rounding, can_bypass
from signbit.nn.conv import BinaryConv1d, BinaryConv2d, Size
from signbit.nn.exporting import is_exporting
from signbit.nn.fusion import is_vector
from signbit.nn.layers import BinaryLayer, Described
from signbit.nn.linear import BinaryLinear
from signbit.nn.quantizers import Quantizer, require_widths, weight_levels, weight_steps
from signbit.nn.signs import Sign


class QuantLayer(BinaryLayer):
    """What they share: `product(levels of x, levels of weight) * scale + bias`.

    Each has its torch twin's arguments, with no bias by default, and these:

    - `weight_bits`, `input_bits`: 1 to 8, or "ternary". An `input_bits` of None takes the input as
      it comes. With 1 and 1 it is a binary layer.
    - `input_signed`: False gives the input levels from 0 up, which makes its quantiser a ReLU too.
    - `input_offsets`: learn an offset for each input channel.
    - `rescale`: multiply the sums by the input's step and each filter's. Ahead of a batch norm that
      changes nothing, and False saves the work.
    - `input_dropout`, `channel_scale`: as in a binary layer. The second is for 1-bit weights.
    """

    input_quantizer: Quantizer | None

    def _set_widths(
        self,
        weight_bits: Width,
        input_bits: Width | None,
        signed: bool,
        offsets: bool,
        rescale: bool,
    ) -> None:
        if input_bits is not None:
            require_widths(input_bits=input_bits)
        self.weight_bits, self.input_bits, self.rescale = weight_bits, input_bits, rescale
        self.weight_grid = Grid.of_width(weight_bits)
        channels = self.by_filter(self.weight).shape[1] * self.groups if offsets else None
        self.input_sign = self.input_quantizer = None
        if input_bits is not None and Grid.of_width(input_bits, signed) == BIT:
            self.input_sign = Sign(offsets=channels)
        elif input_bits is not None:
            self.input_quantizer = Quantizer(input_bits, signed, channels)
        self.to(self.weight.device, self.weight.dtype)

    def has_whole_weights(self) -> bool:
        """Whether the product's weights are whole numbers."""
        return self.weight_grid != BIT or super().has_whole_weights()

    def has_whole_input(self) -> bool:
        """Whether the product's input is whole numbers, whatever the layer is given."""
        return self.input_quantizer is not None or super().has_whole_input()

    def is_scaled(self) -> bool:
        """Whether anything multiplies the sums."""
        has_steps = self.weight_grid != BIT or self.input_quantizer is not None
        return super().is_scaled() or (self.rescale and has_steps)

    def evaluation_weight(self) -> Tensor:
        """The levels that evaluation multiplies by."""
        if self.weight_grid == BIT:
            return super().evaluation_weight()
        return self._levels(self.weight.detach())

    def scale(self) -> Tensor | None:
        """What multiplies each channel's sum, before the bias is added, if anything does."""
        filters = self.by_filter(self.weight)
        if self.weight_grid == BIT:
            scale = super().scale()
        else:
            scale = weight_steps(filters, self.weight_grid) if self.rescale else None
        if not self.rescale or self.input_quantizer is None:
            return scale
        step = self.input_quantizer.step
        return step.expand(len(filters)) if scale is None else scale * step

    def _described_input(self, x: Tensor, fuses: bool) -> Described:
        if (quantizer := self.input_quantizer) is None:
            return super()._described_input(x, fuses)
        is_common = all(is_vector(each, x, 1, x.shape[1]) for each in quantizer.parameters())
        if fuses and is_common and can_bypass(quantizer, Quantizer):
            quantizer.calibrate(x)
            return x, Rounding("nearest", quantizer.grid), *quantizer.scaling()
        return quantizer(x), None, None, None

    def _described_weight(self, fuses: bool) -> tuple[Tensor, Rounding | None]:
        if self.weight_grid == BIT:
            return super()._described_weight(fuses)
        return self._levels(self.weight), Rounding("given", self.weight_grid)

    def _operands(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = super()._operands(
            x if self.input_quantizer is None else self.input_quantizer(x)
        )
        return x, weight if self.weight_grid == BIT else self._levels(weight)

    def _levels(self, weight: Tensor) -> Tensor:
        return self.by_filter(weight_levels(self.by_filter(weight), self.weight_grid))

    def _multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        # Pixels, which a first layer takes as they come, are as wide as any input.
        inputs = BIT if self.input_sign else getattr(self.input_quantizer, "grid", BYTE)
        bound = self.by_filter(weight)[:1].numel() * inputs.bound * self.weight_grid.bound
        if self.training or bound <= MAX_EXACT or is_exporting():
            return super()._multiply(x, weight)
        # Float32 could round on the way. The frozen layer rounds its whole sum once.
        return super()._multiply(x.double(), weight.double()).to(x.dtype)

    def extra_repr(self) -> str:
        """The torch twin's settings, and the widths."""
        widths = f"weight_bits={self.weight_bits!r}, input_bits={self.input_bits!r}"
        return f"{super().extra_repr()}, {widths}"


class QuantLinear(QuantLayer, BinaryLinear):
    """`torch.nn.Linear` on a few bits. `QuantLayer` explains the extra arguments.

    >>> QuantLinear(256, 64, weight_bits=1, input_bits=2)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        weight_bits: Width = 1,
        input_bits: Width | None = 1,
        input_signed: bool = True,
        input_offsets: bool = False,
        rescale: bool = True,
        input_dropout: float = 0.0,
        channel_scale: bool = False,
    ) -> None:
        binary = binary_options(weight_bits, input_dropout, channel_scale)
        super().__init__(in_features, out_features, bias, device, dtype, **binary)
        self._set_widths(weight_bits, input_bits, input_signed, input_offsets, rescale)


class _QuantConv(QuantLayer):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = False,
        padding_mode: str = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        weight_bits: Width = 1,
        input_bits: Width | None = 1,
        input_signed: bool = True,
        input_offsets: bool = False,
        rescale: bool = True,
        input_dropout: float = 0.0,
        channel_scale: bool = False,
        padding_value: int = 0,
    ) -> None:
        geometry = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        binary = binary_options(weight_bits, input_dropout, channel_scale)
        binary["padding_value"] = padding_value
        super().__init__(*geometry, bias, padding_mode, device, dtype, **binary)
        self._set_widths(weight_bits, input_bits, input_signed, input_offsets, rescale)


class QuantConv1d(_QuantConv, BinaryConv1d):
    """`torch.nn.Conv1d` on a few bits, with the extra arguments of `QuantConv2d`."""


class QuantConv2d(_QuantConv, BinaryConv2d):
    """`torch.nn.Conv2d` on a few bits. `QuantLayer` explains the extra arguments.

    >>> QuantConv2d(64, 64, 3, padding=1, weight_bits=4, input_bits=4, input_signed=False)

    `padding_value` is 0, +1 or -1, and surrounds the input's levels.
    """


def binary_options(weight_bits: Width, input_dropout: float, channel_scale: bool) -> dict[str, Any]:
    """The arguments of the binary layer under one of these widths."""
    require_widths(weight_bits=weight_bits)
    is_bit = Grid.of_width(weight_bits) == BIT
    return {
        "binarize_weight": is_bit,
        "input_dropout": input_dropout,
        "channel_scale": channel_scale and is_bit,
    }
