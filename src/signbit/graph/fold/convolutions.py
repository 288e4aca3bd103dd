"""Moving padding and scaling into convolutions, so that their sums stay whole."""

import math
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

import numpy as np

from signbit.graph import ops
from signbit.graph.fold.comparison import Oracle
from signbit.graph.fold.rewrite import Rewrite, rearranged
from signbit.graph.grid import BIT, BYTE, Grid
from signbit.graph.network import Graph, Node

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
            elif not self.is_series_as_row(above):
                break
        if found is None:
            return None
        x = self.renamed[found[0]]
        for sign in found[1]:
            x = self.add(sign.name, sign.op, x)
        if len(shape := self.draft.tensors[x].shape) < len(self.graph.tensors[node.name].shape):
            x = self.add(f"{node.name}.row", ops.Reshape((shape[0], 1, shape[1])), x)
        return self.replace(node, conv, x)

    def is_series_as_row(self, node: Node) -> bool:
        """Whether it makes a series an image of one row, as Keras does for a convolution."""
        channels, *positions = self.graph.tensors[node.inputs[0]].shape
        is_series = isinstance(node.op, ops.Reshape) and len(positions) == 1
        return is_series and self.graph.tensors[node.name].shape == (channels, 1, *positions)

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

    def __init__(self, graph: Graph, oracles: Mapping[ops.Op, Oracle]) -> None:
        super().__init__(graph, oracles)
        # Signs that a clamp has made 0 and 1, which is a scaling unless a tie has a third value.
        self.masks: set[str] = set()
        for node in graph.nodes:
            sign = above.op if (above := self.source(node)) else None
            if isinstance(node.op, ops.Clamp) and graph.tensors[node.name].grid == Grid(0, 1):
                if isinstance(sign, ops.Threshold) and sign.grid == BIT and sign not in oracles:
                    self.masks.add(node.name)
            elif node.op.only_moves and node.op.arity == 1 and node.inputs[0] in self.masks:
                self.masks.add(node.name)

    def visit(self, node: Node) -> str | None:
        if not isinstance(conv := node.op, ops.Conv) or not conv.grid:
            return None
        path: list[Node] = []
        name = node.inputs[0]
        while (above := self.nodes.get(name)) and self.is_scaling(above, conv):
            path.insert(0, above)
            name = above.inputs[0]
        raw, is_scaled = self.graph.tensors[name], (conv.byte_scale, conv.byte_offset) != (1, 0)
        if is_scaled or not path or not raw.grid:
            return None
        if (scaling := self.scaling(path, conv.groups)) is None:
            return None
        factors, shifts = scaling  # the operand is factors * (x + shifts)
        if raw.is_within(BYTE) and (ratio := _small_ratio(shifts)) is not None:
            conv = replace(conv, byte_scale=ratio.denominator, byte_offset=ratio.numerator)
            factors, shifts = factors / ratio.denominator, np.zeros_like(shifts)
        # The border that stands for the layer's own. If there is none, zeros need a correction.
        borders = conv.pad_value / factors.repeat(len(shifts) // conv.groups) - shifts
        has_border = borders[0] in (-1, 0, 1) and (borders == borders[0]).all()
        needs_correction = conv.window.is_padded and not has_border
        if needs_correction and (conv.pad_value or raw.grid.bits >= BYTE.bits):
            return None
        x = self.renamed[name]
        for step in path:
            if step.op.only_moves:
                x = self.add(step.name, step.op, x)
        is_power_of_two = (np.abs(np.frexp(factors)[0]) == 0.5).all()
        is_rounded = conv.rounded or not is_power_of_two or bool((shifts % 1).any())
        pad_value = int(borders[0]) if conv.window.is_padded and has_border else 0
        sums = self.replace(node, replace(conv, rounded=is_rounded, pad_value=pad_value), x)
        if (factors == 1).all() and not shifts.any():
            return sums
        # What the shifts add at each tap of each filter.
        weights = conv.values().reshape(conv.groups, -1, *conv.weights.shape[1:])
        added = np.einsum(
            "gfchw,gc->gfhw", weights, factors[:, None] * shifts.reshape(conv.groups, -1)
        )
        added = added.reshape(conv.filters, 1, *conv.window.size)
        offsets = np.zeros(conv.filters) if needs_correction else added.sum((1, 2, 3))
        scale = ops.Affine(
            np.repeat(factors, conv.filters // conv.groups).astype(np.float32),
            offsets.astype(np.float32),
            learned=bool(shifts.any()),  # the offsets then depend on the weights
            exact=True,
        )
        scaled = self.add(f"{node.name}.scale", scale, sums)
        if not needs_correction:
            return scaled
        return self.corrected(node.name, scaled, x, ops.Conv(added.astype(np.float32), conv.window))

    def corrected(self, layer: str, sums: str, x: str, taps: ops.Conv) -> str:
        """`sums` plus a convolution of one plane of ones, which counts no tap in the padding."""
        one_plane = ops.Conv(np.ones((1, self.draft.tensors[x].channels, 1, 1), np.bool_))
        ones = ops.Affine(np.zeros(1, np.float32), np.ones(1, np.float32), learned=True)
        for op in (one_plane, ones, taps):
            x = self.add(layer + ops.CORRECTION, op, x)
        return self.add(layer + ops.CORRECTION, ops.Add(), sums, x)

    def is_scaling(self, node: Node, conv: ops.Conv) -> bool:
        """Whether a node scales values, or moves some that are not yet bits or bytes."""
        if node.name in self.masks:
            return conv.grid == BIT  # wider weights take codes anyway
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
                case ops.Clamp():
                    scales, offsets = scales / 2, offsets + 0.5
                case ops.MaxPool() if (scales > 0).all():
                    pass
                case ops.Reshape() | ops.Permute() | ops.Gather() | ops.DepthToSpace():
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
