"""A small residual network that is whole from its pixels to its scores."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

from signbit.errors import require
from signbit.graph.grid import Width
from signbit.models.pixels import CenterPixels
from signbit.nn import (
    BinaryBlock,
    ExactAverage,
    ExactBatchNorm2d,
    FixedPoint,
    QuantConv2d,
    QuantLinear,
    ResidualUnit,
)
from signbit.nn.quantizers import require_widths


def resnet(
    width: int | Sequence[int] = 32,
    *,
    units: Sequence[int] = (2, 3, 2),
    input_shape: Sequence[int] = (3, 32, 32),
    classes: int = 10,
    weight_bits: Width = 1,
    input_bits: Width = 1,
    end_bits: Width = 1,
) -> nn.Sequential:
    """A 3x3 stem with a max-pool, stages of `ResidualUnit`s, a global average and a dense layer.

    >>> net = resnet(32, input_bits=2, end_bits=8)  # 14 million multiply-adds on CIFAR-10

    `units` counts each stage's units, and `width` lists their channels; a number stands for stages
    that double from it. Each stage after the first halves the image.
    """
    require_widths(weight_bits=weight_bits, input_bits=input_bits, end_bits=end_bits)
    widths = [width << stage for stage in range(len(units))] if isinstance(width, int) else width
    require(
        len(input_shape) == 3 and min(input_shape[1:]) >= 2 and min(input_shape[0], classes) >= 1,
        f"cannot build a network for {classes} classes on images of shape {input_shape}. Give the "
        "shape as (channels, height, width), with sides of 2 or more.",
    )
    require(
        len(widths) == len(units) > 0 and min(*widths, *units) >= 1,
        f"each stage needs a width and a number of units from 1, not {widths} and {units}.",
    )
    channels = widths[0]
    first = QuantConv2d(
        input_shape[0], channels, 3, padding=1, weight_bits=end_bits, input_bits=None, rescale=False
    )
    modules: OrderedDict[str, nn.Module] = OrderedDict(
        pixels=CenterPixels(channels_last=True),
        stem=BinaryBlock(first, nn.MaxPool2d(2), ExactBatchNorm2d(channels), FixedPoint()),
    )
    for number, (filters, count) in enumerate(zip(widths, units, strict=True), 1):
        stage = modules[f"stage{number}"] = nn.Sequential()
        for index in range(count):
            stride = 2 if number > 1 and index == 0 else 1
            stage.append(
                ResidualUnit(
                    channels, filters, stride, weight_bits=weight_bits, input_bits=input_bits
                )
            )
            channels = filters
    output = QuantLinear(
        channels, classes, bias=True, weight_bits=end_bits, input_bits=end_bits, channel_scale=True
    )
    modules.update(pool=ExactAverage(), flatten=nn.Flatten(), output=output)
    return nn.Sequential(modules)
