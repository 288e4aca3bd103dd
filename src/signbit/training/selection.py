"""Which epoch of a run becomes its model."""

import math
from collections.abc import Sequence

from signbit.training.history import Epoch

# With fewer validation samples than this, the least of many errors is mostly luck, and often falls
# on an epoch that has hardly learnt.
ENOUGH_SAMPLES = 1000
STANDARD_ERRORS = 2


def best_epoch(history: Sequence[Epoch], samples: int) -> Epoch | None:
    """The last epoch that is as good as any on so many validation `samples`.

    One more epoch either becomes the answer or leaves it as it was, so a run keeps one copy.
    """
    errors = [epoch.validation_error or 0.0 for epoch in history]
    least = min(errors, default=0.0)
    for epoch, error in zip(reversed(history), reversed(errors), strict=True):
        if error - least <= _luck((error + least) / 2, samples):
            return epoch
    return None


def _luck(error: float, samples: int) -> float:
    """The gap between two errors near `error` that is put down to chance."""
    if not 0 < samples < ENOUGH_SAMPLES:
        return 0.0
    return STANDARD_ERRORS * math.sqrt(max(0, error * (1 - error)) / samples)
