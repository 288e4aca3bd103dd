"""For anomaly detection: which of a data set's classes are normal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from signbit.data.dataset import NORMAL, Labelled, folded, listed, ordered
from signbit.errors import SignbitError, require

CLASSES: tuple[str, ...] = (NORMAL, "anomaly")
_USUAL_NAMES = {NORMAL, "ok", "good", "healthy"}
_FLAGS = (("0", "1"), ("false", "true"), ("no", "yes"))  # in answer to "is it an anomaly?"


def normal_in_training(parts: dict[str, Labelled], named: Sequence[str]) -> tuple[str, ...]:
    """The classes that the user has `named`, or else those that the splits show to be normal."""
    classes = parts["train"].classes
    every = ordered(name for part in parts.values() for name in part.classes)
    unknown = [name for name in named if folded(name) not in map(folded, every)]
    require(not unknown, f"--normal names {listed(unknown)}, but the classes are {listed(every)}.")
    if named:
        return tuple(named)
    is_all_normal = len(classes) == 1 or (len(every) > len(classes) and not _usual(classes))
    return classes if is_all_normal else _normal_among(classes, ())


def flagged(part: Labelled, named: Sequence[str]) -> Labelled:
    """The samples in two classes, 0 for the normal ones and 1 for all others."""
    normal = _normal_among(part.classes, named)
    others = [name for name in part.classes if name not in normal]
    is_anomaly = np.array([name in others for name in part.classes], np.int64)
    notes = (f"took {listed(others)} for anomalies",) if others else ()
    return replace(part, y=is_anomaly[part.y], classes=CLASSES, notes=part.notes + notes)


def _normal_among(classes: Sequence[str], named: Sequence[str]) -> tuple[str, ...]:
    """Those that are `named`, or else those with a usual name for it."""
    keys = set(map(folded, named))
    if found := tuple(name for name in classes if folded(name) in keys) or _usual(classes):
        return found
    for no, yes in _FLAGS:
        if set(map(folded, classes)) <= {no, yes} and yes not in keys:
            return tuple(name for name in classes if folded(name) == no)
    if keys - {NORMAL} or len(classes) == 1:  # training knew its own classes, and these are others
        return ()
    raise SignbitError(f"say with --normal which of these classes are normal: {listed(classes)}.")


def _usual(classes: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in classes if folded(name) in _USUAL_NAMES)
