"""Timing contenders in turns, so that a machine's moods fall on all of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

Call = Callable[[], object]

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


def _median(call: Call, seconds: float) -> float:
    time.sleep(_SETTLING_SECONDS)
    call()
    times, end = list[float](), time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
