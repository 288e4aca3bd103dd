"""The inference kernels on tensors: a convolution whose tail only stores its sums."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from signbit import graph
from signbit.codegen import Buffer, Target, Value, targets
from signbit.kernels import convolution, methods
from signbit.kernels.context import USUAL_SAMPLES, Context
from signbit.kernels.layout import Activation, Layout, Storage
from signbit.kernels.tail import Tail
from signbit.nn.cpu import memory
from signbit.nn.cpu.launcher import launch, parts_for

MOST_SHORT = 2**15 - 1
_POSITIONS_WORTH_SHUFFLING = 512  # its weights take longer to arrange


@dataclass(frozen=True)
class Convolution:
    """An ungrouped convolution of bits with bits, or of floats with floats."""

    source: Layout
    window: graph.Window
    filters: int
    usual_samples: int

    @staticmethod
    def of(source: Layout, window: graph.Window, filters: int, samples: int) -> "Convolution":
        usual_samples = min(USUAL_SAMPLES, 2 ** (samples - 1).bit_length())
        return Convolution(source, window, filters, usual_samples)

    @property
    def method(self) -> methods.Popcount | methods.Shuffle | methods.Multiply:
        return _method(self, targets.host())

    def __call__(
        self, x: Tensor, weights: np.ndarray, offsets: Tensor | None, dtype: type
    ) -> Tensor:
        """The sums, channels-last, for weights in the order that `method` wants."""
        method, packed = self.method, memory.empty(weights.shape, weights.dtype.type)
        np.copyto(packed.numpy(), weights)
        sums = memory.empty_images((len(x), self.filters, *method.geometry.plane), dtype)
        parts = parts_for(sums.numel() * method.geometry.steps / 16)
        launch(_convolve, self, x, packed, offsets, sums, len(x), parts=parts)
        return sums


@functools.lru_cache(maxsize=1024)
def _method(
    shape: Convolution, target: Target
) -> methods.Popcount | methods.Shuffle | methods.Multiply:
    source, arguments = shape.source, (target, shape.source, shape.window, shape.filters)
    if source.storage is Storage.FLOATS:
        return methods.Multiply(*arguments)
    positions, fan_in = shape.usual_samples * source.positions, source.channels * shape.window.taps
    suits = methods.Shuffle.suits(target, shape.filters, fan_in, positions)
    shuffles = suits and positions >= _POSITIONS_WORTH_SHUFFLING
    return methods.Shuffle(*arguments) if shuffles else methods.Popcount(*arguments)


def _convolve(
    context: Context,
    shape: Convolution,
    x: Buffer,
    weights: Buffer,
    offsets: Buffer | None,
    sums: Buffer,
    samples: Value,
) -> None:
    method = _method(shape, context.k.target)
    plane, is_bits = method.geometry.plane, method.counts_mismatches
    result = Activation(Layout(Storage(sums.element), shape.filters, plane), sums)
    tensor = graph.Tensor((shape.filters, *plane), graph.Kind.INT if is_bits else graph.Kind.FLOAT)
    convolution.convolve(
        replace(context, samples=samples, usual_samples=shape.usual_samples),
        method,
        Activation(shape.source, x),
        convolution.Filters(weights, -2 if is_bits else 1, offsets),
        Tail("sums", tensors={"sums": tensor}, stores=[("sums", result)]),
    )
