"""From a literal graph, as a front end writes it, to the graph that the kernels run."""

from collections.abc import Mapping

from signbit.errors import SignbitError
from signbit.graph import ops
from signbit.graph.fold.comparison import Oracle
from signbit.graph.fold.convolutions import AbsorbPadding, AbsorbScaling
from signbit.graph.fold.exactness import exact_nodes
from signbit.graph.fold.moves import RecognizeMoves
from signbit.graph.fold.rewrite import Rewrite
from signbit.graph.fold.thresholds import LiftThresholds
from signbit.graph.fold.tidy import MergeAffines, ShortenNames, Simplify
from signbit.graph.fold.ties import SettleTies, Tie
from signbit.graph.network import Graph

__all__ = ["Oracle", "exact_nodes", "fold"]


def fold(graph: Graph, oracles: Mapping[ops.Op, Oracle] | None = None) -> Graph:
    """Fold scaling and padding into convolutions, and whatever precedes a sign into its threshold.

    `oracles` computes pointwise ops exactly as the source does, and an op without one means what
    the reference says.
    """
    oracles, absorbing = oracles or {}, [AbsorbPadding, AbsorbScaling]
    passes: list[type[Rewrite]] = [Simplify, RecognizeMoves]
    if any(isinstance(oracle, Tie) for oracle in oracles.values()):
        passes += [*absorbing, SettleTies]  # which must see what sums are whole
    passes += [*absorbing, LiftThresholds, Simplify, MergeAffines, ShortenNames]
    try:
        for rewrite in passes:
            graph = rewrite(graph, oracles).run()
    except RecursionError:
        raise SignbitError("a sign has too many joins, pools and reshapes before it.") from None
    return graph
