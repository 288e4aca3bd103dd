"""What the readers return."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Split:
    """Samples and their classes."""

    x: np.ndarray  # uint8 or float32, (N, *shape), channels first; may be a read-only memory map
    y: np.ndarray  # int64, (N,): an index into the data set's classes

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training data, with whichever other splits its files provide."""

    train: Split
    validation: Split | None
    test: Split | None
    classes: tuple[str, ...]
    columns: tuple[str, ...] = ()  # the name of each feature, for a table
