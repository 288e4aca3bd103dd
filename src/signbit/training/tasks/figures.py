"""Arithmetic, wording and plotting that several tasks' measures share."""

import math
import os

import numpy as np

from signbit.errors import needs_extra
from signbit.files import replacing
from signbit.training.tasks.task import Measures


def auc(scores: np.ndarray, is_positive: np.ndarray) -> float | None:
    """The chance that a positive sample scores above a negative one. A tie counts half."""
    positive, negative = scores[is_positive], np.sort(scores[~is_positive])
    if not (len(positive) and len(negative)):
        return None
    below = negative.searchsorted(positive, "left") + negative.searchsorted(positive, "right")
    return float(below.mean() / (2 * len(negative)))


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2%}"


def finite(value: float) -> float | None:
    """JSON has no infinity or NaN."""
    return float(value) if math.isfinite(value) else None


def save_plot(measures: Measures, path: str | os.PathLike[str]) -> None:
    """Draw a model's answers against the truth into a PNG file."""
    with needs_extra("train", "plotting"):
        from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(7, 6), layout="constrained")
    figure.suptitle(f"{measures.figures()[0]} on {measures.samples:,} samples")
    measures.draw(figure)
    with replacing(path) as file:
        figure.savefig(file, format="png")
