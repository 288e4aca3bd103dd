"""Inputs that a self-test computes from a counter, so that it need not store them.

A hash of the counter gives a number from 0 to 255. A model that takes floats gets
`(first + number) * step`, which rounds once, and so alike on every device.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from signbit.graph import BYTE, Graph, Node, Tensor, inputs, ops

_USUAL_WIDTH = 8.0  # of standardised values, round 0
_MOST_STEPS = 2**23  # from 0, so that `first + number` is exact in float32
_LARGEST = 1e30  # leaves room in float32 for a wider range


@dataclass(frozen=True)
class KnownInputs:
    """Each entry of `firsts` and `steps` serves `run` neighbouring values of a sample."""

    type: Tensor
    firsts: np.ndarray
    steps: np.ndarray
    run: int
    offset: int  # of its counter, past the earlier inputs' values

    @classmethod
    def spanning(cls, graph: Graph, index: int, widening: float) -> Self:
        """Values for one input, over `widening` times the ranges to which the network responds."""
        port, offset = graph.inputs[index], sum(x.tensor.size for x in graph.inputs[:index])
        type = port.tensor
        if type.grid == BYTE:
            return cls(type, np.zeros(1, int), np.ones(1, np.float32), type.size, offset)
        middles, widths = (array.ravel() for array in _responsive_range(graph, port.name))
        steps = np.maximum(widths * widening / 256, np.abs(middles) / _MOST_STEPS)
        steps = np.rint(steps).clip(1, 255) if type.grid else steps
        firsts = np.rint(middles / steps).astype(int) - 128
        if grid := type.grid:
            firsts = firsts.clip(np.ceil(grid.low / steps), grid.high // steps - 255).astype(int)
        changes = np.flatnonzero((np.diff(firsts) != 0) | (np.diff(steps) != 0)) + 1
        run = int(np.gcd.reduce([*changes, type.size]))
        return cls(type, firsts[::run], steps[::run].astype(np.float32), run, offset)

    def sample(self, start: int) -> np.ndarray:
        """What the example programs compute for the counter's value `start`."""
        numbers = known_numbers(start + self.offset, self.type.size)
        values = (self.firsts.repeat(self.run) + numbers) * self.steps.repeat(self.run)
        return values.astype(inputs.dtype_of(self.type)).reshape(self.type.shape)


def known_numbers(start: int, count: int) -> np.ndarray:
    """The hash of each of the counter's values from `start` on."""
    mixed = np.arange(start, start + count).astype(np.uint32) * np.uint32(2654435761)
    return (mixed ^ mixed >> 15) * np.uint32(2246822519) >> 24


def _responsive_range(graph: Graph, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each input's middle and width, traced back from the first quantiser, sign or layer."""
    readers, leading = graph.consumers(), []
    middle: np.ndarray | float = 0.0
    width: np.ndarray | float = _USUAL_WIDTH
    while readers[name] and isinstance(node := readers[name][0], Node):
        tensor = graph.tensors[name]
        match node.op:
            case ops.Affine() | ops.Clamp() | ops.Reshape() | ops.Permute():
                leading.append((node.op, tensor))
                name = node.name
                continue
            case ops.Quantize(zero_point, top):
                middle, width = (top + 1) / 2 - zero_point, top + 1.0
            case ops.Threshold(thresholds):
                middle = _per_channel(np.nan_to_num(thresholds, posinf=0, neginf=0).mean(1), tensor)
        break
    shape = graph.tensors[name].shape
    middles, widths = np.full(shape, middle), np.full(shape, width)
    for op, tensor in reversed(leading):
        match op:
            case ops.Affine(scales, offsets):
                divisors = _per_channel(np.where(scales == 0, 1, scales), tensor)
                middles = (middles - _per_channel(offsets, tensor)) / divisors
                widths = widths / np.abs(divisors)
            case ops.Clamp():
                middles = middles.clip(*op.ends)
            case ops.Reshape():
                middles, widths = middles.reshape(tensor.shape), widths.reshape(tensor.shape)
            case ops.Permute(axes):
                inverse = np.argsort(axes)
                middles, widths = middles.transpose(inverse), widths.transpose(inverse)
    return middles.clip(-_LARGEST, _LARGEST), widths.clip(1 / _LARGEST, _LARGEST)


def _per_channel(vector: np.ndarray, tensor: Tensor) -> np.ndarray:
    return vector.astype(np.float64).reshape(-1, *[1] * (len(tensor.shape) - 1))
