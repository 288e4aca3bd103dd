"""Rounding activations and weights to the levels of a width, with straight-through gradients."""

import math
from typing import Any

import torch
from torch import Tensor

from signbit.errors import SignbitError
from signbit.graph.grid import INT8, Grid, Width
from signbit.nn.channels import per_channel
from signbit.nn.exporting import is_exporting
from signbit.nn.shift import ap2

# A CUDA graph is recorded after this many steps, and can read no counter.
CALIBRATION_BATCHES = 3
_FOLLOWING_RATE = 0.1
_MOST_CLIPPED_LEVELS = 32  # with more, the range reaches the largest value
_TINY = 1e-12  # keeps a step above zero


def require_widths(**widths: Any) -> None:
    """Refuse any of these arguments that is not a width, by its name."""
    for name, bits in widths.items():
        try:
            Grid.of_width(bits)
        except SignbitError as error:
            raise SignbitError(f"{name}: {error}") from None


class Quantizer(torch.nn.Module):
    """Gives the level nearest to `x / step`, as a whole number (LSQ, Esser et al. 2020).

    The first batches of training set the step, and after that it is learned. With `offsets`, a
    number of channels, a learned `offset` is first added to each. The gradient passes wherever `x`
    is within half a step of the range.

    Where no batch norm holds the input's size, it grows faster than a step can be learned. With
    `follows` set, every batch of training moves the step.
    """

    initial_step: Tensor
    batches_seen: Tensor
    follows = False

    def __init__(self, bits: Width, signed: bool = True, offsets: int | None = None) -> None:
        super().__init__()
        self.bits, self.signed, self.grid = bits, signed, Grid.of_width(bits, signed)
        # As a logarithm, the step stays positive and suits the rate of any other parameter.
        self.log_gain = torch.nn.Parameter(torch.zeros(()))
        self.offset = None if offsets is None else torch.nn.Parameter(torch.zeros(offsets))
        self.register_buffer("initial_step", torch.zeros(()))
        self.register_buffer("batches_seen", torch.tensor(0))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start again, with the step that suits a standard normal input."""
        for tensor in (*self.parameters(), self.batches_seen):
            torch.nn.init.zeros_(tensor)
        self.initial_step.fill_(_deviations(self.grid) / self.grid.high)
        self._is_calibrated = False

    @property
    def step(self) -> Tensor:
        """What one unit of a level stands for."""
        return self.initial_step * self.log_gain.exp()

    def scaling(self) -> tuple[Tensor, Tensor]:
        """The scale, and each channel's shift, that take `x` to a code before it is rounded."""
        scale, zero = 1 / (self.step * self.grid.step), -self.grid.low / self.grid.step
        shift = scale.new_full((1,), zero) if self.offset is None else self.offset * scale + zero
        return scale, shift

    def forward(self, x: Tensor) -> Tensor:
        """Levels, in float32 or wider."""
        x = _widened(x)
        self.calibrate(x)
        scale, shift = self.scaling()
        return _Levels.apply(x * scale + per_channel(shift, x), self.grid)

    def calibrate(self, x: Tensor) -> None:
        """Let a batch set the step, if it is among the first in training or the step `follows`."""
        if self.training and not self._is_calibrated:
            self._calibrate(_widened(x.detach()))

    def _calibrate(self, x: Tensor) -> None:
        if x.is_meta or not x.numel() or (x.is_cuda and torch.cuda.is_current_stream_capturing()):
            return
        seen = int(self.batches_seen)
        self._is_calibrated = seen >= CALIBRATION_BATCHES and not self.follows
        if not self._is_calibrated:
            step = _fitting_step((x if self.signed else x[x > 0]).reshape(1, -1), self.grid)
            if _TINY < step < math.inf:  # else the batch is blank or not finite, and says nothing
                # A new tensor, as an earlier call's backward pass may still need the old one.
                earlier, share = self.initial_step, max(1 / (seen + 1), _FOLLOWING_RATE)
                self.initial_step = earlier.lerp(step[0].to(earlier), share)
                self.batches_seen += 1

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._is_calibrated = False

    def extra_repr(self) -> str:
        """The settings, as printing the module shows them."""
        offsets = "" if self.offset is None else f", offsets={len(self.offset)}"
        return f"{self.bits!r}, signed={self.signed}{offsets}"


