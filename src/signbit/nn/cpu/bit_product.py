"""The sums of a layer whose input is binary too, and their two gradients."""

import functools
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from signbit import graph
from signbit.codegen import Buffer, Target, Value, targets
from signbit.kernels import convolution, methods
from signbit.kernels.context import Context, ceil_div
from signbit.kernels.layout import Activation, Layout, Storage
from signbit.kernels.tail import Tail
from signbit.kernels.training import tables
from signbit.kernels.training.gradients import Layer
from signbit.kernels.training.input_gradient import input_gradient
from signbit.kernels.training.weight_gradient import weight_gradient
from signbit.nn.backend import Product
from signbit.nn.cpu import bits, images, memory
from signbit.nn.cpu.launcher import launch, parts_for

Gradients = tuple[Tensor | None, Tensor | None]
MOST_SHORT = 2**15 - 1
_USUAL_SAMPLES = 32  # tiles chosen for so many suit any larger batch
_POSITIONS_WORTH_SHUFFLING = 512  # its weights take longer to arrange


class BitProduct:
    """Both operands are bits. They and their gradient masks are all that is saved."""

    def __init__(self, product: Product) -> None:
        self.source = bits.layout_of(product.x).bordered(product.window)
        self.weights = bits.layout_of(product.weight)
        self.layer = Layer(
            self.source, product.window, len(product.weight), not product.padding_value
        )
        self.samples, self.copies = len(product.x), 2 if product.dropout else 1
        self.sums_shape = (self.samples, self.layer.filters, *self.layer.plane)
        self.operations = np.prod(self.sums_shape, dtype=float) * product.weight[0].numel()
        self.is_short = product.weight[0].numel() * self.copies <= MOST_SHORT

    def forward(self, product: Product, narrow: bool) -> tuple[Tensor, list[Tensor]]:
        """The sums, as 16-bit integers if they may be `narrow` and fit, and what to save."""
        x_signs, x_masks = bits.pack(
            product.x, self.source, product.input_rounding, product.dropout, product.padding_value
        )
        weight_signs, weight_masks = bits.pack(
            product.weight, self.weights, product.weight_rounding
        )
        samples = self.samples * self.copies
        shape = self.layer, min(_USUAL_SAMPLES, 2 ** (samples - 1).bit_length())
        method = _method(*shape, targets.host())
        words = weight_signs.numpy().reshape(self.layer.filters, *product.window.size, -1)
        runs = words.reshape(len(words), method.geometry.runs, -1)
        packed = torch.from_numpy(np.ascontiguousarray(method.arrange(runs)))
        dtype = np.int16 if narrow and self.is_short else np.float32
        sums = memory.empty_images((samples, *self.sums_shape[1:]), dtype)
        arguments = x_signs, packed, self._offsets(method, words), sums, samples
        launch(_convolve, shape, *arguments, parts=parts_for(self.operations / 500))
        if self.copies == 2:
            sums = sums[: self.samples] + sums[self.samples :]
            sums = sums.mul_(0.5) if sums.is_floating_point() else sums.bitwise_right_shift_(1)
        return sums, [x_signs, x_masks, weight_signs, weight_masks]

    def backward(
        self, gradient: Tensor, saved: list[Tensor], wanted: tuple[bool, ...]
    ) -> Gradients:
        x_signs, x_masks, weight_signs, weight_masks = saved
        layer, channels, for_x, for_weight = self.layer, self.source.channels, None, None
        gradient, parts = (
            images.padded_channels(gradient, layer.filter_pitch),
            parts_for(self.operations / 100),
        )
        if wanted[0]:
            each, choices = self._choices(weight_signs, self.weights)
            for_x = memory.empty_images((self.samples, layer.channel_pitch, *self.source.plane))
            arguments = gradient, choices, x_masks, for_x, self.samples
            launch(input_gradient, (layer, each), *arguments, parts=parts)
            for_x = for_x[:, :channels]
        if wanted[1]:
            each, choices = self._choices(x_signs, self.source)
            shape = (layer.filter_pitch, layer.channel_pitch, *layer.window.size)
            for_weight = memory.empty_images(shape)
            arguments = gradient, choices, weight_masks, for_weight, self.samples
            launch(weight_gradient, (layer, each, self.copies), *arguments, parts=parts)
            for_weight = for_weight[: layer.filters, :channels]
        return for_x, for_weight

    def _offsets(self, method: methods.Method, words: np.ndarray) -> Tensor:
        """What is added to twice the negated mismatches, for each kind of edge and each filter."""
        geometry, window, channels = method.geometry, self.layer.window, self.source.channels
        tap_sums = np.zeros(words.shape[:3])
        if window.is_padded and self.layer.pads_with_zero:
            tap_sums = 2.0 * np.bitwise_count(words).sum(axis=3) - channels
        offsets = channels * window.taps + convolution.edge_corrections(geometry, tap_sums, 1)
        padded = np.zeros((len(offsets), geometry.blocks * geometry.width), np.int32)
        padded[:, : geometry.filters] = offsets
        return torch.from_numpy(padded)

    def _choices(self, signs: Tensor, layout: Layout) -> tuple[tables.Pass, Tensor]:
        """The sum tables' pass for adding up along the first axis of `signs`, and their choices."""
        each = _fastest_pass(targets.host(), len(signs), self.layer.rows)
        blocks = layout.sample_pitch // layout.pitch * self.layer.blocks
        choices = memory.empty(
            (ceil_div(len(signs), each.terms), blocks, each.block_pitch), np.uint16
        )
        parts = parts_for(len(signs) * blocks)
        launch(tables.write_choices, (each, layout), signs, choices, len(signs), parts=parts)
        return each, choices


_fastest_pass = functools.lru_cache(maxsize=1024)(tables.Pass.fastest)


@functools.lru_cache(maxsize=1024)
def _method(layer: Layer, samples: int, target: Target) -> methods.Popcount | methods.Shuffle:
    positions, fan_in = (
        samples * layer.plane[0] * layer.plane[1],
        layer.source.channels * layer.window.taps,
    )
    shuffles = positions >= _POSITIONS_WORTH_SHUFFLING and methods.Shuffle.suits(
        target, layer.filters, fan_in, positions
    )
    kind = methods.Shuffle if shuffles else methods.Popcount
    return kind(target, layer.source, layer.window, layer.filters)


def _convolve(
    context: Context,
    shape: tuple[Layer, int],
    x: Buffer,
    weights: Buffer,
    offsets: Buffer,
    sums: Buffer,
    samples: Value,
) -> None:
    """The inference kernel, with a tail that only stores."""
    layer, usual_samples = shape
    result = Activation(Layout(Storage(sums.element), layer.filters, layer.plane), sums)
    tensor = graph.Tensor((layer.filters, *layer.plane), graph.Kind.INT)
    convolution.convolve(
        replace(context, samples=samples, usual_samples=usual_samples),
        _method(*shape, context.k.target),
        Activation(layer.source, x),
        convolution.Filters(weights, -2, offsets),
        Tail("sums", tensors={"sums": tensor}, stores=[("sums", result)]),
    )
