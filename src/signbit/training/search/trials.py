"""What is recorded of each network that a search trains, and the table and plot of it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from signbit.files import replacing
from signbit.training.search.budget import RESOURCES, Budget, Needs


@dataclass(frozen=True)
class Trial:
    """One run of one candidate. Its error and loss are those of its best epoch, on validation."""

    family: str
    changes: dict[str, Any]  # to the recipe
    needs: Needs  # of the trained model
    fits: bool
    epochs: int
    error: float
    loss: float
    samples: int  # of validation

    @property
    def rank(self) -> float:
        """Lower is better. The loss steadies the error, which is coarse on few samples."""
        return (self.error + 1 / self.samples) * self.loss

    @property
    def name(self) -> str:
        return self.family + ("" if self.fits else ", too large once trained")

    @property
    def sizes(self) -> str:
        """Its layers' sizes, or the width of the recipe's own network."""
        if "layers" not in self.changes:
            return f"width {self.changes['width']:g}"
        words = (word for line in self.changes["layers"] for word in line.split())
        return " ".join(filter(str.isdecimal, words))


def _score_name(task: str) -> str:
    return "validation accuracy" if task == "classification" else "validation error"


def _score(trial: Trial, task: str) -> float:
    """A classifier's accuracy in percent, and any other task's error."""
    return 100 * (1 - trial.error) if task == "classification" else trial.error


def _score_text(trial: Trial, task: str) -> str:
    return ("{:.2f}%" if task == "classification" else "{:.4g}").format(_score(trial, task))


def describe(trial: Trial, task: str) -> str:
    """A trial on one line."""
    epochs = "1 epoch" if trial.epochs == 1 else f"{trial.epochs} epochs"
    result = f"{_score_name(task)} {_score_text(trial, task)}"
    return f"tried {trial.name} ({trial.sizes}) for {epochs}: {result}"


def _standings(trials: Sequence[Trial]) -> list[Trial]:
    """Each family's last trial, from the winner down."""
    last = {trial.family: trial for trial in trials}.values()
    return sorted(last, key=lambda trial: (-trial.epochs, not trial.fits, trial.rank))


def table(trials: Sequence[Trial], task: str) -> list[tuple[str, ...]]:
    """A header, and a row for each family."""
    titles = (RESOURCES[resource] for resource in trials[0].needs)
    rows = [("network", "sizes", *titles, "epochs", _score_name(task))]
    for trial in _standings(trials):
        needs = (f"{figure:,}" for figure in trial.needs.values())
        rows.append((trial.name, trial.sizes, *needs, str(trial.epochs), _score_text(trial, task)))
    return rows


def plot(trials: Sequence[Trial], budget: Budget, task: str, path: str | os.PathLike[str]) -> None:
    """Draw every trial's score against each of its needs into a PNG file."""
    from matplotlib.figure import Figure  # slow to import, and not every run draws
    from matplotlib.ticker import EngFormatter, MaxNLocator

    figure, resources = Figure(figsize=(12, 5), layout="constrained"), list(trials[0].needs)
    panels = figure.subplots(1, len(resources), sharey=True)
    for axes, resource in zip(panels, resources, strict=True):
        for last in _standings(trials):
            own = [trial for trial in trials if trial.family == last.family]
            xs, ys = [each.needs[resource] for each in own], [_score(each, task) for each in own]
            (line,) = axes.plot(xs, ys, marker=".", linewidth=0.7)
            axes.plot(xs[-1], ys[-1], "o", color=line.get_color(), label=last.family)
        if resource in budget.limits:
            axes.axvline(budget.limits[resource], color="black", linestyle="--")
        unit = "" if resource == "instructions" else ", in bytes"
        axes.set(xlabel=RESOURCES[resource] + unit, xlim=(0, 1.05 * axes.get_xlim()[1]))
        axes.xaxis.set(major_formatter=EngFormatter(), major_locator=MaxNLocator(5))
        axes.grid(alpha=0.3)
    panels[0].set_ylabel(_score_name(task) + (", in percent" if task == "classification" else ""))
    figure.suptitle("A large dot is a network's longest run. Dashes are the budget.")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    with replacing(path) as file:
        figure.savefig(file, format="png")
