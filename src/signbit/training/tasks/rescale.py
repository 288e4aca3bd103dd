"""Moving between standardised values and those in a user's units."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor


class Rescale(torch.nn.Module):
    """`x * scale + offset`, with fixed values for each feature, in float32."""

    scale: Tensor
    offset: Tensor

    def __init__(self, scale: ArrayLike, offset: ArrayLike) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return x.float() * self.scale + self.offset
