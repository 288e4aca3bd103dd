"""The first step of every ready network."""

import torch
from torch import Tensor


class CenterPixels(torch.nn.Module):
    """`2x - 255`: centred like the paper's input, yet whole, so the first layer sums exactly."""

    def __init__(self, for_images: bool = False) -> None:
        super().__init__()
        self.for_images = for_images

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.for_images:
            # Every layer after this one then keeps the format that training is fastest in.
            x = x.to(memory_format=torch.channels_last)
        return 2 * x - 255
