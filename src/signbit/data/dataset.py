"""What the readers return."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from signbit.columns import Column
from signbit.data.options import DEFAULTS, ReadOptions

NORMAL = "normal"  # the class of samples that come with no labels, for anomaly detection
Label = str | Sequence[str] | None  # a table's label column or columns, or an array of labels


@dataclass(frozen=True, eq=False)
class Split:
    """Samples and their classes, or for regression, their measurements."""

    x: np.ndarray  # uint8 or float32, (N, *shape), channels first; may be a read-only memory map
    y: np.ndarray  # int64, (N,): an index into the data set's classes; or float32, (N, targets)

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training data, with whichever other splits its files provide."""

    train: Split
    validation: Split | None
    test: Split | None
    classes: tuple[str, ...]  # for regression, the targets' names
    columns: tuple[str, ...] = ()  # the name of each feature, for a table
    notes: tuple[str, ...] = ()  # what reading it left out or changed
    options: ReadOptions = DEFAULTS  # how it was read
    task: str = "classification"  # or "regression", or "anomaly", whose class 1 is the anomalies
    table: tuple[Column, ...] = ()  # how a table's columns give the features
    label: str | None = None  # the column that held the classes
    rate: int = 0  # samples a second, if each sample is an int16 clip of sound

    def summary(self) -> str:
        """The samples, their shape, the classes and the notes, in one line."""
        splits = {"training": self.train, "validation": self.validation, "test": self.test}
        counts = " and ".join(f"{len(split):,} {name}" for name, split in splits.items() if split)
        shape = f"{counts} samples of shape {self.train.x.shape[1:]}, {self.train.x.dtype}"
        shape += f" at {self.rate:,} Hz" if self.rate else ""
        columns = f": {listed(self.columns)}" if self.columns else ""
        targets = {
            "classification": f"{len(self.classes):,} classes: {listed(self.classes)}",
            "regression": f"regression on {listed(self.classes)}",
            "anomaly": "anomaly detection",
        }
        return "; ".join((shape + columns, targets[self.task], *self.notes))


@dataclass(frozen=True)
class Wanted:
    """What the caller knows of the data beforehand, from the user or from a model."""

    label: Label = None
    shape: tuple[int, ...] | None = None  # of one sample
    columns: tuple[Column, ...] = ()
    classes: tuple[str, ...] = ()  # for regression, the targets' names
    kind: str = ""  # "images", "series" or "audio", if a recipe or a model says
    options: ReadOptions = DEFAULTS
    usual_decimal: str | None = None  # that of a model's training data, for a table that shows none
    usual_label: str | None = None  # the column that held the classes of a model's training data
    task: str = ""  # if none is given, the labels decide
    rate: int = 0  # of sound, in samples a second

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else tuple(self.label or ())


class Samples(Protocol):
    """An array, or something that makes one a slice at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Labelled:
    """One split as its files hold it, with classes of its own."""

    x: Samples
    y: np.ndarray  # an index into `classes`, or a float32 measurement for each of them
    classes: tuple[str, ...]
    numbered: bool = False  # the labels were bare numbers, which may stand for names
    columns: tuple[Column, ...] = ()
    notes: tuple[str, ...] = ()
    rate: int = 0  # of sound

    @property
    def is_measured(self) -> bool:
        return self.y.dtype == np.float32

    @staticmethod
    def normal(x: Samples) -> "Labelled":
        """Samples without labels, which anomaly detection takes to be normal."""
        return Labelled(x, np.zeros(x.shape[0], np.int64), (NORMAL,))

    @staticmethod
    def of(x: Samples, labels: np.ndarray, notes: tuple[str, ...] = ()) -> "Labelled":
        """Samples with a whole number or a name each."""
        found, indices = np.unique(labels, return_inverse=True)
        # macOS stores an accented letter as two code points, and other systems as one.
        names = [unicodedata.normalize("NFC", str(label)) for label in found.tolist()]
        classes = ordered(names)
        y = positions(names, classes)[indices]
        return Labelled(x, y, classes, all(map(is_number, classes)), notes=notes)


# A reader's findings: for each split's name, a function that loads it. The names are "train",
# "validation" and "test", or "all" for data that is not split.
Loaders = dict[str, Callable[[], Labelled]]

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
DIGITS = tuple("0123456789")


def is_number(name: str) -> bool:
    """Whether a class name is a whole number."""
    return re.fullmatch(r"-?[0-9]{1,18}", name) is not None


def folded(name: str) -> str:
    """What is left of a name without its letter case, letter width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def ordered(names: Iterable[str]) -> tuple[str, ...]:
    """Distinct names, sorted by value if all are numbers."""
    distinct = sorted(set(names))
    return tuple(sorted(distinct, key=int) if all(map(is_number, distinct)) else distinct)


def positions(names: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """Where each name is among `classes`, or -1."""
    index = {name: position for position, name in enumerate(classes)}
    return np.array([index.get(name, -1) for name in names], np.int64)


def listed(names: Sequence[str], most: int = 12) -> str:
    """The first few names, for a message."""
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