class FixedPoint(torch.nn.Module):
    """Rounds to a signed byte times a power of two, which keeps a shortcut whole and small.

    Sums of its results are exact in float32. In training its range follows the largest values of
    recent batches, and its gradient is the identity's.
    """

    DECAY = 0.98  # of the range at each batch, unless that has a larger value
    LEAST_LIMIT, FIRST_LIMIT = _TINY, 16  # up to the one, the other stands in

    limit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("limit", torch.tensor(0.0))

    def reset_parameters(self) -> None:
        """Forget the range."""
        self.limit.zero_()

    @property
    def step(self) -> Tensor:
        """What one unit stands for. Before any training, the range is 16 either way."""
        reach = torch.where(self.limit > self.LEAST_LIMIT, self.limit, self.FIRST_LIMIT)
        return ap2(reach / -INT8.low)

    def forward(self, x: Tensor) -> Tensor:
        """The nearest multiples of `step` within the range, in float32 or wider."""
        x = _widened(x)
        if self.training and x.numel():
            largest = torch.maximum(x.detach().amax(), -x.detach().amin())
            largest = largest.nan_to_num(0, 0)  # which would never decay
            self.limit.copy_(torch.maximum(self.limit * self.DECAY, largest))
        # The TorchScript exporter fails on this autograd function.
        return _multiples(x, self.step) if is_exporting() else _Multiples.apply(x, self.step)


def weight_levels(weight: Tensor, grid: Grid) -> Tensor:
    """Each filter's weights as levels, in units of its `weight_steps`."""
    steps = weight_steps(weight, grid).view(-1, *[1] * (weight.dim() - 1))
    return _Levels.apply((weight / steps - grid.low) / grid.step, grid)


def weight_steps(weight: Tensor, grid: Grid) -> Tensor:
    """Each filter's step. It follows from the weights, so it needs no learning and no start."""
    return _fitting_step(_widened(weight.detach()).flatten(1), grid)


def _widened(x: Tensor) -> Tensor:
    """Half precision cannot tell 255 codes and their midpoints apart."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _fitting_step(rows: Tensor, grid: Grid) -> Tensor:
    """For each row of values, about the step with the least squared error."""
    if not rows.numel():
        return rows.new_full((len(rows),), _TINY)
    reach = rows.abs().amax(1)
    if grid.levels <= _MOST_CLIPPED_LEVELS:
        reach = torch.minimum(reach, _deviations(grid) * rows.square().mean(1).sqrt())
    return (reach / grid.high).clamp(min=_TINY)


def _deviations(grid: Grid) -> float:
    """How far the best uniform quantiser of a normal variable reaches, in deviations."""
    levels = grid.levels if grid.low else 2 * grid.levels - 1
    return 0.5 + 0.72 * math.log(levels)


class _Levels(torch.autograd.Function):
    """The level of the nearest code."""

    @staticmethod
    def forward(ctx: Any, codes: Tensor, grid: Grid) -> Tensor:
        ctx.save_for_backward(codes)
        ctx.grid = grid
        levels = codes.round().clamp_(0, grid.levels - 1)
        levels = levels if grid.step == 1 else levels.mul_(grid.step)
        return levels.add_(grid.low) if grid.low else levels

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (codes,), grid = ctx.saved_tensors, ctx.grid
        masked = torch.ops.aten.hardtanh_backward(gradient, codes, -0.5, grid.levels - 0.5)
        return masked if grid.step == 1 else masked.mul_(grid.step), None


def _multiples(x: Tensor, step: Tensor) -> Tensor:
    return (x * (1 / step)).round_().clamp_(INT8.low, INT8.high).mul_(step)


class _Multiples(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, step: Tensor) -> Tensor:
        return _multiples(x, step)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None
