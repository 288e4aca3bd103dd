"""Torch's averages as a sum times a constant, which a frozen model repeats to the last bit."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from signbit.graph.tensor import as_pair

Sizes = int | Sequence[int]


class SummedAverage(nn.Module):
    """Stands for a module with these `settings`, or for a function, whose arguments it is given."""

    def __init__(self, average: Callable[..., Tensor], settings: dict[str, Any]) -> None:
        super().__init__()
        self.average, self.settings = average, settings

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """The averages."""
        return self.average(input, *args, **kwargs, **self.settings)


def summed_twin(spelling: str, module: nn.Module | None) -> SummedAverage | None:
    """What takes the place of a call, as `Traced.spelling` gives it, if that is an average."""
    if spelling not in _AVERAGES:
        return None
    attributes = vars(module) if module else {}
    settings = {name: value for name, value in attributes.items() if name in _SETTINGS}
    return SummedAverage(_AVERAGES[spelling], settings)


def _mean(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    sums = x.sum(*args, **kwargs)
    return sums * (sums.numel() / max(1, x.numel()))


def _pool(
    axes: int,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    size, steps, border = (
        as_pair(np.broadcast_to(np.array(sizes), axes).tolist(), fill)
        for sizes, fill in ((kernel_size, 1), (stride or kernel_size, 1), (padding, 0))
    )
    images = x if axes == 2 else x.unsqueeze(-2)
    pool = partial(
        F.avg_pool2d, kernel_size=size, stride=steps, padding=border, ceil_mode=ceil_mode
    )
    spare = [(images.shape[a] + 2 * border[a] - size[a]) % steps[a] for a in (-2, -1)]
    divisors_differ = (ceil_mode and any(spare)) or (any(border) and not count_include_pad)
    factor: float | Tensor = 1 / (divisor_override or math.prod(size))
    if divisors_differ and not divisor_override:
        ones = torch.ones(1, *images.shape[-2:], dtype=x.dtype, device=x.device)
        factor = pool(ones, count_include_pad=count_include_pad) / pool(ones, divisor_override=1)
    averages = pool(images, divisor_override=1) * factor
    return averages if axes == 2 else averages.squeeze(-2)


def _adaptive_pool(axes: int, x: Tensor, output_size: Any) -> Tensor:
    lengths = x.shape[-axes:]
    wanted = [output_size] * axes if isinstance(output_size, int) else output_size
    divisions = [divmod(n, count or n) for n, count in zip(lengths, wanted, strict=True)]
    if any(remainder for _, remainder in divisions):
        return (F.adaptive_avg_pool2d if axes == 2 else F.adaptive_avg_pool1d)(x, output_size)
    return _pool(axes, x, [size for size, _ in divisions])


_AVERAGES: dict[str, Callable[..., Tensor]] = {
    "mean": _mean,
    **{f"avgpool{axes}d": partial(_pool, axes) for axes in (1, 2)},
    **{f"adaptiveavgpool{axes}d": partial(_adaptive_pool, axes) for axes in (1, 2)},
}
_SETTINGS = {*nn.AvgPool2d.__constants__, *nn.AdaptiveAvgPool2d.__constants__}
