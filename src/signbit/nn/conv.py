"""Convolutions with binary weights and inputs."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.conv import _ConvNd

from signbit.errors import require
from signbit.nn.exporting import is_exporting
from signbit.nn.layers import BinaryLayer
from signbit.nn.signs import Sign

Size = int | tuple[int, ...]


class BinaryConvolution(BinaryLayer):
    """What keeps the sums of any convolution whole."""

    def _multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        sums = self._convolve(x, weight)
        if not self.has_whole_weights() or is_exporting():
            return sums
        # Winograd's and Fourier's methods are inexact even on whole numbers. In float32 they are
        # off by far less than a half, but cuDNN may run them in TF32.
        with torch.no_grad():
            exact = self._convolve(x.double(), weight.double()) if x.is_cuda else sums
            if self.has_whole_input():
                exact = exact.round()
            else:
                whole = (x == x.round()).all(list(range(1 - weight.dim(), 0)), keepdim=True)
                exact = torch.where(whole, exact.round(), exact)
        return _WithValues.apply(sums, exact.to(sums.dtype))

    def _convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        raise NotImplementedError


class _BinaryConv(BinaryConvolution, _ConvNd):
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
        binarize_input: bool | Sign = True,
        binarize_weight: bool | Sign = True,
        input_dropout: float = 0.0,
        channel_scale: bool = False,
        padding_value: int = 0,
    ) -> None:
        require(padding_value in (-1, 0, 1), f"padding_value must be 0, 1 or -1: {padding_value}.")
        require(
            padding_value == 0 or padding_mode == "zeros",
            f"padding_value has no meaning with padding_mode={padding_mode!r}. Drop one of them.",
        )
        geometry: tuple[Any, ...] = (kernel_size, stride, padding, dilation, groups)
        super().__init__(  # type: ignore[call-arg]
            in_channels, out_channels, *geometry, bias, padding_mode, device, dtype
        )
        self.padding_value = int(padding_value)
        self._configure(binarize_input, binarize_weight, input_dropout, channel_scale)

    def _convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        if not self.padding_value:
            return self._conv_forward(x, weight, None)
        x = F.pad(x, self.window.edges[: 2 * (weight.dim() - 2)], value=self.padding_value)
        convolve = F.conv1d if weight.dim() == 3 else F.conv2d
        return convolve(x, weight, None, self.stride, 0, self.dilation, self.groups)


class BinaryConv1d(_BinaryConv, torch.nn.Conv1d):
    """`torch.nn.Conv1d` on +1/-1 weights and inputs, with the extra arguments of `BinaryConv2d`."""


class BinaryConv2d(_BinaryConv, torch.nn.Conv2d):
    """`torch.nn.Conv2d` on +1/-1 weights and inputs. `BinaryLayer` explains the extra arguments.

    >>> BinaryConv2d(128, 256, 3, padding=1, padding_value=1)

    `padding_value` is 0, +1 or -1, and surrounds the input after its sign.
    """


class _WithValues(torch.autograd.Function):
    """The values of the second tensor, with the gradient going to the first."""

    @staticmethod
    def forward(ctx: Any, approximate: Tensor, exact: Tensor) -> Tensor:
        return exact.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None
