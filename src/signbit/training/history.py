"""What is recorded of each epoch, and the plot of it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from signbit.files import replacing


@dataclass(frozen=True)
class Epoch:
    """One line of the log. Errors and flips are shares, from 0 to 1."""

    epoch: int  # from 1
    rate: float  # at the epoch's start
    loss: float
    error: float  # on the training batches, as they were learnt from
    validation_loss: float | None
    validation_error: float | None
    flipped: dict[str, float]  # by layer: the weights whose sign is not what it was an epoch ago
    seconds: float


def plot(history: Sequence[Epoch], path: str | os.PathLike[str]) -> None:
    """Draw the losses, errors, rate and flips of a run into a PNG file."""
    from matplotlib.figure import Figure  # slow to import, and not every run draws
    from matplotlib.ticker import MaxNLocator

    def column(name: str) -> list[float | None]:
        return [getattr(epoch, name) for epoch in history]

    panels: dict[str, dict[str, list]] = {
        "loss": {"training": column("loss"), "validation": column("validation_loss")},
        "error": {"training": column("error"), "validation": column("validation_error")},
        "learning rate": {"rate": column("rate")},
        "share of weights flipped": {
            layer: [epoch.flipped[layer] for epoch in history] for layer in history[0].flipped
        },
    }
    figure = Figure(figsize=(10, 7))
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.07, top=0.95, hspace=0.3)
    for axes, (title, curves) in zip(figure.subplots(2, 2).flat, panels.items(), strict=True):
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        drawn = {name: values for name, values in curves.items() if any(values)}
        marker = "." if len(history) <= 30 else ""
        lines = [axes.semilogy(column("epoch"), ys, marker=marker)[0] for ys in drawn.values()]
        if len(lines) > 1:
            for label in axes.legend(lines, drawn, fontsize="small", loc="lower left").get_texts():
                label.set_parse_math(False)
    with replacing(path) as file:
        figure.savefig(file, format="png")
