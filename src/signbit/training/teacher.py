"""A model, or the best network of an earlier run, to teach a new one."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from signbit.api import read_graph
from signbit.data import Dataset
from signbit.errors import require
from signbit.graph import Graph
from signbit.training import checkpoint
from signbit.training.fingerprint import describe, shapes
from signbit.training.folder import RunFolder
from signbit.training.networks import network_for, sized_like
from signbit.training.recipes import Recipe
from signbit.training.sound import SoundDataset
from signbit.training.start import fitted_to
from signbit.training.tasks import task_for


def teacher_graph(recipe: Recipe) -> Graph | None:
    """The model of the recipe's teacher, if it has one. `teacher_for` refuses a missing teacher."""
    path = Path(recipe.teacher)
    path = RunFolder(path).model if recipe.teacher and path.is_dir() else path
    return read_graph(path) if path.is_file() else None


def teacher_for(recipe: Recipe, dataset: Dataset, out: Path) -> torch.nn.Module | None:
    """The network in the model file or run folder that the recipe names as its teacher, if any."""
    if not recipe.teacher:
        return None
    graph = teacher_graph(recipe)
    if graph and isinstance(dataset, SoundDataset):
        require(
            graph.inputs[0].front_end in (None, dataset.front_end),
            f"the teacher in {recipe.teacher} has another front end than {recipe.start}. "
            "Choose models with the same sample_rate and bands.",
        )
    if graph and Path(recipe.teacher).is_file():
        return fitted_to(graph, dataset, recipe, teaches=True)
    path = Path(recipe.teacher) / checkpoint.FILE_NAME
    require(
        path.is_file() and path.parent.resolve() != out.resolve(),
        f"teacher must be a model file, or the folder of another run with its "
        f"{checkpoint.FILE_NAME}, and {recipe.teacher} is not.",
    )
    state = checkpoint.load(path)
    require(state["history"], f"the teacher in {recipe.teacher} has not finished an epoch yet.")
    its_recipe = Recipe.stored(state["recipe"])
    if graph and its_recipe.start:  # only its model's file describes that network
        return fitted_to(graph, dataset, recipe, teaches=True)
    for part, value in describe(dataset).items():
        require(
            state["data"][part] == value,
            f"the teacher in {recipe.teacher} learnt from data that differs in its {part}.",
        )
    task = task_for(dataset, recipe)
    task.imitation(recipe)  # not every task has one
    # The weights bring their own ranges, so one row is enough to build the network.
    rows = np.arange(1)
    its_recipe = sized_like(its_recipe, state["best_weights"])
    net = task.network(partial(network_for, its_recipe), dataset.train.x, rows)
    require(
        shapes(net.state_dict()) == shapes(state["best_weights"]),
        f"the run in {recipe.teacher} trained a network of its own, which no recipe describes. "
        "Pass that network to signbit.training.train as teacher=.",
    )
    net.load_state_dict(state["best_weights"])
    return net
