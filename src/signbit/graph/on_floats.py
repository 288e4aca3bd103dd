"""Layers that look low-bit and yet run on floats, and why."""

import numpy as np

from signbit.graph import ops
from signbit.graph.grid import BIT, BYTE
from signbit.graph.network import Graph, Node

_FILTERS_SEEN = 8
_FEW_VALUES = 16
_LEAST_REPEATS = 4  # of each of those, on average
_NEARLY = 0.01


def layers_on_floats(graph: Graph) -> dict[str, str]:
    """The reason for each such layer. One that is plainly real, or has a real input, is none."""
    reasons, spoilers = {}, _spoilers(graph)
    for node in graph.nodes:
        if not isinstance(node.op, ops.Conv) or ops.CORRECTION in node.name:
            continue
        if node.op.grid is None:
            if reason := _why_real(node.op.weights[:_FILTERS_SEEN]):
                reasons[node.name] = reason
        elif spoiler := spoilers.get(node.inputs[0]):
            reasons[node.name] = (
                f"its input comes from a sign or a quantiser, but {spoiler.name!r} "
                f"({type(spoiler.op).__name__}) turns that into other numbers. Between the two, "
                "use only one fixed scale for all channels, and move the rest after the layer"
            )
    return reasons


def _spoilers(graph: Graph) -> dict[str, Node | None]:
    """For each tensor that is made of bits or codes with no sum, the op that ended them, if any."""
    found: dict[str, Node | None] = {}
    for node in graph.nodes:
        x, coded = graph.tensors[node.name], [name for name in node.inputs if name in found]
        keeps_few = node.op.only_moves or node.op.is_pointwise or isinstance(node.op, ops.Pad)
        is_fed = coded and (len(coded) == len(node.inputs) or isinstance(node.op, ops.Multiply))
        if isinstance(node.op, ops.Threshold | ops.Quantize) or (keeps_few and is_fed):
            earlier = next(filter(None, map(found.get, coded)), node)
            found[node.name] = None if x.grid == BIT or x.is_within(BYTE) else earlier
    return found


def _why_real(filters: ops.Floats) -> str | None:
    """What keeps weights that look low-bit from a grid, or None if they look real."""
    rows = filters.reshape(len(filters), -1)
    if rows.shape[1] < _FEW_VALUES or not rows.any():
        return None
    sizes = np.abs(filters).reshape(*filters.shape[:2], -1)
    if sizes.shape[2] > 1 and (sizes == sizes[..., :1]).all():
        return "its weights are signs with a scale for each input channel. Use one for each filter"
    count = max(len(np.unique(row)) for row in rows)
    if count <= min(_FEW_VALUES, np.count_nonzero(rows, axis=1).max() / _LEAST_REPEATS):
        return f"a filter's weights take {count} values, but those are not evenly spaced"
    typical = np.median(np.abs(rows), axis=1, keepdims=True)
    if (share := (np.abs(np.abs(rows) - typical) < _NEARLY * typical).mean()) > 0.5:
        return (
            f"{share:.0%} of its weights are near +a or -a, but not all are within rounding. "
            "Take a hard sign in evaluation"
        )
    return None
