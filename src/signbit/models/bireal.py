"""Bi-Real Net (Liu et al. 2018): a ResNet with a real shortcut round each binary convolution."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

from signbit.errors import require
from signbit.models.pixels import CenterPixels
from signbit.nn import ApproxSign, BinaryBlock, BinaryConv2d

_CONVS_PER_STAGE = {18: (4, 4, 4, 4), 34: (6, 8, 12, 6)}
_LARGEST_SMALL_IMAGE = 64


def birealnet(
    depth: int = 18,
    *,
    width: int = 64,
    input_shape: Sequence[int] = (3, 224, 224),
    classes: int = 1000,
    channel_scale: bool = False,
) -> nn.Sequential:
    """Bi-Real ResNet-18 or -34. The stem, the three downsampling shortcuts and the head are real.

    >>> net = birealnet(input_shape=(3, 32, 32), classes=10)

    Images of up to 64 pixels a side get a 3x3 stem that keeps their size, and larger ones the 7x7
    stem and max-pool that divide it by four. `channel_scale` adds XNOR-Net's scale, which the
    batch norm after it all but absorbs.
    """
    require(depth in _CONVS_PER_STAGE, f"depth must be 18 or 34, not {depth}.")
    require(
        len(input_shape) == 3 and min(*input_shape, width, classes) >= 1,
        f"cannot build width {width} for {classes} classes on images of shape {input_shape}. "
        "Give positive sizes, and the shape as (channels, height, width).",
    )
    small = max(input_shape[1:]) <= _LARGEST_SMALL_IMAGE
    size, stride = (3, 1) if small else (7, 2)
    stem = nn.Sequential(
        nn.Conv2d(input_shape[0], width, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(width),
        *([] if small else [nn.MaxPool2d(3, 2, 1)]),
    )
    modules: OrderedDict[str, nn.Module] = OrderedDict(
        pixels=CenterPixels(for_images=True), stem=stem
    )
    channels = width
    for stage, convs in enumerate(_CONVS_PER_STAGE[depth]):
        units = modules[f"stage{stage + 1}"] = nn.Sequential()
        for _ in range(convs):
            units.append(_Residual(channels, width << stage, channel_scale))
            channels = width << stage
    modules.update(
        pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), output=nn.Linear(channels, classes)
    )
    return nn.Sequential(modules)


class _Residual(nn.Module):
    """One binary convolution and its shortcut. It halves the image where it adds channels."""

    def __init__(self, channels: int, filters: int, channel_scale: bool) -> None:
        super().__init__()
        stride = 1 if filters == channels else 2
        conv = BinaryConv2d(
            channels,
            filters,
            3,
            stride,
            1,
            binarize_input=ApproxSign(),
            channel_scale=channel_scale,
        )
        self.block = BinaryBlock(conv, nn.BatchNorm2d(filters))
        self.shortcut = nn.Sequential()
        if stride == 2:
            self.shortcut = nn.Sequential(
                nn.AvgPool2d(2, ceil_mode=True),
                nn.Conv2d(channels, filters, 1, bias=False),
                nn.BatchNorm2d(filters),
            )

    def forward(self, x: Tensor) -> Tensor:
        return self.block(x) + self.shortcut(x)
