"""Layers whose weights are whole multiples of a step for each filter, as codes and a scale."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from signbit.graph import INT8, Grid, Window
from signbit.importers import builder
from signbit.importers.builder import Activation
from signbit.importers.onnx.call import NodeCall


@dataclass(frozen=True)
class Weights:
    """A layer's filters, along the first axis, and each weight's step if a quantiser made them."""

    values: np.ndarray
    steps: np.ndarray | None = None

    @staticmethod
    def of(call: NodeCall) -> "Weights":
        """A node's second input."""
        return Weights(call.floats(1), call.steps.get(call.node.input[1]))

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Weights":
        """The same weights in another order."""
        return Weights(move(self.values), None if self.steps is None else move(self.steps))

    def convolve(self, x: Activation, window: Window, groups: int = 1, pad: int = 0) -> Activation:
        """`x` convolved with them."""
        layer = partial(builder.convolve, x, window=window, groups=groups, pad_value=pad)
        return self._apply(layer, (-1, *[1] * (x.rank - 2)))

    def dense(self, x: Activation) -> Activation:
        """Their product with the last axis of `x`."""
        return self._apply(partial(builder.dense, x), (-1,))

    def _apply(self, layer: Callable[..., Activation], per_filter: tuple[int, ...]) -> Activation:
        if (found := self._levels()) is None:
            return layer(self.values)
        levels, steps = found
        rounds = bool((np.abs(np.frexp(steps)[0]) != 0.5).any())

        def sums(levels: np.ndarray) -> Activation:
            # A grid of weights needs two levels.
            grid = Grid.of(levels if np.ptp(levels) else np.append(levels, [-1, 1]))
            return layer(levels.reshape(self.values.shape), grid=grid, rounded=rounds)

        if _fit_int8(levels):
            x = sums(levels)
        else:  # bytes about a zero point: centre them, and add what that took from each sum
            centres = levels.min(1) - INT8.low
            taken = builder.affine(sums(np.ones_like(levels)), centres.reshape(per_filter))
            x = builder.add(sums(levels - centres[:, None]), taken)
        if (steps == 1).all():
            return x
        return builder.affine(x, steps.reshape(per_filter), name=x.builder.role("scale"))

    def _levels(self) -> tuple[np.ndarray, np.ndarray] | None:
        """A row of at most 256 levels for each filter, and its step. Signs are the builder's."""
        if self.values.ndim < 2 or not self.values.size:
            return None
        rows = self.values.reshape(len(self.values), -1)
        if (np.abs(rows) == np.abs(rows[:, :1])).all() and rows.shape[1] > 1:
            return None
        given = np.ones(len(rows), np.float32)
        if self.steps is not None:
            given = self.steps.reshape(rows.shape)[:, 0]
        # A zero point halfway between two levels leaves odd multiples of half a step.
        for steps in (given,) if self.steps is None else (given, given / 2):
            levels = np.rint(rows / steps[:, None])
            if (levels * steps[:, None] == rows).all() and (np.ptp(levels, axis=1) <= 255).all():
                return (levels, steps) if _fit_int8(levels) or self.steps is not None else None
        return None


def _fit_int8(levels: np.ndarray) -> bool:
    return bool(INT8.low <= levels.min() and levels.max() <= INT8.high)
