"""The ops for a function that takes a few values, once its steps are found."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from signbit.graph import BIT, ops
from signbit.graph.fold.ties import Tie
from signbit.importers.builder.activation import Activation
from signbit.importers.builder.arithmetic import compact, thresholds_on
from signbit.importers.builder.pairs import add
from signbit.importers.builder.steps import Staircase, Steps


@dataclass(frozen=True)
class StepWriter:
    """Adds comparisons of `x`. The steps' columns are the elements of `shape`, which broadcasts."""

    x: Activation
    shape: tuple[int, ...]
    learned: bool
    rounded: bool

    def staircase(self, stairs: Staircase, codes: Activation | None) -> Activation:
        """Bits or codes, and then their levels. `codes` are given if rounding has made them."""
        lows, heights = stairs.lows, stairs.heights
        if stairs.is_sign:
            codes, heights = self.sign(stairs), heights * np.float32(stairs.top / 2)
            lows = lows + heights
        elif codes is None:
            x, op = self.comparison(stairs.thresholds, stairs.falls)
            codes = x.pointwise(op)
        return self.scaled(codes, heights, lows, stairs.is_exact)

    def sign(self, stairs: Staircase) -> Activation:
        x, op = self.comparison(stairs.thresholds, stairs.falls)
        if stairs.top == 1:
            return x.pointwise(op)
        return x.pointwise(
            replace(op, thresholds=op.thresholds[:, 0], rounded=True), oracle=Tie(op)
        )

    def sum_of_steps(self, steps: Steps) -> Activation:
        """The ops for levels that are uneven, or that both rise and fall."""
        terms, start = [], steps.values[0]
        for edges, heights in zip(steps.edges, np.diff(steps.values, axis=0), strict=True):
            x, op = self.comparison(edges[None], np.zeros(len(edges), np.bool_))
            terms.append(self.scaled(x.pointwise(op), heights / 2, start + heights / 2, False))
            start = np.zeros_like(start)
        return functools.reduce(add, terms)

    def comparison(self, rows: ops.Floats, flips: ops.Bools) -> tuple[Activation, ops.Threshold]:
        x, op = thresholds_on(self.x, rows.reshape(-1, *self.shape), flips.reshape(self.shape))
        return x, replace(op, rounded=self.rounded, learned=self.learned)

    def scaled(
        self, x: Activation, scale: ops.Floats, offset: ops.Floats, is_exact: bool
    ) -> Activation:
        name, is_zero_or_one = f"{x.builder.name}.levels", (np.append(scale, offset) == 0.5).all()
        if (scale == 1).all() and not offset.any():
            return x
        if x.type.grid == BIT and x.producer not in x.builder.oracles and is_zero_or_one:
            return x.pointwise(ops.Clamp(0.0), name)  # which keeps them whole
        x, (scales, offsets) = x.per_channel(
            *(compact(a.reshape(self.shape)) for a in (scale, offset))
        )
        # This oracle only marks the op as inexact.
        oracle = None if is_exact else lambda y: y * scales + offsets
        return x.pointwise(ops.Affine(scales, offsets), name, oracle)
