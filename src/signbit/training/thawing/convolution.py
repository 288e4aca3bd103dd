"""Convolutions and dense layers whose weights learn again, on the grid that they had."""

from dataclasses import replace

import torch
from torch.nn import Parameter, functional

from signbit.errors import require
from signbit.graph import BIT, Grid, Tensor, ops
from signbit.nn import BinaryConv2d
from signbit.nn.latent import initial_reach
from signbit.nn.op_layer import OpLayer

# A file keeps only the signs. From here, eight agreeing steps at a rate of 2e-3 flip one.
_LATENT_SIZE = 2**-6


def thawed_convolution(name: str, conv: ops.Conv, input: Tensor, output: Tensor) -> OpLayer:
    """The layer for the kind of weights that `conv` has."""
    kind = ThawedBits if conv.grid == BIT else ThawedLevels if conv.grid else ThawedConv
    return kind(name, conv, input, output)


class ThawedConv(OpLayer):
    """With real weights. Every input is seen as images."""

    def __init__(self, name: str, conv: ops.Conv, input: Tensor, output: Tensor) -> None:
        super().__init__()
        self.name, self.conv, self.input, self.output = name, conv, input, output
        self.adopt(torch.tensor(conv.values(), dtype=torch.float32))

    def adopt(self, weights: torch.Tensor) -> None:
        """Make the parameter that stands for these weights."""
        self.weight = Parameter(weights)

    def stored(self) -> torch.Tensor:
        """The present weights as the op holds them."""
        return self.weight

    def sums(self, x: torch.Tensor) -> torch.Tensor:
        return self.convolved(x, self.weight)

    def op(self) -> ops.Conv:
        require(all(x.isfinite().all() for x in self.parameters()), "its weights are not finite")
        return replace(self.conv, weights=self.stored().numpy(force=True).copy())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        conv, x = self.conv, x.reshape(len(x), self.input.channels, *self.input.plane)
        if (conv.byte_scale, conv.byte_offset) != (1, 0):
            x = x * conv.byte_scale + conv.byte_offset
        return self.sums(x).reshape(len(x), *self.output.shape)

    def padded(self, x: torch.Tensor) -> torch.Tensor:
        window = self.conv.window
        return functional.pad(x, window.edges, value=self.conv.pad_value) if window.is_padded else x

    def convolved(self, x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        window, groups = self.conv.window, self.conv.groups
        return functional.conv2d(
            self.padded(x), weights, None, window.stride, 0, window.dilation, groups
        )

    def extra_repr(self) -> str:
        return f"{self.name!r}, weights={self.conv.weights.shape}"


class ThawedLevels(ThawedConv):
    """With weights of several bits. Real ones, as small as a float layer's, are rounded."""

    @property
    def grid(self) -> Grid:
        assert self.conv.grid
        return self.conv.grid

    def adopt(self, weights: torch.Tensor) -> None:
        self.unit = initial_reach(weights) / self.grid.bound
        self.weight = Parameter(weights * self.unit)

    def stored(self) -> torch.Tensor:
        codes = (self.weight / self.unit - self.grid.low) / self.grid.step
        return codes.round().clamp(0, self.grid.levels - 1).to(torch.uint8)

    def sums(self, x: torch.Tensor) -> torch.Tensor:
        levels = self.stored().float() * self.grid.step + self.grid.low
        weights = levels + (self.weight - self.weight.detach()) / self.unit  # straight through
        if self.training:
            with torch.autocast(x.device.type, enabled=False):
                return self.convolved(x.float(), weights)
        # Float32 could round on the way. The frozen layer rounds its whole sum once.
        return self.convolved(x.double(), weights.double()).float()


class ThawedBits(ThawedConv):
    """With binary weights, which a `BinaryConv2d` trains."""

    def adopt(self, weights: torch.Tensor) -> None:
        conv, window = self.conv, self.conv.window
        self.pads_itself = window.before == window.after
        self.binary = BinaryConv2d(
            *(self.input.channels, conv.filters, window.size, window.stride),
            padding=window.before if self.pads_itself else 0,
            dilation=window.dilation,
            groups=conv.groups,
            device="meta",
            binarize_input=self.input.grid == BIT and bool(self.pads_itself or conv.pad_value),
            padding_value=conv.pad_value if self.pads_itself else 0,
        )
        self.binary.weight = Parameter(weights * _LATENT_SIZE)

    def stored(self) -> torch.Tensor:
        return self.binary.weight >= 0

    def sums(self, x: torch.Tensor) -> torch.Tensor:
        return self.binary(x if self.pads_itself else self.padded(x))
