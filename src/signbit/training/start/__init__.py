"""Fitting a trained model to a data set, to start a run from or to teach one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from signbit.api import Model
from signbit.data import Dataset, Split
from signbit.data.dataset import listed
from signbit.errors import require
from signbit.graph import Graph
from signbit.graph.network import only
from signbit.nn import calibrate_batch_norm
from signbit.training.holdout import hold_out
from signbit.training.recipes import Recipe
from signbit.training.start.head import Fitted, new_head, old_head
from signbit.training.start.inputs import scalings, taking
from signbit.training.tasks import Task, task_for
from signbit.training.thawing import Thawed, learning_layers, thaw

_MOST_SAMPLES = 2048  # that heads are fitted and compared on. The work grows with the cube.
_KEPT = "its own head"
_FIRST_BATCH = 128  # which gives the batch norms their statistics
_BENEFIT_OF_DOUBT = 0.05  # a head that errs only this much more than a new one knows the classes


def fitted_to(
    graph: Graph,
    dataset: Dataset,
    recipe: Recipe,
    teaches: bool = False,
    on_note: Callable[[str], None] = lambda note: None,
) -> Thawed:
    """A network that takes the samples as they are, and gives the task's scores.

    Validation samples decide nothing. A model that `teaches` learns no more.
    """
    require(dataset.task != "anomaly", "an anomaly detector can neither be fine-tuned nor taught.")
    require(
        not (graph.columns and dataset.columns) or graph.columns == dataset.columns,
        f"the model takes the columns {listed(graph.columns)}, and the data has "
        f"{listed(dataset.columns)}. Give it the same ones, in that order.",
    )
    require(learning_layers(graph), "the model has no convolution or dense layer.")
    rows = np.random.default_rng(recipe.seed).permutation(hold_out(dataset, recipe)[0])
    data = Split(dataset.train.x[rows[:_MOST_SAMPLES]], dataset.train.y[rows[:_MOST_SAMPLES]])
    require(len(data) > 2, "a model cannot be fitted to fewer than three samples.")
    task = task_for(dataset, recipe)
    fit, notes = _best_fit(graph, data, task, is_real=teaches)
    on_note(", and ".join(filter(None, notes)))
    net = thaw(Model(fit.graph), 0 if teaches else recipe.learning_layers or None)
    calibrate_batch_norm(net, data.x[:_FIRST_BATCH], _FIRST_BATCH)
    return net


def _best_fit(graph: Graph, data: Split, task: Task, is_real: bool) -> tuple[Fitted, list[str]]:
    """The model with the scaling of pixels and the head that suit the data, and those in words."""
    scaled = scalings(graph, data.x.dtype)
    ways = {note: taking(each, data.x.shape[1:]) for note, each in scaled.items()}

    def best(head: Callable[[Graph, Split, Task], Fitted], *notes: str) -> tuple[Fitted, list[str]]:
        fits = {note: head(way, data, task) for note, way in ways.items()}
        note = min(fits, key=lambda note: fits[note].loss)
        return fits[note], [note, *notes]

    if graph.classes == task.names and only(graph.outputs).task == task.name:
        old = best(old_head, _KEPT)
        if old[0].error < 1:  # else its targets have other units, which training would not reach
            return old
    new = best(partial(new_head, is_real=is_real), "a new head")
    if graph.classes or graph.output.size != task.outputs:
        return new
    # Scores without names may stand for these classes, in order, or for as many others.
    old = best(old_head, _KEPT)
    return old if old[0].error <= new[0].error + _BENEFIT_OF_DOUBT else new
