"""A float twin as a torch module."""

import math

import numpy as np
import torch
from torch.nn import functional

from signbit.graph import INPUT, Graph, Tensor, Window, ops


class TorchTwin(torch.nn.Module):
    """Runs a graph from `float_twin` with torch's own ops, in the type of its weights."""

    def __init__(self, twin: Graph) -> None:
        super().__init__()
        self.nodes, self.tensors = twin.nodes, twin.tensors
        self.weights = torch.nn.ParameterList()
        for node in twin.nodes:
            arrays = [x for x in vars(node.op).values() if isinstance(x, np.ndarray)]
            self.weights.append(torch.tensor(arrays[0] if arrays else [0.0]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.to(self.weights[0].dtype)
        values = {INPUT: x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x}
        for node, weight in zip(self.nodes, self.weights, strict=True):
            inputs = [values[name] for name in node.inputs]
            x = _apply(node.op, self.tensors[node.inputs[0]], weight, *inputs)
            values[node.name] = x = x.reshape(-1, *self.tensors[node.name].shape)
        return x.float()


def _apply(
    op: ops.Op, input: Tensor, weight: torch.Tensor, x: torch.Tensor, *others: torch.Tensor
) -> torch.Tensor:
    match op:
        case ops.Conv() if x.dim() == 2 and op.groups == op.window.taps == 1:
            return functional.linear(x, weight.flatten(1))
        case ops.Conv(_, window, groups):
            return _convolve(x, input, weight, window, groups)
        case ops.MaxPool(window):
            x, padding = _planes(x, input, window, -math.inf)
            return functional.max_pool2d(x, window.size, window.stride, padding, window.dilation)
        case ops.AvgPool(window) if window.dilation == (1, 1):
            x, padding = _planes(x, input, window, 0)
            return functional.avg_pool2d(x, window.size, window.stride, padding)
        case ops.AvgPool(window):
            means = x.new_full((input.channels, 1, *window.size), 1 / window.taps)
            return _convolve(x, input, means, window, input.channels)
        case ops.Pad():
            return _planes(x, input, op.window, 0)[0]
        case ops.PRelu():
            return functional.prelu(x, weight)
        case ops.Clamp():
            return x.relu()
        case ops.Add():
            return x + others[0]
        case ops.Concat():
            return torch.cat([x, *others], 1)
        case ops.Softmax(log):
            return x.log_softmax(1) if log else x.softmax(1)
        case ops.Permute(axes):
            return x.permute(0, *(axis + 1 for axis in axes))
    return x  # the caller reshapes


def _convolve(
    x: torch.Tensor, input: Tensor, weight: torch.Tensor, window: Window, groups: int
) -> torch.Tensor:
    x, padding = _planes(x, input, window, 0)
    return functional.conv2d(x, weight, None, window.stride, padding, window.dilation, groups)


def _planes(
    x: torch.Tensor, input: Tensor, window: Window, fill: float
) -> tuple[torch.Tensor, tuple[int, int]]:
    """`x` as images, and the padding left to torch's op, which takes only even, modest amounts."""
    x = x.reshape(-1, input.channels, *input.plane)
    top, left = window.before
    if window.before == window.after and 2 * top <= window.size[0] and 2 * left <= window.size[1]:
        return x, window.before
    return functional.pad(x, window.edges, value=fill), (0, 0)
