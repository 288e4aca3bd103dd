"""`train`: a run from data to a saved model, with its log, checkpoints and signals."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from signbit.api import Model, load, read_graph
from signbit.data import Dataset
from signbit.data.dataset import Label, Split
from signbit.data.options import DEFAULTS, ReadOptions
from signbit.errors import needs_memory, require
from signbit.training import checkpoint, sound
from signbit.training.cluster import joined
from signbit.training.driver import Driver
from signbit.training.folder import RunFolder
from signbit.training.history import Epoch
from signbit.training.holdout import hold_out
from signbit.training.reading import Data, check_variety, read_data
from signbit.training.recipes import Recipe
from signbit.training.run import Run, repeatable
from signbit.training.search.budget import Budget, budget_differences
from signbit.training.search.halving import Search
from signbit.training.search.trials import Trial
from signbit.training.start import fitted_to
from signbit.training.tasks import Measures, save_plot, task_of
from signbit.training.tasks.classification import Evaluation
from signbit.training.teacher import teacher_for, teacher_graph


@dataclass(frozen=True, eq=False)
class Result:
    """A finished run. `model` and `net` are those of the `best` epoch, on the CPU."""

    model: Model
    net: torch.nn.Module
    history: list[Epoch]
    best: Epoch
    validation: Measures | None  # of the saved model, on the samples that were held out
    test: Measures | None  # and on the data's test split
    trials: list[Trial]  # of a search within a budget, in order. The last gave the model.

    @property
    def test_accuracy(self) -> float | None:
        """That of a classifier, if the data has a test split."""
        return self.test.accuracy if isinstance(self.test, Evaluation) else None


def train(
    recipe: Recipe | str | os.PathLike[str],
    data: Data,
    out: str | os.PathLike[str],
    *,
    label: Label = None,
    options: ReadOptions = DEFAULTS,
    budget: Budget | None = None,
    net: torch.nn.Module | None = None,
    teacher: torch.nn.Module | None = None,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_recipe: Callable[[Recipe], None] = lambda recipe: None,
    on_data: Callable[[Dataset], None] = lambda dataset: None,
    on_note: Callable[[str], None] = lambda note: None,
    on_step: Callable[[int, int], None] = lambda done, total: None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    on_trial: Callable[[Trial], None] = lambda trial: None,
) -> Result:
    """Train by a recipe, and write `model.safetensors`, a log and a checkpoint into `out`.

    >>> result = signbit.training.train("images", "photos", "run")

    `data` may be a path, arrays, or a torch data set or loader. With none, the recipe's data set is
    downloaded. `label` names a table's column of labels, and `options` settles how files are read.
    `net` takes the place of the recipe's network, and `teacher` of its teacher. Ctrl-C or SIGTERM
    raises `Interrupted` once a checkpoint is written, and `resume` goes on from there, with the
    checkpoint's settings if a built-in recipe has changed since. `on_recipe` is given the settings
    in use, and `on_note` what fine-tuning changes.

    With a `budget`, networks that fit it are tried, and the best takes the place of the recipe's.
    `on_trial` is given the result of each, and `on_epoch` only the epochs of the full run.
    """
    recipe = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
    require(
        net is None or not recipe.start, "give a network or a model to start from, and not both."
    )
    require(
        budget is None or (net is None and not recipe.start),
        "a budget chooses the network, and so does not go with one that is given. To check a "
        "model against limits, export it with --flash and --ram.",
    )
    folder = RunFolder(Path(out))
    for path in filter(None, (recipe.start, recipe.teacher)):
        require(
            Path(path).resolve() != folder.model.resolve(),
            f"the run would replace {path}, which it needs to the end. Choose another --out.",
        )
    with ExitStack() as stack:
        cluster = stack.enter_context(joined(device))
        stack.callback(folder.release)
        state = cluster.on_leader(lambda: folder.claim(resume, overwrite))
        if state is not None:
            recipe = _resumed_recipe(recipe, budget, state)
        stack.enter_context(needs_memory(_memory_advice(cluster.device)))
        start = read_graph(recipe.start) if recipe.start else None
        trained = start or teacher_graph(recipe)
        dataset = read_data(recipe, data, label, options, trained)
        recipe = recipe.for_task(recipe.task or dataset.task)
        dataset = dataset if dataset.task == recipe.task else replace(dataset, task=recipe.task)
        on_recipe(recipe)
        on_data(dataset)
        check_variety(dataset.train.x)
        if dataset.rate:
            front_end = sound.front_end_for(recipe, dataset.rate, trained)
            dataset = sound.SoundDataset.of(dataset, front_end)
        stack.enter_context(repeatable(cluster.device))
        if start is not None:
            net = fitted_to(start, dataset, recipe, on_note=on_note)
        if teacher is None:
            teacher = teacher_for(recipe, dataset, folder.path)
        searched = state["search"] if state and budget else None
        search = Search(recipe, dataset, budget, cluster, searched) if budget else None
        for each in search.recipes() if search else [recipe]:
            run, state = Run(each, dataset, cluster, net, teacher, state), None
            driver = Driver(run, folder, cluster, search)
            driver.drive(on_step, on_epoch if each.epochs == recipe.epochs else lambda epoch: None)
            if search:
                on_trial(search.record(run))
        cluster.on_leader(driver.publish)
        # Each process has batch norm statistics of its own, and the leader's were saved.
        run.best_net.load_state_dict(cluster.on_leader(run.best_net.cpu().state_dict))
        model = run.best_model() if cluster.rank else load(folder.model)
        held_out = run.held_out
        if isinstance(dataset, sound.SoundDataset) and dataset.validation is None:
            # Made-up noise helped to choose the epoch, but would flatter the accuracy.
            held_out = dataset.recorded_besides(hold_out(dataset, recipe)[0])
        validation = _measured(model, "validation", held_out)
        test = _measured(model, "test", dataset.test)
        if (shown := test or validation) and recipe.task != "classification" and not cluster.rank:
            save_plot(shown, folder.answers)
    assert run.best is not None
    trials = search.trials if search else []
    return Result(model, run.best_net, run.history, run.best, validation, test, trials)


def _resumed_recipe(recipe: Recipe, budget: Budget | None, state: dict[str, Any]) -> Recipe:
    """The recipe that a checkpoint began with, if the user has changed nothing since."""
    beginning = state.get("search", state)
    stored = Recipe.stored(beginning["recipe"])
    changes = recipe.for_task(recipe.task or stored.task).differences(beginning["recipe"])
    checkpoint.require_unchanged(changes + budget_differences(beginning.get("budget"), budget))
    return stored


def _measured(model: Model, name: str, split: Split | None) -> Measures | None:
    return task_of(model.graph).measure(name, model(split.x), split.y) if split else None


def _memory_advice(device: torch.device) -> str:
    advice = f"The data and the network do not fit on {device}. Lower the recipe's batch, width"
    return advice + (" or shape." if device.type == "cpu" else " or shape, or use --device cpu.")
