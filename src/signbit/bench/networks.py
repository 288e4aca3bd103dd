"""The networks that are timed when no model is given, and the check that precedes any timing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from signbit.api import freeze
from signbit.errors import needs_extra, require
from signbit.graph import BIT, Graph, reference
from signbit.graph.fold import exact_nodes
from signbit.graph.inputs import random_batch

# Each network's constructor in `signbit.models`, the shape of one input, and its widths.
NETWORKS: dict[str, tuple[str, tuple[int, ...], dict[str, int]]] = {
    "Conv-128": ("convnet", (3, 32, 32), {}),
    "MLP-4096": ("mlp", (1, 28, 28), {}),
    "Bi-Real-18": ("birealnet", (3, 224, 224), {}),
    "Conv-128-W1A2": ("convnet", (3, 32, 32), {"input_bits": 2}),
    "Conv-128-W8A8": ("convnet", (3, 32, 32), {"weight_bits": 8, "input_bits": 8, "end_bits": 8}),
    "Bi-Real-18-E8": ("birealnet", (3, 224, 224), {"end_bits": 8}),
}
_CHECKED_SAMPLES = 5


def named(name: str) -> Graph:
    """A standard network with random weights. Speed does not depend on training."""
    require(name in NETWORKS, f"{name!r} is neither a file nor one of {', '.join(NETWORKS)}.")
    with needs_extra("train", "timing the standard networks"):
        from signbit import models
    constructor, shape, widths = NETWORKS[name]
    return freeze(getattr(models, constructor)(**widths), np.zeros((1, *shape), np.uint8)).graph


def check(graph: Graph, run: Callable[[np.ndarray], Any], batch: int) -> None:
    """Refuse to time an engine whose scores, in batches of this size, are not the reference's.

    `graph.agreement` cannot judge scores alone: through a deep network its slack admits any.
    """
    x = random_batch(graph.input, max(batch, _CHECKED_SAMPLES) // batch * batch)
    scores = np.concatenate([run(part) for part in np.split(x, len(x) // batch)])
    chosen = np.linspace(0, len(x) - 1, _CHECKED_SAMPLES, dtype=int)
    expected = reference.run(graph, x[chosen])
    errors = np.abs(scores[chosen] - expected).reshape(len(chosen), -1).max(1)
    agrees = errors <= 1e-4 * np.abs(expected).max()
    # After a real sum, a bit within rounding of its threshold may flip in the odd sample.
    exact = exact_nodes(graph)
    may_flip = any(graph.tensors[name].grid == BIT and not exact[name] for name in exact)
    require(
        agrees.any() if may_flip else agrees.all(),
        "the scores differ from the reference's, so nothing was timed. Please report this.",
    )
