"""The networks of Courbariaux et al. 2016, binary or with a few more bits."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from signbit.errors import require
from signbit.graph.grid import BIT, Width
from signbit.models.pixels import CenterPixels
from signbit.nn import (
    ApproxSign,
    BinaryBlock,
    BinaryLayer,
    ExactBatchNorm1d,
    ExactBatchNorm2d,
    ShiftBatchNorm1d,
    ShiftBatchNorm2d,
    Sign,
)
from signbit.nn.quantizers import require_widths
from signbit.nn.twin import layer_of_widths

_SIGNS = {"straight-through": Sign, "approx-sign": ApproxSign}


def mlp(
    hidden: int | Sequence[int] = 4096,
    *,
    depth: int = 3,
    input_shape: Sequence[int] = (1, 28, 28),
    classes: int = 10,
    **options: Any,
) -> nn.Sequential:
    """A dense network of `depth` hidden layers, or of one for each size in `hidden`.

    >>> net = mlp(4096, input_dropout=0.2, dropout=0.5)  # the paper's first set
    >>> net = mlp(2048, stochastic=True, shift_norm=True)  # its second

    The options, which `convnet` shares, are all off by default:

    - `weight_bits`, `input_bits`: the widths of the inner layers, 1 to 8 or "ternary".
    - `end_bits`: the width of the first and last layers' weights, and of the last layer's input.
    - `input_dropout`, `dropout`: the share dropped of the input, and of each layer's signs.
    - `stochastic`, `stochastic_weights`: stochastic signs of activations, and of weights.
    - `shift_norm`: shift-based batch norm in every layer but the last.
    - `gradient="approx-sign"`: `ApproxSign` on activations, for "straight-through".
    - `offsets`: a learned offset before each activation's sign.
    - `channel_scale`: XNOR-Net's scale on each layer's sums.
    """
    sizes = [hidden] * depth if isinstance(hidden, int) else hidden
    _require_positive(input_shape=input_shape, hidden=sizes, classes=[classes])
    return _Stack(**options).finish(math.prod(input_shape), sizes, classes)


def convnet(
    width: int | Sequence[int] = 128,
    *,
    convs_per_stage: int = 2,
    hidden: int | Sequence[int] = 1024,
    kernel_size: int = 3,
    padding_value: int = 0,
    input_shape: Sequence[int] = (3, 32, 32),
    classes: int = 10,
    **options: Any,
) -> nn.Sequential:
    """Stages of convolutions that each end in a max-pool of 2, and then dense layers.

    >>> net = convnet(128)  # the paper's network for CIFAR-10
    >>> net = convnet((32, 64), convs_per_stage=1, hidden=(), input_shape=(6, 128), classes=7)

    `width` lists the stages' channels; a number w stands for (w, 2w, 4w). `hidden` lists the dense
    layers' sizes; a number stands for two layers. An `input_shape` of (channels, length) gives 1-D
    convolutions. Pooling drops an odd last row or column. `mlp` lists the options.
    """
    widths = [width, 2 * width, 4 * width] if isinstance(width, int) else width
    sizes = [hidden] * 2 if isinstance(hidden, int) else hidden
    require(
        len(input_shape) in (2, 3),
        f"input_shape must be (channels, height, width) or (channels, length), not {input_shape}.",
    )
    _require_positive(
        input_shape=input_shape,
        width=widths,
        hidden=sizes,
        classes=[classes],
        convs_per_stage=[convs_per_stage],
        kernel_size=[kernel_size],
    )
    channels, *plane = input_shape
    conv, pool = (nn.Conv1d, nn.MaxPool1d) if len(plane) == 1 else (nn.Conv2d, nn.MaxPool2d)
    stack = _Stack(**options)
    for filters in widths:
        for index in range(convs_per_stage):
            layer = stack.layer(
                conv,
                channels,
                filters,
                kernel_size,
                padding=kernel_size // 2,
                padding_value=padding_value if stack.blocks else 0,
            )
            channels, plane = filters, [length + 1 - kernel_size % 2 for length in plane]
            pools = []
            if index == convs_per_stage - 1 and max(plane) > 1:
                size = tuple(min(2, length) for length in plane)
                pools, plane = [pool(size)], [max(1, length // 2) for length in plane]
            norm = stack.norm(filters, images=len(plane) == 2)
            stack.blocks[f"conv{len(stack.blocks) + 1}"] = BinaryBlock(layer, *pools, norm)
    return stack.finish(channels * math.prod(plane), sizes, classes, channels_last=True)


@dataclass
class _Stack:
    """The blocks of a network so far, and the options that they share."""

    weight_bits: Width = 1
    input_bits: Width = 1
    end_bits: Width = 1
    input_dropout: float = 0.0
    dropout: float = 0.0
    stochastic: bool = False
    stochastic_weights: bool = False
    shift_norm: bool = False
    gradient: str = "straight-through"
    offsets: bool = False
    channel_scale: bool = False
    blocks: dict[str, nn.Module] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        require_widths(
            weight_bits=self.weight_bits, input_bits=self.input_bits, end_bits=self.end_bits
        )

    def layer(
        self, kind: type[nn.Module], channels: int, *sizes: int, last: bool = False, **geometry: int
    ) -> BinaryLayer:
        """The next layer, as the twin of a `kind` of torch's."""
        require(self.gradient in _SIGNS, f"gradient {self.gradient!r} is not in {list(_SIGNS)}.")
        first = not self.blocks
        input_bits = self.end_bits if last else self.input_bits
        make = layer_of_widths(
            kind,
            self.end_bits if first or last else self.weight_bits,
            None if first else input_bits,
            # Finely spaced levels about 0 would leave the network almost linear.
            input_signed=input_bits in (1, 2, "ternary"),
            input_offsets=self.offsets,
            rescale=False,
        )
        dropout = self.input_dropout if first else self.dropout
        layer = make(
            channels, *sizes, **geometry, input_dropout=dropout, channel_scale=self.channel_scale
        )
        if layer.input_sign is not None:
            offsets = channels if self.offsets else None
            layer.input_sign = _SIGNS[self.gradient](self.stochastic, offsets)
        if layer.weight_grid == BIT:
            layer.weight_sign = Sign(self.stochastic_weights)
        return layer

    def norm(self, channels: int, images: bool = False, last: bool = False) -> nn.Module:
        if self.shift_norm and not last:
            return (ShiftBatchNorm2d if images else ShiftBatchNorm1d)(channels)
        if (self.weight_bits, self.input_bits, self.end_bits) != (1, 1, 1):
            return (ExactBatchNorm2d if images else ExactBatchNorm1d)(channels, eps=1e-4)
        return (nn.BatchNorm2d if images else nn.BatchNorm1d)(channels, eps=1e-4)

    def finish(
        self, features: int, hidden: Sequence[int], classes: int, channels_last: bool = False
    ) -> nn.Sequential:
        modules = OrderedDict(
            pixels=CenterPixels(channels_last), **self.blocks, flatten=nn.Flatten()
        )
        for number, size in enumerate([*hidden, classes], 1):
            last = number > len(hidden)
            layer = self.layer(nn.Linear, features, size, last=last)
            name = "output" if last else f"dense{number}"
            modules[name] = self.blocks[name] = BinaryBlock(layer, self.norm(size, last=last))
            features = size
        return nn.Sequential(modules)


def _require_positive(**arguments: Sequence[int]) -> None:
    for name, sizes in arguments.items():
        for size in sizes:
            require(size >= 1, f"{name} must be 1 or more, but has {size}.")
