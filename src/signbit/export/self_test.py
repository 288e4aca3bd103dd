"""Known inputs and their scores, with which a bundle's example program checks the device."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from signbit.export.known_inputs import KnownInputs
from signbit.graph import BYTE, Graph, ops, reference
from signbit.sizes import ceil_div

_CANDIDATES = 8
_MOST_SCORES = 64  # checked for each case
_TOLERANCE = 1e-4  # of the largest score
# A layer that sums raw measurements does not show their range, so wider ones are tried in turn.
_WIDENINGS = (1, 2**4, 2**8, 2**12, 2**16)


@dataclass(frozen=True)
class KnownScores:
    """What one output must hold: a row of `expected` for each case."""

    stride: int  # between the scores that are checked
    expected: np.ndarray
    tolerance: float

    @property
    def differ(self) -> bool:
        return bool((np.abs(self.expected[0] - self.expected[1]) > 2 * self.tolerance).any())


@dataclass(frozen=True)
class SelfTest:
    """A case has the inputs that start at one of the counter values in `starts`."""

    inputs: list[KnownInputs]
    starts: list[int]
    outputs: list[KnownScores]

    @property
    def needs_its_input(self) -> bool:
        """Whether no fixed scores could pass both cases."""
        return any(scores.differ for scores in self.outputs)


def self_test(graph: Graph) -> SelfTest:
    """Two cases from the reference, whose scores differ if any of the candidates' do."""
    widenings = (1,) if all(port.tensor.grid == BYTE for port in graph.inputs) else _WIDENINGS
    tests = (test for widening in widenings for test in _tests(graph, widening))
    first = next(tests)
    return first if first.needs_its_input else next((x for x in tests if x.needs_its_input), first)


def _tests(graph: Graph, widening: float) -> Iterator[SelfTest]:
    """The best candidate with each other one. Only sums of real numbers need a tolerance."""
    inputs = [KnownInputs.spanning(graph, index, widening) for index in range(len(graph.inputs))]
    is_exact = all(
        graph.tensors[node.name].is_whole
        or isinstance(node.op, ops.Affine)  # which a device rounds as the reference does
        or node.op.is_exact(*(graph.tensors[name] for name in node.inputs))
        for node in graph.nodes
    )

    def trace(start: int) -> dict[str, np.ndarray]:
        return reference.trace(graph, *(each.sample(start)[None] for each in inputs))

    def known(*cases: np.ndarray) -> KnownScores:
        stride = ceil_div(cases[0].size, _MOST_SCORES)
        expected = np.nan_to_num([case.ravel()[::stride] for case in cases])
        tolerance = 0.0 if is_exact else _TOLERANCE * float(np.abs(expected).max())
        return KnownScores(stride, expected, tolerance)

    size = sum(port.tensor.size for port in graph.inputs)
    starts = [number * size for number in range(_CANDIDATES)]
    if not is_exact:
        # The device sums in another order, which may flip a bit that is very near its threshold.
        starts.sort(key=lambda start: -_margin(graph, trace(start)))
    best = trace(starts[0])
    for start in starts[1:]:
        other = trace(start)
        outputs = [known(best[port.node], other[port.node]) for port in graph.outputs]
        yield SelfTest(inputs, [starts[0], start], outputs)


def _margin(graph: Graph, values: dict[str, np.ndarray]) -> float:
    """How near a real value comes to a threshold without meeting it, relative to its layer."""
    margin = np.inf
    for node in graph.nodes:
        if isinstance(node.op, ops.Threshold) and not graph.tensors[node.inputs[0]].is_whole:
            x = values[node.inputs[0]].reshape(len(node.op.thresholds), -1, 1)
            gaps = np.abs(x - node.op.thresholds[:, None])
            margin = min(margin, gaps[gaps > 0].min(initial=np.inf) / (np.abs(x).mean() or 1))
    return margin
