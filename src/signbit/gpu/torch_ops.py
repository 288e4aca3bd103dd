"""The ops that have no kernel of ours, as calls to torch that round as the reference does.

Real sums are float64 matrix products. That keeps them clear of TF32, of autocast and of cuDNN's
inexact algorithms without touching torch's settings, which the whole process shares.
"""

import math

import numpy as np
import torch
from torch.nn import functional

from signbit.graph import Kind, Tensor, Window, ops

DTYPES = {Kind.BIT: torch.int8, Kind.BYTE: torch.uint8}  # the other kinds are float32


class TorchOp:
    """One op, with its parameters on the device."""

    def __init__(self, op: ops.Op, input: Tensor, output: Tensor, device: torch.device) -> None:
        self._op, self._input, self._output = op, input, output
        self._dtype = DTYPES.get(output.kind, torch.float32)
        self.name = "torch"
        self.sample_bytes = 16 * max(input.size, output.size)  # with room for temporaries
        if isinstance(op, ops.Conv):
            self.name = "torch, float64"
            weights = op.values().reshape(op.groups, op.filters // op.groups, -1)
            self._arrays = [torch.tensor(weights, device=device).double().mT]
            self.sample_bytes += 8 * op.groups * op.fan_in * math.prod(output.plane)
        else:
            self._arrays = [
                torch.tensor(vector, device=device).view(-1, *[1] * (len(input.shape) - 1))
                for vector in vars(op).values()
                if isinstance(vector, np.ndarray)
            ]

    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        result = self._compute(*inputs).to(self._dtype)
        return result.reshape(inputs[0].shape[0], *self._output.shape)

    def _compute(self, x: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        match self._op, self._arrays:
            case ops.Conv() as conv, [weights]:
                return self._convolve(conv, x, weights)
            case ops.Threshold(), [thresholds, flips]:
                return ((x >= thresholds) != flips).to(torch.int8) * 2 - 1
            case ops.Affine(), [scales, offsets]:
                return x * scales + offsets
            case ops.PRelu(), [slopes]:
                return torch.where(x > 0, x, x * slopes)
            case ops.Clamp(low, high), _:
                return x.float().clamp(-math.inf if low is None else low, high)
            case ops.Quantize(zero_point), _:
                return (x.float().round() + zero_point).clamp(0, 255)
            case ops.MaxPool(window), _:
                lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
                return self._windows(x, window, lowest).amax((-2, -1))
            case ops.AvgPool(window, count_padding), _:
                totals = self._windows(x.double(), window, 0).sum((-2, -1))
                ones = torch.ones_like(x[:1, :1], dtype=torch.float64)
                return totals / self._windows(ones, window, int(count_padding)).sum((-2, -1))
            case ops.Pad() as pad, _:
                return self._windows(x.float(), pad.window, pad.value)
            case ops.Add(), _:
                return x.float() + others[0]
            case ops.Concat(), _:
                return torch.cat([part.to(self._dtype) for part in (x, *others)], 1)
            case ops.Softmax(log), _:
                return x.double().log_softmax(1) if log else x.double().softmax(1)
            case ops.Reshape(), _:
                return x
            case ops.Permute(axes), _:
                return x.permute(0, *(axis + 1 for axis in axes))
        raise AssertionError(self._op)

    def _convolve(self, conv: ops.Conv, x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        x = x.double()
        if self._input.kind is Kind.BYTE:
            x = x * conv.byte_scale + conv.byte_offset
        windows = self._windows(x, conv.window, conv.pad_value).unflatten(1, (conv.groups, -1))
        rows = windows.permute(1, 0, 3, 4, 2, 5, 6).reshape(conv.groups, -1, conv.fan_in)
        sums = torch.bmm(rows, weights).transpose(0, 1)
        return sums.reshape(x.shape[0], -1, conv.filters).mT

    def _windows(self, x: torch.Tensor, window: Window, fill: float) -> torch.Tensor:
        """A view of shape (samples, channels, rows, columns, window's rows, window's columns)."""
        x = x.reshape(*x.shape[:2], *self._input.plane)
        if window.is_padded:
            x = functional.pad(x, window.edges, value=fill)
        for axis in (0, 1):
            x = x.unfold(2 + axis, window.span(axis), window.stride[axis])
            x = x[..., :: window.dilation[axis]]
        return x
