"""The first step of every ready network."""

import torch
from torch import Tensor


class CenterPixels(torch.nn.Module):
    """`2x - 255`: centred like the paper's input, yet whole, so the first layer sums exactly."""

    def __init__(self, channels_last: bool = False) -> None:
        super().__init__()
        self.channels_last = channels_last

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.channels_last:
            # Every layer after this one then keeps the format that training is fastest in.
            x = x.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)
        return 2 * x - 255
