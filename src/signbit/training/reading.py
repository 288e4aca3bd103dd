"""A run's data: reading it, and refusing what cannot be learnt from."""

import os
from pathlib import Path

import numpy as np

from signbit import data as readers
from signbit.data import Dataset
from signbit.data.dataset import Label
from signbit.data.images import images_under
from signbit.data.options import ReadOptions
from signbit.data.storage import chunks
from signbit.errors import require
from signbit.graph import Graph
from signbit.graph.network import only
from signbit.training import sound
from signbit.training.recipes import Recipe
from signbit.training.start.inputs import image_of
from signbit.training.tasks import Task
from signbit.training.torch_data import TorchData, from_torch

Data = Dataset | TorchData | str | os.PathLike[str] | None


def read_data(
    recipe: Recipe, data: Data, label: Label, options: ReadOptions, trained: Graph | None
) -> Dataset:
    """The data set, read as the recipe and any `trained` start or teacher need it."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, TorchData):
        return from_torch(data, recipe.seed)
    if data is not None:
        path = Path(data)
        kind = recipe.kind or ("images" if recipe.dataset else "")  # as every official set is
        shape, rate = recipe.shape or None, 0
        columns = only(trained.inputs).table if trained else ()
        if kind == "audio":
            rate, shape = sound.clips_for(recipe, path, trained)
        elif trained and recipe.start and shape is None and path.is_dir() and images_under(path):
            shape = image_of(trained)
        return readers.read(
            path,
            label,
            shape,
            kind=kind,
            task=recipe.task,
            rate=rate,
            columns=columns,
            options=options,
        )
    require(recipe.dataset, "this recipe has no data set of its own. Give one with --data.")
    require(recipe.task in ("", "classification"), f"for {recipe.task}, give the data with --data.")
    return readers.official(recipe.dataset)


def check_variety(x: np.ndarray) -> None:
    """Refuse samples that are all alike."""
    require(
        len(x) < 2 or not x.size or any((chunk != x[0]).any() for chunk in chunks(x)),
        f"all {len(x):,} training samples are alike, so there is nothing to learn. "
        "Check that the files are not blank.",
    )


def check_data(dataset: Dataset, task: Task) -> None:
    """Refuse a data set put together by hand that the readers would never give."""
    first = dataset.train.x
    for name in ("train", "validation", "test"):
        if (split := getattr(dataset, name)) is None:
            continue
        x, y = split.x, split.y
        require(
            x.dtype in (np.uint8, np.float32) and x.dtype == first.dtype and y.dtype == task.dtype,
            f"the {name} split has x of {x.dtype} and y of {y.dtype}. Convert every x to uint8 or "
            f"every x to float32, and y to {task.dtype}.",
        )
        require(
            y.ndim and x.ndim > 1 and x.size and x.shape == (len(y), *first.shape[1:]),
            f"the {name} split has x of shape {x.shape} and y of shape {y.shape}. It needs samples "
            "of the training split's shape, and one label for each.",
        )
        task.check_targets(y, f"the {name} split's labels")
        require(
            x.dtype == np.uint8 or np.isfinite([x.min(), x.max()]).all(),
            f"the {name} split holds NaN or infinity. Replace or drop those values.",
        )
