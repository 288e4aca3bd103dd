"""Fitting a trained model to a data set, to start a run from or to teach one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from signbit.data import Dataset, Split
from signbit.data.dataset import listed
from signbit.errors import require
from signbit.graph import Graph
from signbit.training.start.head import Fit, new_head, old_head
from signbit.training.start.inputs import scalings, taking

# Heads are fitted and compared on so many samples at most. The work grows with the cube.
MOST_SAMPLES = 2048
_BENEFIT_OF_DOUBT = 0.05  # a head that errs only this much more than a new one knows the classes


@dataclass(frozen=True, eq=False)
class Start:
    """A graph that takes a data set's samples as they are, and scores its classes."""

    graph: Graph
    notes: tuple[str, ...]  # what was changed


def fitted_to(graph: Graph, dataset: Dataset, rows: np.ndarray, keeps_width: bool = True) -> Start:
    """Only these `rows` of the training split decide anything.

    A new head has the width of the old one if it `keeps_width`, and else is real.
    """
    require(
        not (graph.columns and dataset.columns) or graph.columns == dataset.columns,
        f"the model takes the columns {listed(graph.columns)}, and the data has "
        f"{listed(dataset.columns)}. Give it the same ones, in that order.",
    )
    chosen = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_SAMPLES])
    data = Split(dataset.train.x[chosen], dataset.train.y[chosen])
    shape, classes = data.x.shape[1:], dataset.classes
    ways = {note: taking(scaled, shape) for note, scaled in scalings(graph, data.x.dtype).items()}

    def best(head: Callable[[Graph, Split], Fit], *notes: str) -> tuple[float, Start]:
        fits = {note: head(way, data) for note, way in ways.items()}
        note = min(fits, key=lambda note: fits[note].loss)
        return fits[note].error, Start(fits[note].graph, tuple(filter(None, (note, *notes))))

    if graph.classes == classes:
        return best(old_head)[1]
    new_error, new = best(partial(new_head, len(classes), keeps_width), "a new head")
    if graph.classes or graph.output.size != len(classes):
        return new
    # Scores without names may stand for these classes, in order, or for as many others.
    old_error, old = best(old_head)
    return old if old_error <= new_error + _BENEFIT_OF_DOUBT else new
