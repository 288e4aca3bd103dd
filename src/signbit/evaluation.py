"""Measuring a frozen model on labelled data."""

import os
from collections.abc import Callable

from signbit.api import Model
from signbit.data import sources
from signbit.data.dataset import Label
from signbit.data.options import DEFAULTS, ReadOptions
from signbit.prediction import Pixels, scores_of, wanted_by
from signbit.training.tasks import Measures, task_of
from signbit.training.tasks.classification import Evaluation

__all__ = ["Evaluation", "Measures", "evaluate"]


def evaluate(
    model: Model,
    path: str | os.PathLike[str],
    label: Label = None,
    pixels: Pixels | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    options: ReadOptions = DEFAULTS,
) -> Measures:
    """Measure `model` on the test split at `path`, or else on its validation split, or on all.

    >>> evaluate(signbit.load("net.safetensors"), "photos").accuracy

    A classifier gives an `Evaluation`. A regression's result has `rmse`, and a detector's `auc`.
    `label` names a table's column of labels. `pixels` is what black and white become, for a model
    that takes floats. It and `options` default to what the model records.
    """
    task = task_of(model.graph, tuple(options.normal))
    split, data = sources.read_test(path, wanted_by(model, label, options))
    return task.evaluate(split, data, scores_of(model, data.x, pixels, progress))
