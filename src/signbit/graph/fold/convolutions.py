"""Moving padding and scaling into convolutions, so that their sums stay whole."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from signbit.graph import ops
from signbit.graph.fold.rewrite import Rewrite, rearranged
from signbit.graph.grid import BIT, BYTE
from signbit.graph.network import Node

# A byte x enters a sum as `scale * x + offset`. Small numbers keep the sums narrow.
_MAX_BYTE_SCALE = 4
_MAX_BYTE_OFFSET = 1024
# What a few float32 constants, such as 1/255, can be off by.
_CONSTANT_ERROR = 2.0**-21


class AbsorbPadding(Rewrite):
    """A border of 0, +1 or -1 before a convolution, or any border before its sign."""

    def visit(self, node: Node) -> str | None:
        if not isinstance(conv := node.op, ops.Conv):
            return None
        signs: list[Node] = []
        name, found = node.inputs[0], None
        while above := self.nodes.get(name):
            name = above.inputs[0]
            if isinstance(above.op, ops.Threshold) and not above.op.learned:
                signs.insert(0, above)
            elif isinstance(above.op, ops.Pad) and (padded := self.padded(conv, above.op, signs)):
                conv, found = padded, (name, list(signs))
            else:
                break
        if found is None:
            return None
        x = self.renamed[found[0]]
        for sign in found[1]:
            x = self.add(sign.name, sign.op, x)
        return self.replace(node, conv, x)

    def padded(self, conv: ops.Conv, pad: ops.Pad, signs: list[Node]) -> ops.Conv | None:
        values = np.full(conv.weights.shape[1] * conv.groups, pad.value, np.float32)
        for sign in signs:
            values = self.oracle(sign.op)(values)
        value, window = values[0] * conv.byte_scale + conv.byte_offset, conv.window
        if pad.learned or value not in (-1, 0, 1) or (values != value).any():
            return None
        if window.is_padded and value != conv.pad_value:
            return None
        return replace(conv, window=window.with_border(pad.before, pad.after), pad_value=int(value))


class AbsorbScaling(Rewrite):
    """Scaled bytes or bits before whole weights: the layer sums them raw, and is scaled after."""

    def visit(self, node: Node) -> str | None:
        if not isinstance(conv := node.op, ops.Conv) or not conv.grid:
            return None
        path: list[Node] = []
        name = node.inputs[0]
        while (above := self.nodes.get(name)) and self.is_scaling(above):
            path.insert(0, above)
            name = above.inputs[0]
        raw, is_scaled = self.graph.tensors[name], (conv.byte_scale, conv.byte_offset) != (1, 0)
        if is_scaled or not path or not raw.is_whole:
            return None
        if (scaling := self.scaling(path, conv.groups)) is None:
            return None
        factors, shifts = scaling  # the operand is factors * (x + shifts)
        if raw.is_within(BYTE) and (ratio := _small_ratio(shifts)) is not None:
            conv = replace(conv, byte_scale=ratio.denominator, byte_offset=ratio.numerator)
            factors, shifts = factors / ratio.denominator, np.zeros_like(shifts)
        is_unscaled = (factors == 1).all()
        if conv.window.is_padded and (shifts.any() or (conv.pad_value and not is_unscaled)):
            return None
        x = self.renamed[name]
        for step in path:
            if not isinstance(step.op, ops.Affine):
                x = self.add(step.name, step.op, x)
        is_power_of_two = (np.abs(np.frexp(factors)[0]) == 0.5).all()
        is_rounded = conv.rounded or not is_power_of_two or bool((shifts % 1).any())
        conv = replace(conv, rounded=is_rounded)
        sums = self.replace(node, conv, x)
        if is_unscaled and not shifts.any():
            return sums
        totals = conv.values().sum((2, 3)).reshape(conv.groups, -1, conv.weights.shape[1])
        offsets = factors[:, None] * np.einsum(
            "gfc,gc->gf", totals, shifts.reshape(conv.groups, -1)
        )
        scale = ops.Affine(
            np.repeat(factors, conv.filters // conv.groups).astype(np.float32),
            offsets.ravel().astype(np.float32),
            learned=bool(shifts.any()),  # the offsets then depend on the weights
            exact=True,
        )
        return self.add(f"{node.name}.scale", scale, sums)

    def is_scaling(self, node: Node) -> bool:
        """Whether a node scales values, or moves some that are not yet bits or bytes."""
        x, moves = self.graph.tensors[node.name], node.op.only_moves and node.op.arity == 1
        return isinstance(node.op, ops.Affine) or (
            moves and x.grid != BIT and not x.is_within(BYTE)
        )

    def scaling(self, path: list[Node], groups: int) -> tuple[np.ndarray, np.ndarray] | None:
        """What `path` does to values, as a factor for each group and a shift for each channel."""
        channels = self.graph.tensors[path[0].inputs[0]].channels
        scales, offsets = np.ones(channels), np.zeros(channels)
        for step in path:
            match op := step.op:
                case ops.Affine() if not op.learned:
                    scales, offsets = scales * op.scales, offsets * op.scales + op.offsets
                case ops.MaxPool() if (scales > 0).all():
                    pass
                case ops.Reshape() | ops.Permute():
                    shape = self.graph.tensors[step.inputs[0]].shape
                    moved = [rearranged(values, op, shape) for values in (scales, offsets)]
                    if any((rows != rows[:, :1]).any() for rows in moved):
                        return None
                    scales, offsets = (rows[:, 0] for rows in moved)
                case _:
                    return None
        grouped = scales.reshape(groups, -1)
        if not scales.all() or (grouped != grouped[:, :1]).any():
            return None
        return grouped[:, 0], offsets / scales


def _small_ratio(shifts: np.ndarray) -> Fraction | None:
    """The shift of every channel as a ratio of small whole numbers, if it is one."""
    if (shifts != shifts[0]).any() or not abs(shifts[0]) <= _MAX_BYTE_OFFSET:
        return None
    ratio = Fraction(float(shifts[0])).limit_denominator(_MAX_BYTE_SCALE)
    is_close = math.isclose(ratio, shifts[0], rel_tol=_CONSTANT_ERROR)
    return ratio if is_close and abs(ratio.numerator) <= _MAX_BYTE_OFFSET else None
