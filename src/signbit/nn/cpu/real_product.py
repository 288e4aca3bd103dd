"""The sums of a binary layer on a real input, such as the first. Torch does the multiplying."""

import torch
from torch import Tensor

from signbit.nn import real
from signbit.nn.backend import Product
from signbit.nn.cpu import bits, images, memory
from signbit.nn.cpu.bit_product import MOST_SHORT, Gradients


class RealProduct:
    """The input is saved as it is, and the weights as bits."""

    def __init__(self, product: Product) -> None:
        self.geometry = product.window, product.groups, product.padding_value
        self.weight_shape, self.is_short = product.weight.shape, False

    def forward(self, product: Product, narrow: bool) -> tuple[Tensor, list[Tensor]]:
        x, weight, kept = images.channels_last(product.x), product.weight, []
        if product.dropout:
            kept = [torch.rand_like(x) >= product.dropout]
            x = x * kept[0]
        signs, masks = bits.pack(weight, bits.layout_of(weight), product.weight_rounding)
        sums = real.sums(x, bits.as_floats(signs, weight.shape), *self.geometry)
        if torch.equal(x, x.round()):
            # Some of torch's convolutions are inexact even on whole numbers.
            sums.round_()
            self.is_short = max(1, float(x.abs().max())) * weight[0].numel() <= MOST_SHORT
        return images.channels_last(sums), [x, signs, masks, *kept]

    def backward(
        self, gradient: Tensor, saved: list[Tensor], wanted: tuple[bool, bool]
    ) -> Gradients:
        x, signs, masks, *kept = saved
        # The weight gradient needs only the shape of the weights.
        weight = (
            bits.as_floats(signs, self.weight_shape)
            if wanted[0]
            else memory.empty_images(self.weight_shape)
        )
        for_x, for_weight = real.gradients(gradient, x, weight, wanted, *self.geometry)
        if for_x is not None and kept:
            for_x = for_x * kept[0]
        return for_x, None if for_weight is None else bits.masked(masks, for_weight)
