"""Bi-Real Net (Liu et al. 2018): a ResNet with a real shortcut round each binary convolution."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from signbit.errors import require
from signbit.graph.grid import Width
from signbit.models.pixels import CenterPixels
from signbit.nn import (
    ApproxSign,
    BinaryBlock,
    ExactAverage,
    ExactBatchNorm2d,
    FixedPoint,
    QuantConv2d,
    QuantLinear,
)
from signbit.nn.block import residual
from signbit.nn.quantizers import require_widths
from signbit.nn.twin import layer_of_widths

_CONVS_PER_STAGE = {18: (4, 4, 4, 4), 34: (6, 8, 12, 6)}
_LARGEST_SMALL_IMAGE = 64


def birealnet(
    depth: int = 18,
    *,
    width: int = 64,
    input_shape: Sequence[int] = (3, 224, 224),
    classes: int = 1000,
    channel_scale: bool = False,
    weight_bits: Width = 1,
    input_bits: Width = 1,
    end_bits: Width = 1,
) -> nn.Sequential:
    """Bi-Real ResNet-18 or -34. The stem, the three downsampling shortcuts and the head are real.

    >>> net = birealnet(input_shape=(3, 32, 32), classes=10)

    Images of up to 64 pixels a side get a 3x3 stem that keeps their size, and larger ones the 7x7
    stem and max-pool that divide it by four. `channel_scale` adds XNOR-Net's scale, which the
    batch norm after it all but absorbs.

    With `end_bits` above 1, the weights of those real layers have so many bits, the shortcuts hold
    bytes, and the network is whole from end to end.
    """
    require(depth in _CONVS_PER_STAGE, f"depth must be 18 or 34, not {depth}.")
    require(
        len(input_shape) == 3 and min(*input_shape, width, classes) >= 1,
        f"cannot build width {width} for {classes} classes on images of shape {input_shape}. "
        "Give positive sizes, and the shape as (channels, height, width).",
    )
    require_widths(weight_bits=weight_bits, input_bits=input_bits, end_bits=end_bits)
    small = max(input_shape[1:]) <= _LARGEST_SMALL_IMAGE
    size, stride = (3, 1) if small else (7, 2)
    parts = _Parts(weight_bits, input_bits, end_bits, channel_scale)
    stem = BinaryBlock(
        parts.wide_conv(None, input_shape[0], width, size, stride, size // 2),
        parts.norm(width),
        *parts.rounding(),
        *([] if small else [nn.MaxPool2d(3, 2, 1)]),
    )
    modules: OrderedDict[str, nn.Module] = OrderedDict(
        pixels=CenterPixels(channels_last=True), stem=stem
    )
    channels = width
    for stage, convs in enumerate(_CONVS_PER_STAGE[depth]):
        units = modules[f"stage{stage + 1}"] = nn.Sequential()
        for _ in range(convs):
            units.append(_Residual(channels, width << stage, parts))
            channels = width << stage
    pool, output = parts.head(channels, classes)
    modules.update(pool=pool, flatten=nn.Flatten(), output=output)
    return nn.Sequential(modules)


@dataclass(frozen=True)
class _Parts:
    """The modules that depend on the widths."""

    weight_bits: Width
    input_bits: Width
    end_bits: Width
    channel_scale: bool

    @property
    def is_whole(self) -> bool:
        return self.end_bits != 1

    def narrow_conv(self, channels: int, filters: int, stride: int) -> nn.Module:
        make = layer_of_widths(nn.Conv2d, self.weight_bits, self.input_bits, rescale=False)
        conv = make(channels, filters, 3, stride, 1, channel_scale=self.channel_scale)
        if conv.input_sign is not None:
            conv.input_sign = ApproxSign()
        return conv

    def wide_conv(self, input_bits: int | None, *sizes: Any) -> nn.Module:
        if not self.is_whole:
            return nn.Conv2d(*sizes, bias=False)  # type: ignore[misc]
        return QuantConv2d(*sizes, weight_bits=self.end_bits, input_bits=input_bits, rescale=False)

    def norm(self, channels: int) -> nn.Module:
        return ExactBatchNorm2d(channels) if self.is_whole else nn.BatchNorm2d(channels)

    def rounding(self) -> list[nn.Module]:
        return [FixedPoint()] if self.is_whole else []

    def average(self) -> nn.Module:
        return ExactAverage(2) if self.is_whole else nn.AvgPool2d(2, ceil_mode=True)

    def head(self, channels: int, classes: int) -> tuple[nn.Module, nn.Module]:
        if not self.is_whole:
            return nn.AdaptiveAvgPool2d(1), nn.Linear(channels, classes)
        bits = self.end_bits
        return ExactAverage(), QuantLinear(
            channels, classes, True, weight_bits=bits, input_bits=bits
        )


class _Residual(nn.Module):
    """One narrow convolution and its shortcut. It halves the image where it adds channels."""

    def __init__(self, channels: int, filters: int, parts: _Parts) -> None:
        super().__init__()
        stride = 1 if filters == channels else 2
        self.block = BinaryBlock(parts.narrow_conv(channels, filters, stride), parts.norm(filters))
        self.shortcut = nn.Sequential()
        if stride == 2:
            conv = parts.wide_conv(8, channels, filters, 1)
            self.shortcut = BinaryBlock(parts.average(), conv, parts.norm(filters))
        self.rounding = nn.Sequential(*parts.rounding())

    def forward(self, x: Tensor) -> Tensor:
        return residual(self.block, x, self.shortcut(x), self.rounding)
