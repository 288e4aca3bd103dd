"""A network built a layer at a time, each fitted to the shape that the one before gives."""

import math
from collections import OrderedDict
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
    ExactAverage,
    ExactBatchNorm1d,
    ExactBatchNorm2d,
    FixedPoint,
    ResidualUnit,
    ShiftBatchNorm1d,
    ShiftBatchNorm2d,
    Sign,
)
from signbit.nn.quantizers import require_widths
from signbit.nn.twin import layer_of_widths
from signbit.sizes import ceil_div

_SIGNS = {"straight-through": Sign, "approx-sign": ApproxSign}


@dataclass
class Stack:
    """The modules of a network so far, and the options that they share, which `mlp` lists.

    >>> stack = Stack((3, 32, 32), input_bits=2, end_bits=8)
    >>> stack.conv(32, stride=2)
    >>> stack.unit(64, weight_bits=2)
    >>> stack.average()
    >>> net = stack.output(10)

    A layer's own `weight_bits` and `input_bits` take the place of the shared ones.
    """

    shape: tuple[int, ...]  # of a sample, and then of the last module's result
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
    exact_norm: bool = False  # even if the shared widths are all 1
    _modules: OrderedDict[str, nn.Module] = field(default_factory=OrderedDict, init=False)

    def __post_init__(self) -> None:
        widths = {key: getattr(self, key) for key in ("weight_bits", "input_bits", "end_bits")}
        require_widths(**widths)
        require(self.gradient in _SIGNS, f"gradient {self.gradient!r} is not in {list(_SIGNS)}.")
        self.exact_norm |= any(bits != 1 for bits in widths.values())

    def conv(
        self,
        filters: int,
        kernel: int = 3,
        stride: int = 1,
        pool: int = 1,
        groups: int = 1,
        padding_value: int = 0,
        **widths: Width,
    ) -> None:
        """A padded convolution, a max-pool that drops what is left over, and batch norm."""
        channels, *plane = self.shape
        conv, max_pool = (nn.Conv1d, nn.MaxPool1d) if len(plane) == 1 else (nn.Conv2d, nn.MaxPool2d)
        layer = self._layer(
            conv,
            (channels, filters, kernel, stride, kernel // 2),
            widths,
            groups=groups,
            padding_value=0 if self._is_empty() else padding_value,
        )
        plane = [ceil_div(length + 1 - kernel % 2, stride) for length in plane]
        window = tuple(min(pool, length) for length in plane)
        self.shape = filters, *(length // size for length, size in zip(plane, window, strict=True))
        pools = [max_pool(window)] if max(window) > 1 else []
        self._add("conv", BinaryBlock(layer, *pools, self._norm()))

    def unit(self, filters: int, stride: int = 1, **widths: Width) -> None:
        """A `ResidualUnit`, after a convolution or another unit."""
        channels, *plane = self.shape
        require(len(plane) == 2, "residual units need images. Use convolutions for a series.")
        if isinstance(before := self._last(), BinaryBlock):
            before.append(FixedPoint())
        widths = {"weight_bits": self.weight_bits, "input_bits": self.input_bits} | widths
        self._add("unit", ResidualUnit(channels, filters, stride, **widths))
        self.shape = filters, *(ceil_div(length, stride) for length in plane)

    def average(self) -> None:
        """Each channel's mean over all positions. A convolution first gets a unit's ending."""
        if isinstance(before := self._last(), BinaryBlock):
            before.extend([nn.PReLU(self.shape[0]), FixedPoint()])
        self._modules["average"] = ExactAverage()
        self.shape = self.shape[:1]

    def dense(self, size: int, **widths: Width) -> None:
        """A hidden dense layer and batch norm."""
        self._add("dense", self._dense_block(size, widths, is_output=False))

    def output(self, size: int, **widths: Width) -> nn.Sequential:
        """Add the last dense layer, and return the network."""
        self._modules["output"] = self._dense_block(size, widths, is_output=True)
        pixels = CenterPixels(channels_last="conv1" in self._modules)
        return nn.Sequential(OrderedDict(pixels=pixels, **self._modules))

    def _dense_block(self, size: int, widths: dict[str, Width], is_output: bool) -> BinaryBlock:
        layer = self._layer(nn.Linear, (math.prod(self.shape), size), widths, is_output)
        self._modules.setdefault("flatten", nn.Flatten())
        self.shape = (size,)
        return BinaryBlock(layer, self._norm(is_output))

    def _layer(
        self,
        kind: type[nn.Module],
        sizes: tuple[int, ...],
        widths: dict[str, Width],
        is_output: bool = False,
        **geometry: Any,
    ) -> BinaryLayer:
        """The next layer, as the twin of a `kind` of torch's."""
        is_first = self._is_empty()
        input_bits = widths.get("input_bits", self.end_bits if is_output else self.input_bits)
        make = layer_of_widths(
            kind,
            widths.get("weight_bits", self.end_bits if is_first or is_output else self.weight_bits),
            None if is_first else input_bits,
            # Finely spaced levels about 0 would leave the network almost linear, unless a PReLU
            # has just bent it.
            input_signed=input_bits in (1, 2, "ternary")
            or isinstance(self._last(), ResidualUnit | ExactAverage),
            input_offsets=self.offsets,
            rescale=False,
        )
        dropout = self.input_dropout if is_first else self.dropout
        layer = make(*sizes, **geometry, input_dropout=dropout, channel_scale=self.channel_scale)
        if layer.input_sign is not None:
            offsets = sizes[0] if self.offsets else None
            layer.input_sign = _SIGNS[self.gradient](self.stochastic, offsets)
        if layer.weight_grid == BIT:
            layer.weight_sign = Sign(self.stochastic_weights)
        return layer

    def _norm(self, is_output: bool = False) -> nn.Module:
        channels, is_image = self.shape[0], len(self.shape) == 3
        if self.shift_norm and not is_output:
            return (ShiftBatchNorm2d if is_image else ShiftBatchNorm1d)(channels)
        if self.exact_norm:
            return (ExactBatchNorm2d if is_image else ExactBatchNorm1d)(channels, eps=1e-4)
        return (nn.BatchNorm2d if is_image else nn.BatchNorm1d)(channels, eps=1e-4)

    def _add(self, kind: str, module: nn.Module) -> None:
        number = 1 + sum(name.startswith(kind) for name in self._modules)
        self._modules[f"{kind}{number}"] = module

    def _is_empty(self) -> bool:
        return not self._modules

    def _last(self) -> nn.Module | None:
        return next(reversed(self._modules.values()), None)
