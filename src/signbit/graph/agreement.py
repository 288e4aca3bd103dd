"""Whether values from another engine are a graph's own, as closely as rounding allows.

Beside each activation goes its *slack*: for each sample, how far another order of float32
operations could move an element. Whole numbers have none. A sign or a quantiser whose input lies
within its slack of a step could go either way, and gives what follows a whole step of slack.
"""

from collections.abc import Mapping

import numpy as np

from signbit.graph import ops, reference
from signbit.graph.fold import exact_nodes
from signbit.graph.network import Graph
from signbit.graph.ops import Floats
from signbit.graph.tensor import Tensor

# As a share of an op's largest term. Float32 keeps 24 bits, and a long sum loses some.
ROUNDING = 2.0**-16


def first_disagreement(graph: Graph, found: Mapping[str, Floats]) -> str | None:
    """The first node whose `found` values cannot be its result, if any. `found` has the inputs too.

    The nodes after one that was found start from those values, so rounding does not build up.
    """
    values = {port.name: found[port.name] for port in graph.inputs}
    slacks = {name: np.zeros(len(x)) for name, x in values.items()}
    exact, readers = exact_nodes(graph), graph.consumers()
    for node in graph.nodes:
        inputs, result = [values[name] for name in node.inputs], graph.tensors[node.name]
        value = reference.apply(node.op, inputs, result)
        with np.errstate(all="ignore"):
            slack = np.sum([slacks[name] for name in node.inputs], axis=0)
            if isinstance(node.op, ops.Threshold | ops.Quantize):
                share = ROUNDING if node.op.rounded else 0
                noise = share * _largest_term(node.op, inputs, value)
                source, doubt = graph.tensors[node.inputs[0]], 0 if exact[node.name] else slack
                slack = noise + _slack_of_step(node.op, source, inputs[0], doubt + noise)
            else:
                slack = np.where(slack == 0, 0, node.op.gain_at(*inputs) * slack)
                # A whole scale may stand for a division that rounds, as 10 does for x / 0.1.
                is_scaled = isinstance(node.op, ops.Affine) or getattr(node.op, "rounded", False)
                if is_scaled or not result.is_whole:
                    slack = slack + ROUNDING * _largest_term(node.op, inputs, value)
            if node.name in found:
                if (_largest(value - found[node.name]) > slack).any():
                    return node.name
                value = found[node.name]
                # Levels that are only nearly whole make the source's next sums round.
                is_nearly_whole = result.is_whole and (value % 1).any()
                slack = (ROUNDING if is_nearly_whole else 0) * _largest(value)
        values[node.name], slacks[node.name] = value, slack
        for name in set(node.inputs):
            if readers[name][-1] is node:
                del values[name]
    return None


def _slack_of_step(
    op: ops.Threshold | ops.Quantize, source: Tensor, x: Floats, slack: np.ndarray
) -> np.ndarray:
    if isinstance(op, ops.Quantize):
        is_clear = np.abs(x % 1 - 0.5).reshape(len(x), -1).min(1) > slack
        return np.where(is_clear | (slack == 0), 0, 1 + slack)
    # A threshold on a grid stands for one anywhere above the level before it.
    below = slack + (source.grid.step if source.grid else 0)
    rows = x.reshape(len(x), source.channels, -1)
    near = np.zeros(rows.shape, np.uint8)
    for thresholds in op.thresholds.T:
        gaps = rows - thresholds[:, None]
        near += ~((gaps > slack[:, None, None]) | (gaps < -below[:, None, None]))
    return np.where(slack == 0, 0, op.grid.step * near.max((1, 2)))


def _largest_term(op: ops.Op, inputs: list[Floats], result: Floats) -> np.ndarray:
    """A bound for each sample, of at least 1, since folding hides terms that cancel."""
    terms = [op.gain * _largest(x) for x in inputs]
    offset = np.abs(op.offsets).max() if isinstance(op, ops.Affine) else 0
    return np.max([*terms, _largest(result)], axis=0) + offset + 1


def _largest(x: np.ndarray) -> np.ndarray:
    return np.abs(x).reshape(len(x), -1).max(1).astype(np.float64)
