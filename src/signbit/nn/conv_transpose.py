"""Transposed convolutions on one bit or a few, which enlarge an image in a decoder."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from signbit.errors import require
from signbit.graph.grid import Width
from signbit.graph.tensor import Window
from signbit.nn.conv import BinaryConvolution, Size
from signbit.nn.quant_layers import QuantLayer, binary_options
from signbit.nn.signs import Sign


class BinaryConvTranspose2d(BinaryConvolution, torch.nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d` on +1/-1 weights and inputs. `BinaryLayer` explains the extras.

    >>> BinaryConvTranspose2d(128, 64, 2, stride=2)

    It trains in plain PyTorch, and runs on the bit kernels once it is frozen.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = False,
        dilation: Size = 1,
        padding_mode: str = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        binarize_input: bool | Sign = True,
        binarize_weight: bool | Sign = True,
        input_dropout: float = 0.0,
        channel_scale: bool = False,
    ) -> None:
        geometry: tuple[Any, ...] = kernel_size, stride, padding, output_padding, groups
        others: tuple[Any, ...] = bias, dilation, padding_mode, device, dtype
        super().__init__(in_channels, out_channels, *geometry, *others)
        self._configure(binarize_input, binarize_weight, input_dropout, channel_scale)

    @property
    def window(self) -> Window:
        """That of the convolution which it transposes."""
        padding: Any = self.padding
        return Window.of(self.kernel_size, self.stride, self.dilation, padding, padding)

    def by_filter(self, weight: Tensor) -> Tensor:
        """Its weights have a row for each input channel, so the two axes swap within each group."""
        return weight.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(0, 1)

    def backend(self, x: Tensor) -> None:
        """No back end trains it."""

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        """The layer's output. An `output_size` must be the one that `output_padding` gives."""
        output = super().forward(input)
        require(
            output_size is None or tuple(output_size[-2:]) == output.shape[-2:],
            f"the layer gives {tuple(output.shape[-2:])}, not {output_size}. Set output_padding.",
        )
        return output

    def _convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        steps: Any = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return F.conv_transpose2d(x, weight, None, *steps)


class QuantConvTranspose2d(QuantLayer, BinaryConvTranspose2d):
    """`torch.nn.ConvTranspose2d` on a few bits. `QuantLayer` explains the extra arguments.

    >>> QuantConvTranspose2d(128, 64, 4, stride=2, padding=1, weight_bits=1, input_bits=2)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = False,
        dilation: Size = 1,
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
    ) -> None:
        geometry = in_channels, out_channels, kernel_size, stride, padding, output_padding, groups
        binary = binary_options(weight_bits, input_dropout, channel_scale)
        super().__init__(*geometry, bias, dilation, padding_mode, device, dtype, **binary)
        self._set_widths(weight_bits, input_bits, input_signed, input_offsets, rescale)
