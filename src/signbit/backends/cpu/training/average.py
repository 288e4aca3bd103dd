"""Averages over windows that tile an image, as on a shortcut that halves it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from signbit.backends.cpu.training import images, memory
from signbit.backends.cpu.training.kernels.vectors import columns
from signbit.backends.cpu.training.launcher import Job, program


class Average(torch.autograd.Function):
    """For an input whose channels are last."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, size: tuple[int, int]) -> Tensor:
        samples, channels, height, width = ctx.shape = x.shape
        ctx.size = size
        result = memory.empty_images((samples, channels, height // size[0], width // size[1]))
        program(_average, x.shape[1:], size)(samples, None, x, result)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        for_x, gradient = memory.empty_images(ctx.shape), images.channels_last(gradient)
        program(_spread, ctx.shape[1:], ctx.size)(ctx.shape[0], None, gradient, for_x)
        return for_x, None


def _average(job: Job, shape: torch.Size, size: tuple[int, int]) -> None:
    x, result = job.tensor(), job.tensor()
    for start, taps, lanes in _windows(job, shape, size):
        result[start] = sum(x.load(tap, lanes) for tap in taps) / len(taps)


def _spread(job: Job, shape: torch.Size, size: tuple[int, int]) -> None:
    gradient, for_x = job.tensor(), job.tensor()
    for start, taps, lanes in _windows(job, shape, size):
        share = gradient.load(start, lanes) / len(taps)
        for tap in taps:
            for_x[tap] = share


def _windows(
    job: Job, shape: torch.Size, size: tuple[int, int]
) -> Iterator[tuple[Any, list[Any], int]]:
    """Loop over the result's vectors: where each lies, where its taps do, and its lanes."""
    (channels, height, width), (down, across) = shape, size
    offsets = [(y * width + x) * channels for y in range(down) for x in range(across)]
    for context in job.phase(shape.numel() / 8, job.samples):
        for index in context.share(job.samples * (height // down) * (width // across)):
            row, column = index // (width // across), index % (width // across)
            corner = (row * down * width + column * across) * channels
            for channel, lanes in columns(job.k, channels):
                yield index * channels + channel, [corner + channel + n for n in offsets], lanes
