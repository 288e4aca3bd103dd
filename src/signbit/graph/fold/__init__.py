"""From a literal graph, as a front end writes it, to the graph that the kernels run."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from signbit.errors import SignbitError
from signbit.graph.fold.comparison import Oracle
from signbit.graph.fold.convolutions import AbsorbPadding, AbsorbScaling, FindBinaryWeights
from signbit.graph.fold.exactness import exact_nodes
from signbit.graph.fold.rewrite import Origins, Rewrite
from signbit.graph.fold.thresholds import LiftThresholds
from signbit.graph.fold.tidy import (
    DropIdentities,
    MergeAffines,
    MergeLayouts,
    RecoverBits,
    ShortenNames,
)
from signbit.graph.network import Graph

__all__ = ["Oracle", "exact_nodes", "fold"]


def fold(
    graph: Graph,
    oracles: Mapping[str, Oracle] | None = None,
    *,
    learned: Collection[str] = (),
    find_binary_weights: bool = False,
) -> Graph:
    """Fold scaling and padding into convolutions, and whatever precedes a sign into its threshold.

    `oracles` computes pointwise nodes exactly as the source does, on one value for each channel.
    A node without one means what the reference says. The values in `learned` nodes never decide
    the result's structure, so that a network folds alike before and after more training.
    With `find_binary_weights`, real filters that are +a or -a become bits and a scale.
    """
    # Passes rename nodes, so origins are kept by op, of which each node needs its own.
    nodes = {node.name: replace(node, op=replace(node.op)) for node in graph.nodes}
    origins = Origins(
        {nodes[name].op: oracle for name, oracle in (oracles or {}).items() if name in nodes},
        {nodes[name].op for name in learned if name in nodes},
    )
    graph = replace(graph, nodes=tuple(nodes.values()))
    passes: list[type[Rewrite]] = [FindBinaryWeights] if find_binary_weights else []
    tidy = [DropIdentities, MergeLayouts, DropIdentities]
    passes += [*tidy, RecoverBits, AbsorbPadding, AbsorbScaling, LiftThresholds, *tidy]
    passes += [MergeAffines, ShortenNames]
    try:
        for rewrite in passes:
            graph = rewrite(graph, origins).run()
    except RecursionError:
        raise SignbitError("a sign has too many joins, pools and reshapes before it.") from None
    return graph
