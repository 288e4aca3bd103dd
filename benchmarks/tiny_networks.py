"""MLPerf Tiny's four shapes, converted by `binarize` from float networks with random weights."""

import itertools

import torch
from torch import Tensor, nn

import signbit
from signbit.graph import Graph
from signbit.nn.quantizers import Quantizer

WIDTHS = {"int8": 8, "binary": 1}  # of the layers between the first and the last, which have 8


def _conv(channels: int, filters: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters), nn.ReLU())


def _separable(channels: int, filters: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        _conv(channels, channels, 3, stride, channels), _conv(channels, filters, 1)
    )


def _head(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


class _Residual(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.first, self.second = (
            _conv(channels, filters, 3, stride),
            _conv(filters, filters, 3)[:2],
        )
        self.shortcut = nn.Conv2d(channels, filters, 1, stride) if stride > 1 else nn.Identity()
        self.relu = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.relu(self.second(self.first(x)) + self.shortcut(x))


def resnet8() -> nn.Module:
    stages = _Residual(16, 16, 1), _Residual(16, 32, 2), _Residual(32, 64, 2)
    return nn.Sequential(_conv(3, 16, 3), *stages, *_head(64, 10))


def ds_cnn() -> nn.Module:
    stem = nn.Conv2d(1, 64, (10, 4), 2, (5, 1), bias=False), nn.BatchNorm2d(64), nn.ReLU()
    return nn.Sequential(*stem, *(_separable(64, 64) for _ in range(4)), *_head(64, 12))


def mobilenet() -> nn.Module:
    widths = [8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256]
    strides = [1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1]
    return nn.Sequential(
        _conv(3, 8, 3, 2), *map(_separable, widths, widths[1:], strides), *_head(256, 2)
    )


def autoencoder() -> nn.Module:
    widths = [640, *[128] * 4, 8, *[128] * 4]
    hidden = [
        nn.Sequential(nn.Linear(inputs, units), nn.BatchNorm1d(units), nn.ReLU())
        for inputs, units in itertools.pairwise(widths)
    ]
    return nn.Sequential(*hidden, nn.Linear(128, 640))


# Each takes one byte a value, as its int8 form in MLPerf Tiny does.
SHAPES = {
    "resnet8": (resnet8, (3, 32, 32)),
    "ds-cnn": (ds_cnn, (1, 49, 10)),
    "mobilenet": (mobilenet, (3, 96, 96)),
    "autoencoder": (autoencoder, (640,)),
}


def frozen(shape: str, widths: str) -> Graph:
    """A network whose steps and batch norms suit random bytes."""
    make, input_shape = SHAPES[shape]
    torch.manual_seed(0)
    bits = WIDTHS[widths]
    net = signbit.binarize(make(), weight_bits=bits, input_bits=bits, end_bits=8)
    x = torch.randint(256, (16, *input_shape), dtype=torch.uint8)
    with torch.no_grad():
        for module in net.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.momentum = 1.0
                module.weight.uniform_(0.5, 1.5)
                module.bias.normal_(0, 0.2)
            if isinstance(module, Quantizer):  # or two on one input would be alike
                module.log_gain.uniform_(-0.1, 0.1)
        for _ in range(3):
            net(x.float())
    return signbit.freeze(net.eval(), x).graph
