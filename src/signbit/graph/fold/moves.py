"""Finding the channel shuffles, pixel shuffles and repeats that are written as reshapes."""

from collections.abc import Iterator, Mapping

import numpy as np

from signbit.graph import ops, reference
from signbit.graph.fold.comparison import Oracle
from signbit.graph.fold.rewrite import Rewrite
from signbit.graph.limits import MAX_INDICES
from signbit.graph.network import Graph, Node
from signbit.graph.tensor import Tensor

_LONGEST_CHAIN = 8
_MOST_FOLLOWED = 2**26  # elements in a whole graph, which bounds the time and the memory


class RecognizeMoves(Rewrite):
    """Such a chain would move floats one by one. A `Gather` moves strips, and bits as bits.

    Each element's number is followed through the chain, so it may be spelt in any way.
    """

    def __init__(self, graph: Graph, oracles: Mapping[ops.Op, Oracle]) -> None:
        super().__init__(graph, oracles)
        self.followed = 0

    def visit(self, node: Node) -> str | None:
        longest_first = reversed(list(self.chains(node)))
        return next(filter(None, map(self.in_place_of, longest_first)), None)

    def in_place_of(self, chain: list[Node]) -> str | None:
        """Add the ops that move elements as the chain does, if there are such."""
        node, x, tensors = chain[-1], chain[0].inputs[0], self.graph.tensors
        source, result = tensors[x], tensors[node.name]
        self.followed += max(source.size, *(tensors[step.name].size for step in chain))
        if self.followed > _MOST_FOLLOWED or max(source.shape + result.shape) > MAX_INDICES:
            return None
        numbers = _numbered(source)
        for step in chain:
            numbers = reference.moved(step.op, numbers)
        if gather := _as_gather(numbers[0], source):
            return self.replace(node, gather, self.renamed[x])
        if any(new % old for new, old in zip(result.plane, source.plane, strict=True)):
            return None
        (rows, columns), (height, width) = result.plane, source.plane
        spread = ops.DepthToSpace((rows // height, columns // width))
        # What would have to lie in the channels, for that to give the result.
        deep = Tensor((result.channels * spread.places, *source.shape[1:]))
        wanted = np.empty(deep.shape, np.int32)
        wanted.flat[reference.moved(spread, _numbered(deep))] = numbers
        if not (gather := _as_gather(wanted, source)):
            return None
        return self.replace(node, spread, self.add(node.name, gather, self.renamed[x]))

    def chains(self, last: Node) -> Iterator[list[Node]]:
        """Runs of moves from a reshape to this one, that start and end with two axes, or three."""
        rank, chain = len(self.graph.tensors[last.name].shape), [last]
        if not isinstance(last.op, ops.Reshape) or rank not in (2, 3):
            return
        while len(chain) < _LONGEST_CHAIN and (above := self.source(chain[0])):
            if not isinstance(above.op, ops.Reshape | ops.Permute | ops.Gather):
                break
            chain = [above, *chain]
            start = self.graph.tensors[above.inputs[0]]
            if isinstance(above.op, ops.Reshape) and len(start.shape) == rank:
                yield chain


def _numbered(x: Tensor) -> np.ndarray:
    """A batch of one sample, whose elements are their own places."""
    return np.arange(x.size, dtype=np.int32).reshape(1, *x.shape)


def _as_gather(numbers: np.ndarray, source: Tensor) -> ops.Gather | None:
    """The gather that brings the source's elements to these places, if one does."""
    edges = (
        np.moveaxis(numbers, axis, -1)[(0,) * (numbers.ndim - 1)] for axis in range(numbers.ndim)
    )
    indices = [np.unravel_index(edge, source.shape)[axis] for axis, edge in enumerate(edges)]
    gather = ops.Gather.of(indices, source.shape)
    return gather if (reference.moved(gather, _numbered(source)) == numbers).all() else None
