"""Timing contenders in turns, so that a machine's moods fall on all of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

Call = Callable[[], Any]

ROUNDS = 5
_SETTLING_SECONDS = 0.02  # for the last contender's threads to stop spinning


class Row(NamedTuple):
    """One contender's time for one call, and how many times signbit's time that is."""

    task: str
    batch: int
    threads: int
    engine: str
    seconds: float
    ratio: float


def compare(
    task: str, batch: int, threads: int, calls: Mapping[str, Call], seconds: float
) -> list[Row]:
    """Give each call about `seconds`, in rounds. The first call is signbit's."""
    rounds = [[_median(call, seconds / ROUNDS) for call in calls.values()] for _ in range(ROUNDS)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    return [
        Row(task, batch, threads, engine, taken, taken / times[0])
        for engine, taken in zip(calls, times, strict=True)
    ]


def medians(calls: Sequence[Call], seconds: float) -> list[float]:
    """Each call's median time, from making them one after another, at least once."""
    times, end = [list[float]() for _ in calls], time.perf_counter() + seconds
    while time.perf_counter() < end or not times[0]:
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def _median(call: Call, seconds: float) -> float:
    time.sleep(_SETTLING_SECONDS)
    call()
    return medians([call], seconds)[0]
