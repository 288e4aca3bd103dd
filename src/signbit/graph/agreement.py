"""Whether values from another engine are a graph's own, as closely as rounding allows.

Beside each activation goes its *slack*: for each sample, how far another order of float32
operations could move an element. Whole numbers have none. A sign or a quantiser whose input lies
within its slack of a step could go either way, and gives what follows a whole step of slack.
"""

from collections.abc import Mapping

import numpy as np

from signbit.graph import ops, reference
from signbit.graph.fold import exact_nodes
from signbit.graph.network import INPUT, Graph
from signbit.graph.ops import Floats
from signbit.graph.tensor import Kind

# As a share of an op's largest term. Float32 keeps 24 bits, and a long sum loses some.
ROUNDING = 2.0**-16


def first_disagreement(graph: Graph, found: Mapping[str, Floats]) -> str | None:
    """The first node whose `found` values cannot be its result, if any. `found` has the input too.

    The nodes after one that was found start from those values, so rounding does not build up.
    """
    values, slacks = {INPUT: found[INPUT]}, {INPUT: np.zeros(len(found[INPUT]))}
    exact, readers = exact_nodes(graph) | {INPUT: True}, graph.consumers()
    for node in graph.nodes:
        inputs, result = [values[name] for name in node.inputs], graph.tensors[node.name]
        value = reference.apply(node.op, inputs, result)
        with np.errstate(all="ignore"):
            slack = np.sum([slacks[name] for name in node.inputs], axis=0)
            if isinstance(node.op, ops.Threshold | ops.Quantize):
                slack = _slack_of_step(node.op, inputs[0], slack * (not exact[node.name]))
            else:
                slack = _gain(node.op) * slack
                if result.kind is Kind.FLOAT or getattr(node.op, "rounded", False):
                    slack = slack + ROUNDING * _largest_term(node.op, inputs, value)
            if node.name in found:
                if (_largest(value - found[node.name]) > slack).any():
                    return node.name
                value, slack = found[node.name], np.zeros_like(slack)
        values[node.name], slacks[node.name] = value, slack
        for name in set(node.inputs):
            if readers[name][-1] is node:
                del values[name]
    return None


def _slack_of_step(op: ops.Threshold | ops.Quantize, x: Floats, slack: np.ndarray) -> np.ndarray:
    if isinstance(op, ops.Threshold):
        step, gaps = 2, x.reshape(len(x), len(op.thresholds), -1) - op.thresholds[:, None]
    else:
        step, gaps = 1 + slack, x % 1 - 0.5
    is_clear = (slack == 0) | (np.abs(gaps).reshape(len(x), -1).min(1) > slack)
    return np.where(is_clear, 0, step)


def _gain(op: ops.Op) -> float:
    """The most that the op multiplies a change of its input by."""
    match op:
        case ops.Conv() if op.is_binary:
            return op.fan_in * abs(op.byte_scale)
        case ops.Conv():
            return float(np.abs(op.weights).sum((1, 2, 3)).max()) * abs(op.byte_scale)
        case ops.Affine(scales):
            return float(np.abs(scales).max())
        case ops.PRelu(slopes):
            return max(1, float(np.abs(slopes).max()))
        case ops.Softmax():
            return 2
    return 1


def _largest_term(op: ops.Op, inputs: list[Floats], result: Floats) -> np.ndarray:
    """A bound for each sample, of at least 1, since folding hides terms that cancel."""
    terms = [_gain(op) * _largest(x) for x in inputs]
    offset = np.abs(op.offsets).max() if isinstance(op, ops.Affine) else 0
    return np.max([*terms, _largest(result)], axis=0) + offset + 1


def _largest(x: np.ndarray) -> np.ndarray:
    return np.abs(x).reshape(len(x), -1).max(1).astype(np.float64)
