"""What a network is asked to do: classification, regression or anomaly detection."""

from signbit.data import Dataset
from signbit.data.labels import target_names
from signbit.errors import require
from signbit.graph import Graph
from signbit.graph.network import only
from signbit.graph.ports import TASKS
from signbit.training.recipes import Recipe
from signbit.training.tasks.anomaly import Anomaly
from signbit.training.tasks.classification import Classification
from signbit.training.tasks.figures import save_plot
from signbit.training.tasks.regression import Regression
from signbit.training.tasks.task import Loss, Measures, Task

__all__ = [
    "Classification",
    "Loss",
    "Measures",
    "Regression",
    "Task",
    "save_plot",
    "task_for",
    "task_of",
]


def task_for(dataset: Dataset, recipe: Recipe) -> Task:
    """The task that a data set poses."""
    require(dataset.task in TASKS, f"a data set's task is one of {TASKS}, not {dataset.task!r}.")
    if dataset.task == Regression.name:
        return Regression.of(dataset)
    if dataset.task == Anomaly.name:
        return Anomaly(recipe.false_alarms, dataset.options.normal)
    return Classification.of(dataset, recipe.balance)


def task_of(graph: Graph, normal: tuple[str, ...] = ()) -> Task:
    """The task that a frozen network performs. `normal` overrides an anomaly detector's classes."""
    port, count = only(graph.outputs), graph.output.size
    if port.task == Regression.name:
        return Regression(count, port.labels or target_names(count))
    if port.task == Anomaly.name:
        return Anomaly(port.false_alarms or 0.0, normal or port.normal)
    require(
        count > 1,
        "the model gives one score, and choosing a class takes one for each. "
        "`signbit run` saves that score.",
    )
    return Classification(count, port.labels)
