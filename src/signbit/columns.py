"""How a table's column becomes a model's inputs. Readers, ports and bundles all go by this."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from signbit.errors import require


@dataclass(frozen=True)
class Column:
    """A column of numbers is one input, and a column of text is one flag for each category.

    A missing number is passed as `fill`, and if training met any (`has_gaps`), a flag after it says
    so. A missing or unknown category sets no flag.
    """

    name: str
    categories: tuple[str, ...] = ()
    fill: float | None = None
    has_gaps: bool = False

    def __post_init__(self) -> None:
        require(
            abs(self.fill or 0) <= float(np.finfo(np.float32).max),
            f"column {self.name!r} is filled with {self.fill}",
        )

    @property
    def inputs(self) -> tuple[str, ...]:
        """The name of each input that it gives."""
        if self.categories:
            return tuple(f"{self.name}={category}" for category in self.categories)
        return (self.name, f"{self.name} is missing") if self.has_gaps else (self.name,)

    def encoded(self, cells: np.ndarray) -> np.ndarray:
        """The inputs of N cells, each a number, the index of a category, or NaN if missing."""
        if self.categories:
            return (cells[:, None] == np.arange(len(self.categories))).astype(np.float32)
        gaps = np.isnan(cells)
        values = np.where(gaps, self.fill or 0, cells)
        return np.stack([values, gaps] if self.has_gaps else [values], 1).astype(np.float32)

    @property
    def blank(self) -> list[float]:
        """The inputs of a missing cell."""
        return self.encoded(np.array([math.nan]))[0].tolist()


def input_names(table: Iterable[Column]) -> tuple[str, ...]:
    return tuple(name for column in table for name in column.inputs)
