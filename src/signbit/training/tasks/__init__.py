"""What a network is asked to do. Only a task's loss needs torch."""

from signbit.data import Dataset
from signbit.errors import require
from signbit.graph import Graph
from signbit.training.tasks.classification import Classification
from signbit.training.tasks.task import Loss, Task

__all__ = ["Classification", "Loss", "Task", "task_for", "task_of"]


def task_for(dataset: Dataset) -> Task:
    """The task that a data set poses."""
    require(len(dataset.classes) >= 2, "training needs at least two classes.")
    return Classification(len(dataset.classes), dataset.classes)


def task_of(graph: Graph) -> Task:
    """The task that a frozen network performs."""
    count = graph.output.size
    require(count > 1, "the model gives one score, and choosing a class takes one for each.")
    return Classification(count, graph.classes)
