"""`train`: a run from data to a saved model, with its log, checkpoints and signals."""

import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from signbit import data as readers
from signbit.api import Model, load, read_graph
from signbit.data import Dataset
from signbit.data.dataset import Label, Split
from signbit.data.images import images_under
from signbit.data.options import DEFAULTS, ReadOptions
from signbit.data.storage import chunks
from signbit.errors import needs_memory, require
from signbit.graph import Graph
from signbit.graph.network import only
from signbit.training import checkpoint, history, sound
from signbit.training.cluster import Cluster, joined
from signbit.training.folder import Pacer, RunFolder
from signbit.training.history import Epoch
from signbit.training.recipes import Recipe
from signbit.training.run import Run, repeatable
from signbit.training.search.budget import Budget, budget_differences
from signbit.training.search.halving import Search
from signbit.training.search.trials import Trial
from signbit.training.signals import Interrupted, deferred_signals
from signbit.training.start import fitted_to
from signbit.training.start.inputs import image_of
from signbit.training.tasks import Measures, save_plot, task_of
from signbit.training.tasks.classification import Evaluation
from signbit.training.teacher import teacher_for
from signbit.training.torch_data import TorchData, from_torch

# An epoch that lasts longer than this gets checkpoints along the way.
SECONDS_AT_RISK = 300

Data = Dataset | TorchData | str | os.PathLike[str] | None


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
        dataset = _read(recipe, data, label, options, start)
        recipe = recipe.for_task(recipe.task or dataset.task)
        dataset = dataset if dataset.task == recipe.task else replace(dataset, task=recipe.task)
        on_recipe(recipe)
        on_data(dataset)
        _check_variety(dataset.train.x)
        if dataset.rate:
            dataset = sound.SoundDataset.of(dataset, sound.front_end_for(recipe, dataset.rate))
        stack.enter_context(repeatable(cluster.device))
        if start is not None:
            net = fitted_to(start, dataset, recipe, on_note=on_note)
        if teacher is None:
            teacher = teacher_for(recipe, dataset, folder.path)
        search = budget and Search(recipe, dataset, budget, cluster, state and state["search"])
        for each in search.recipes() if search else [recipe]:
            run, state = Run(each, dataset, cluster, net, teacher, state), None
            driver = _Driver(run, folder, cluster, search)
            driver.drive(on_step, on_epoch if each.epochs == recipe.epochs else lambda epoch: None)
            if search:
                on_trial(search.record(run))
        cluster.on_leader(driver.publish)
        # Each process has batch norm statistics of its own, and the leader's were saved.
        run.best_net.load_state_dict(cluster.on_leader(run.best_net.cpu().state_dict))
        model = run.best_model() if cluster.rank else load(folder.model)
        validation = _measured(model, "validation", run.held_out)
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


def _read(
    recipe: Recipe, data: Data, label: Label, options: ReadOptions, start: Graph | None
) -> Dataset:
    if isinstance(data, Dataset):
        return data
    if isinstance(data, TorchData):
        return from_torch(data, recipe.seed)
    if data is not None:
        path = Path(data)
        kind = recipe.kind or ("images" if recipe.dataset else "")  # as every official set is
        shape, rate = recipe.shape or None, 0
        columns = only(start.inputs).table if start else ()
        if kind == "audio":
            rate, shape = sound.clips_for(recipe, path)
        elif start is not None and shape is None and path.is_dir() and images_under(path):
            shape = image_of(start)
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


def _check_variety(x: np.ndarray) -> None:
    require(
        len(x) < 2 or not x.size or any((chunk != x[0]).any() for chunk in chunks(x)),
        f"all {len(x):,} training samples are alike, so there is nothing to learn. "
        "Check that the files are not blank.",
    )


def _memory_advice(device: torch.device) -> str:
    advice = f"The data and the network do not fit on {device}. Lower the recipe's batch, width"
    return advice + (" or shape." if device.type == "cpu" else " or shape, or use --device cpu.")


class _Driver:
    """Takes a run to its end, and keeps its folder up to date on the way.

    In a search it writes only checkpoints, since the model may yet lose or turn out too large.
    """

    def __init__(
        self, run: Run, folder: RunFolder, cluster: Cluster, search: Search | None
    ) -> None:
        self._run, self._folder, self._cluster, self._search = run, folder, cluster, search
        self._checkpoints, self._plots = Pacer(), Pacer()
        self._exported: Epoch | None = None

    def drive(self, on_step: Callable[[int, int], None], on_epoch: Callable[[Epoch], None]) -> None:
        run, search = self._run, self._search
        with deferred_signals() as signals:
            while not run.is_finished:
                for _ in run.steps():
                    on_step(*search.progress(run) if search else (run.steps_done, run.total_steps))
                    self._save_if_due(signals, SECONDS_AT_RISK)
                epoch = run.finish_epoch()
                if not run.is_finished:
                    # No log is left without a checkpoint, so --resume can tell it from a user's.
                    self._save_if_due(signals, 0, is_needed=epoch.epoch == 1)
                    if not search:
                        self._cluster.on_leader(self._record)
                on_epoch(epoch)
            self._save()
        if search:  # a late signal would otherwise be lost, and the next trial begin
            self._save_if_due(signals, math.inf)

    def publish(self) -> None:
        """Write all else that the finished run leaves in its folder."""
        self._export()
        self._draw()
        if self._search:
            self._search.save_results(self._run.recipe, self._folder)

    def _record(self) -> None:
        self._folder.update_log(self._run.history)
        if self._plots.is_due():
            self._draw()

    def _draw(self) -> None:
        with self._plots.timing():
            history.plot(self._run.history, self._folder.plot)

    def _save_if_due(self, signals: list[int], at_least: float, is_needed: bool = False) -> None:
        # Signals and clocks differ between processes, which must all save at the same step.
        own = max(signals, default=0), is_needed or self._checkpoints.is_due(at_least)
        signal, due = self._cluster.gather(*own).max(0)
        if signal or due:
            self._save()
        if signal:
            epoch = min(len(self._run.history) + 1, self._run.recipe.epochs)
            trial = f" of trial {len(self._search.trials) + 1}" if self._search else ""
            raise Interrupted(
                f"stopped in epoch {epoch}{trial}, with nothing lost. "
                "Run the same command with --resume to go on.",
                int(signal),
            )

    def _save(self) -> None:
        with self._checkpoints.timing():
            state = self._run.state() | ({"search": self._search.state()} if self._search else {})
            self._cluster.on_leader(lambda: checkpoint.save(state, self._folder.checkpoint))
            if not self._search:
                self._cluster.on_leader(self._export)

    def _export(self) -> None:
        if self._run.best is not self._exported:
            self._folder.save_model(self._run.best_model())
            self._exported = self._run.best
        self._folder.update_log(self._run.history)
