"""Moving (N, C, H, W) tensors between torch's two memory formats."""

from dataclasses import replace

from torch import Tensor

from signbit import graph
from signbit.backends.cpu.training import memory
from signbit.backends.cpu.training.launcher import launch, parts_for
from signbit.compiler.codegen import Buffer, Value
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import Layout, Storage, StoredTensor
from signbit.compiler.kernels.planes import from_planes
from signbit.compiler.kernels.tail import Tail


def prefers_channels_last(x: Tensor) -> bool:
    """Whether torch's convolution would give a channels-last result for this operand."""
    return x.stride(1) == 1 and x.shape[2:] != (1, 1)


def channels_last(x: Tensor) -> Tensor:
    if x.permute(0, 2, 3, 1).is_contiguous():
        return x
    result = memory.empty_images(x.shape)
    if x.is_contiguous():
        return _transpose_into(result, x, x.shape[1])
    return result.copy_(x)


def channels_first(x: Tensor) -> Tensor:
    if x.is_contiguous():
        return x
    return _transpose_into(memory.empty(x.shape), channels_last(x), x.shape[2] * x.shape[3])


def padded_channels(x: Tensor, channels: int) -> Tensor:
    """A channels-last tensor with zeros up to `channels`."""
    if x.shape[1] == channels:
        return x
    result = memory.empty_images((len(x), channels, *x.shape[2:])).zero_()
    result[:, : x.shape[1]] = x
    return result


def _transpose_into(result: Tensor, x: Tensor, rows: int) -> Tensor:
    """Transpose each sample of `x`, which lies in memory as a matrix of so many rows."""
    shape = rows, x[0].numel() // rows
    launch(_transpose, shape, x, result, len(x), parts=parts_for(x.numel() / 2))
    return result


def _transpose(
    context: Context, shape: tuple[int, int], x: Buffer, result: Buffer, samples: Value
) -> None:
    tensor = graph.Tensor(shape)
    destination = StoredTensor(Layout(Storage.FLOATS, tensor.channels, tensor.plane), result)
    tail = Tail("x", tensors={"x": tensor}, stores=[("x", destination)])
    from_planes(replace(context, samples=samples), x, tail)
