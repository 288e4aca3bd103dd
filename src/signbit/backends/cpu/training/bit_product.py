"""The sums of a layer whose input is binary too, and their two gradients."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from signbit.backends.cpu.training import bits, images, memory
from signbit.backends.cpu.training.forward import MOST_SHORT, Convolution
from signbit.backends.cpu.training.kernels import in_cache, in_registers
from signbit.backends.cpu.training.kernels.choices import write_choices
from signbit.backends.cpu.training.kernels.gradients import GradientShape
from signbit.backends.cpu.training.launcher import launch, parts_for
from signbit.compiler.codegen import targets
from signbit.compiler.kernels.convolution import edge_corrections
from signbit.compiler.kernels.geometry import Geometry
from signbit.compiler.kernels.layout import Layout
from signbit.nn.backend import Gradients, Product
from signbit.sizes import ceil_div


class BitProduct:
    """Both operands are bits. They and their gradient masks are all that is saved."""

    def __init__(self, product: Product) -> None:
        self.source = bits.layout_of(product.x).bordered(product.window)
        self.weights = bits.layout_of(product.weight)
        self.tables: Any = in_registers if "permute" in targets.host().special else in_cache
        filters, pads_with_zero = len(product.weight), not product.padding_value
        self.layer = _layer(
            self.source, product.window, filters, pads_with_zero, self.tables.MOST_ROWS
        )
        self.samples, self.copies = len(product.x), 2 if product.dropout else 1
        self.fan_in = self.source.channels * product.window.taps
        self.is_short = self.fan_in * self.copies <= MOST_SHORT

    def forward(self, product: Product, narrow: bool) -> tuple[Tensor, list[Tensor]]:
        """The sums, as 16-bit integers if they may be `narrow` and fit, and what to save."""
        x, weight, filters = product.x, product.weight, self.layer.filters
        x_signs, x_masks = bits.pack(
            x, self.source, product.input_rounding, product.dropout, product.padding_value
        )
        weight_signs, weight_masks = bits.pack(weight, self.weights, product.weight_rounding)
        convolution = Convolution.of(self.source, product.window, filters, len(x_signs))
        method: Any = convolution.method
        words = weight_signs.numpy().reshape(filters, *product.window.size, -1)
        sums = convolution(
            x_signs,
            method.arrange(words.reshape(filters, method.geometry.runs, -1)),
            self._offsets(method.geometry, words),
            np.int16 if narrow and self.is_short else np.float32,
        )
        if self.copies == 2:
            sums = sums[: self.samples] + sums[self.samples :]
            sums = sums.mul_(0.5) if sums.is_floating_point() else sums.bitwise_right_shift_(1)
        return sums, [x_signs, x_masks, weight_signs, weight_masks]

    def backward(
        self, gradient: Tensor, saved: list[Tensor], wanted: tuple[bool, bool]
    ) -> Gradients:
        x_signs, x_masks, weight_signs, weight_masks = saved
        layer, channels, for_x, for_weight = self.layer, self.source.channels, None, None
        gradient = images.padded_channels(gradient, layer.filter_pitch)
        parts = parts_for(gradient.numel() * self.fan_in / 100)
        if wanted[0]:
            each, choices = self._choices(weight_signs, self.weights)
            for_x = memory.empty_images((self.samples, layer.channel_pitch, *self.source.plane))
            arguments = gradient, choices, x_masks, for_x, self.samples
            launch(self.tables.input_gradient, (layer, each), *arguments, parts=parts)
            for_x = for_x[:, :channels]
        if wanted[1]:
            each, choices = self._choices(x_signs, self.source)
            shape = (layer.filter_pitch, layer.channel_pitch, *layer.window.size)
            for_weight = memory.empty_images(shape)
            operands = gradient, choices, weight_masks, for_weight, self.samples
            launch(self.tables.weight_gradient, (layer, each, self.copies), *operands, parts=parts)
            for_weight = for_weight[: layer.filters, :channels]
        return for_x, for_weight

    def _offsets(self, geometry: Geometry, words: np.ndarray) -> Tensor:
        """What is added to twice the negated mismatches, for each kind of edge and each filter."""
        corrections = np.zeros((1, 1))
        if geometry.window.is_padded:
            tap_sums = 2.0 * np.bitwise_count(words).sum(axis=3) - self.source.channels
            corrections = edge_corrections(geometry, tap_sums, self.layer.pads_with_zero)
        offsets = np.zeros((len(corrections), geometry.blocks * geometry.width), np.int32)
        offsets[:, : geometry.filters] = self.fan_in + corrections
        return torch.from_numpy(offsets)

    def _choices(self, signs: Tensor, layout: Layout) -> tuple[Any, Tensor]:
        """The sum tables' pass for adding up along the first axis of `signs`, and their choices."""
        each = _fastest_pass(self.tables.Pass, len(signs), self.layer.rows)
        choices, blocks = each.choices, layout.bordered_positions * self.layer.blocks
        # The extra block lets the last be loaded from a few bytes further on.
        shape = ceil_div(len(signs), choices.terms), blocks + 1, choices.block_pitch
        result = memory.empty(shape, np.dtype(f"u{choices.element.bytes}").type)
        parts = parts_for(len(signs) * blocks)
        launch(write_choices, (choices, layout), signs, result, len(signs), parts=parts)
        return each, result


_layer = functools.lru_cache(maxsize=1024)(GradientShape)


@functools.lru_cache(maxsize=1024)
def _fastest_pass(kind: Any, terms: int, rows: int) -> Any:
    return kind.fastest(terms, rows)
