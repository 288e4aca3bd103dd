"""The model that a run saves: its network, with what its input and its scores mean."""

from dataclasses import replace

import numpy as np
import torch

from signbit.api import Model, freeze
from signbit.data import Dataset, Split
from signbit.graph.network import only
from signbit.graph.stream import Sliding
from signbit.training.recipes import Recipe
from signbit.training.sound import SoundDataset
from signbit.training.tasks import Task


def frozen(
    net: torch.nn.Module, recipe: Recipe, data: Dataset, task: Task, held_out: Split | None
) -> Model:
    """A network as a run saves it, with the data's names and how it was read."""
    task.settle(net, held_out)
    example = np.array(data.train.x[:1])
    model = freeze(net, example, columns=data.columns)
    port, read = only(model.graph.inputs), data.options
    port = replace(port, decimal=read.decimal, layout=read.layout, bits=read.bits)
    port = replace(port, table=data.table, label=data.label)
    if isinstance(data, SoundDataset):
        port = replace(port, front_end=data.front_end, sliding=data.sliding())
    elif recipe.kind == "series" and len(port.tensor.shape) == 2:
        port = replace(port, sliding=_series_sliding(port.tensor.shape[1], data.task))
    output = task.port(only(model.graph.outputs), held_out)
    model.graph = replace(model.graph, inputs=(port,), outputs=(output,))  # with the same code
    return model


def _series_sliding(length: int, task: str) -> Sliding:
    """Windows that overlap by three quarters. A class is the mean of three."""
    return Sliding(max(1, length // 4), smoothing=3 if task == "classification" else 0)
