"""Moving (N, C, ...) tensors between torch's usual memory format and that with channels last."""

from torch import Tensor

from signbit import graph
from signbit.backends.cpu.training import memory
from signbit.backends.cpu.training.launcher import Job, program
from signbit.compiler.kernels.layout import Layout, Storage, StoredTensor
from signbit.compiler.kernels.planes import from_planes
from signbit.compiler.kernels.tail import Tail


def is_channels_last(x: Tensor) -> bool:
    return x.stride() == memory.image_strides(x.shape) or x.movedim(1, -1).is_contiguous()


def prefers_channels_last(x: Tensor) -> bool:
    """Whether torch's convolution would give a channels-last result for this operand."""
    return x.dim() > 2 and x.stride(1) == 1 and x.shape[2:].numel() > 1


def channels_last(x: Tensor) -> Tensor:
    if is_channels_last(x):
        return x
    result = memory.empty_images(x.shape)
    if x.is_contiguous():
        return _transpose_into(result, x, x.shape[1])
    return result.copy_(x)


def channels_first(x: Tensor) -> Tensor:
    """For a tensor whose channels are last."""
    if x.is_contiguous():
        return x
    return _transpose_into(memory.empty(x.shape), x, x.shape[2:].numel())


def _transpose_into(result: Tensor, x: Tensor, rows: int) -> Tensor:
    """Transpose each sample of `x`, which lies in memory as a matrix of so many rows."""
    program(_transpose, (rows, x.shape[1:].numel() // rows))(len(x), None, x, result)
    return result


def _transpose(job: Job, shape: tuple[int, int]) -> None:
    x, result, tensor = job.tensor(), job.tensor(), graph.Tensor(shape)
    destination = StoredTensor(Layout(Storage.FLOATS, tensor.channels, tensor.plane), result)
    tail = Tail("x", tensors={"x": tensor}, stores=[("x", destination)])
    for context in job.phase(tensor.size / 2, job.samples):
        from_planes(context, x, tail)
