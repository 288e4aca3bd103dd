"""The inference kernels on tensors: a convolution whose tail only stores its sums."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from signbit import graph
from signbit.backends.cpu.training import memory
from signbit.backends.cpu.training.launcher import launch, parts_for
from signbit.compiler.codegen import Buffer, Target, Value, targets
from signbit.compiler.kernels import convolution, methods
from signbit.compiler.kernels.context import USUAL_SAMPLES, Context
from signbit.compiler.kernels.layout import Layout, Storage, StoredTensor
from signbit.compiler.kernels.tail import Tail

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
    def method(self) -> methods.Method:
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
def _method(convolution: Convolution, target: Target) -> methods.Method:
    source, samples = convolution.source, convolution.usual_samples
    grid = graph.BIT if source.storage is Storage.BITS else None
    tensor = graph.Tensor((source.channels, *source.plane), grid)
    shape = methods.ConvShape(
        tensor, convolution.window, convolution.filters, 1, grid, bool(grid), samples
    )
    among = [methods.Popcount, methods.Multiply]
    among += [methods.Shuffle] * (samples * source.positions >= _POSITIONS_WORTH_SHUFFLING)
    return type(methods.choose(target, shape, among))(target, shape, source)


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
    plane, is_bits = method.geometry.plane, shape.source.storage is Storage.BITS
    result = StoredTensor(Layout(Storage(sums.element), shape.filters, plane), sums)
    tensor = graph.Tensor((shape.filters, *plane))
    convolution.convolve(
        replace(context, samples=samples, usual_samples=shape.usual_samples),
        method,
        StoredTensor(shape.source, x),
        convolution.Filters(weights, -2 if is_bits else 1, offsets),
        Tail("sums", tensors={"sums": tensor}, stores=[("sums", result)]),
    )
