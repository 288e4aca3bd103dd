"""Known inputs and their scores, with which a bundle's example program checks the device.

Inputs are hashes of a counter, so that the example computes them and need not store them.
"""

from dataclasses import dataclass

import numpy as np

from signbit.graph import Graph, Kind, inputs, ops, reference
from signbit.sizes import ceil_div

_CASES = 2
_CANDIDATES = 8
_MOST_SCORES = 64  # checked for each case
_TOLERANCE = 1e-4  # of the largest score


@dataclass(frozen=True)
class SelfTest:
    """The input that starts at each counter value in `starts` gives a row of `expected`."""

    starts: list[int]
    stride: int  # between the scores that are checked
    expected: np.ndarray
    tolerance: float


def self_test(graph: Graph) -> SelfTest:
    """Cases from the reference. They need a tolerance only where real numbers are summed."""
    is_exact = not any(
        isinstance(node.op, ops.Conv | ops.AvgPool | ops.Softmax)
        and graph.tensors[node.name].kind is Kind.FLOAT
        for node in graph.nodes
    )
    stride, cases = ceil_div(graph.output.size, _MOST_SCORES), []
    for number in range(_CASES if is_exact else _CANDIDATES):
        start = number * graph.input.size
        values = reference.trace(graph, known_input(graph, start)[None])
        cases.append((_margin(graph, values), start, values[graph.nodes[-1].name].ravel()))
    # The device sums in another order, which may flip a bit that is very near its threshold.
    _, starts, scores = zip(*sorted(cases, key=lambda case: -case[0])[:_CASES], strict=True)
    expected = np.nan_to_num(np.array(scores)[:, ::stride])
    tolerance = 0.0 if is_exact else _TOLERANCE * float(np.abs(expected).max())
    return SelfTest(list(starts), stride, expected, tolerance)


def known_input(graph: Graph, start: int) -> np.ndarray:
    """What `known_value` in the example programs gives from `start` on."""
    mixed = np.arange(start, start + graph.input.size).astype(np.uint32) * np.uint32(2654435761)
    octets = (mixed ^ mixed >> 15) * np.uint32(2246822519) >> 24
    values = octets if graph.input.kind is Kind.BYTE else octets / 32 - 4
    return values.astype(inputs.dtype_of(graph.input)).reshape(graph.input.shape)


def _margin(graph: Graph, values: dict[str, np.ndarray]) -> float:
    """How near a real value comes to a threshold without meeting it, relative to its layer."""
    margin = np.inf
    for node in graph.nodes:
        if isinstance(node.op, ops.Threshold) and graph.tensors[node.inputs[0]].kind is Kind.FLOAT:
            x = values[node.inputs[0]].reshape(len(node.op.thresholds), -1)
            gaps = np.abs(x - node.op.thresholds[:, None])
            margin = min(margin, gaps[gaps > 0].min(initial=np.inf) / (np.abs(x).mean() or 1))
    return margin
