"""The sums of a binary layer on a real input, such as the first, and their two gradients."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from signbit.backends import real
from signbit.backends.cpu.training import bits, images, memory
from signbit.backends.cpu.training.forward import MOST_SHORT, Convolution
from signbit.compiler.kernels.layout import Layout, Storage
from signbit.graph import Window, ops
from signbit.nn.backend import Gradients, Product


class RealProduct:
    """The input is saved as it is, and the weights as bits. Sums of whole numbers are exact."""

    def __init__(self, product: Product) -> None:
        self.window, self.padding_value = product.window, product.padding_value
        self.weight_shape, self.is_short = product.weight.shape, False
        self.is_dense = real.is_dense(product.x, product.window, 1)

    def forward(self, product: Product, narrow: bool) -> tuple[Tensor, list[Tensor]]:
        x, weight, kept = images.channels_last(product.x), product.weight, []
        if product.dropout:
            kept = [torch.rand_like(x) >= product.dropout]
            x = x * kept[0]
        signs, masks = bits.pack(weight, bits.layout_of(weight), product.weight_rounding)
        weight = bits.as_floats(signs, weight.shape)
        if self.is_dense:
            sums = _product(weight.flatten(1), x.flatten(1)).T.contiguous()[:, :, None, None]
            return sums, [x, signs, masks, *kept]
        largest = max(1, float(x.abs().max())) * weight[0].numel()
        self.is_short = narrow and largest <= MOST_SHORT and torch.equal(x, x.round())
        padded = F.pad(x, self.window.edges, value=self.padding_value)
        source = Layout(Storage.FLOATS, x.shape[1], (x.shape[2], x.shape[3])).bordered(self.window)
        dtype = np.int16 if self.is_short else np.float32
        sums = _sums(images.channels_last(padded), source, self.window, weight, dtype)
        return sums, [x, signs, masks, *kept]

    def backward(
        self, gradient: Tensor, saved: list[Tensor], wanted: tuple[bool, bool]
    ) -> Gradients:
        x, signs, masks, *kept = saved
        # The weights' own gradient needs only their shape.
        shape = self.weight_shape
        weight = bits.as_floats(signs, shape) if wanted[0] else memory.empty_images(shape)
        by_torch = wanted[0], wanted[1] and not self.is_dense
        for_x, for_weight = real.gradients(
            gradient, x, weight, by_torch, self.window, 1, self.padding_value
        )
        if wanted[1] and self.is_dense:
            for_weight = _product(gradient.flatten(1).T.contiguous(), x.flatten(1).T).view(shape)
        if for_x is not None and kept:
            for_x = for_x * kept[0]
        return for_x, None if for_weight is None else bits.masked(masks, for_weight)


def _product(large: Tensor, small: Tensor) -> Tensor:
    """`large @ small.T`. Only the second operand has to be packed."""
    source = Layout(Storage.FLOATS, large.shape[1], (1, 1))
    return _sums(large, source, Window(), small[:, :, None, None], np.float32).flatten(1)


def _sums(x: Tensor, source: Layout, window: Window, weight: Tensor, dtype: type) -> Tensor:
    convolution = Convolution.of(source, window, len(weight), len(x))
    return convolution(x, convolution.method.pack(ops.Conv(weight.numpy())), None, dtype)
