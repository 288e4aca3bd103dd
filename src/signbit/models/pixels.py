"""The first step of every ready network."""

import torch
from torch import Tensor


class CenterPixels(torch.nn.Module):
    """`2x - 255`: centred like the paper's input, yet whole, so the first layer sums exactly."""

    def forward(self, x: Tensor) -> Tensor:
        return 2 * x - 255
