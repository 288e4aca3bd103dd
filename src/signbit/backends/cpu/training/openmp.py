"""Torch's OpenMP threads: borrowing them, and keeping them from spinning on a busy machine.

After each parallel op those threads spin for milliseconds, which is quickest while each has a core.
Once other programs want the cores, they use up their turns waiting for each other, and a step takes
many times as long as on one thread. The spin count is fixed when torch is imported. But libgomp all
but stops spinning while it has more threads than there are cores, so a spare, sleeping team is
kept for as long as the machine is busy. That changes no result.
"""

import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

_SECONDS_BETWEEN_LOOKS = 0.25
# A thread that shares a core loses it every few milliseconds, and one that does not seldom does.
_BUSY_PREEMPTIONS_A_SECOND = 60
_IDLE_PREEMPTIONS_A_SECOND = 20  # of each thread
_SECONDS_TO_STAY_WARY = 1.0
_WORK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@functools.cache
def parallel() -> Callable[..., None] | None:
    """libgomp's `(function, argument, threads, flags)`, if torch has it."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def parallel_address() -> int:
    """The address of that function, or of one that starts threads of its own."""
    return ctypes.cast(parallel() or _on_new_threads, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


@ctypes.CFUNCTYPE(None, _WORK, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
def _on_new_threads(work: Callable[[int], None], argument: int, threads: int, flags: int) -> None:
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [argument] * threads))


class SpinControl:
    """Call `adapt` often, from any thread."""

    def __init__(self) -> None:
        self._looked, self._preemptions, self._wary_until = time.monotonic(), _preemptions(), 0.0
        self.spare_team: threading.Thread | None = None

    def adapt(self) -> None:
        now = time.monotonic()
        if now - self._looked < _SECONDS_BETWEEN_LOOKS or torch.get_num_threads() == 1:
            return
        preemptions = _preemptions()
        rate = (preemptions - self._preemptions) / (now - self._looked)
        self._looked, self._preemptions = now, preemptions
        if rate - _IDLE_PREEMPTIONS_A_SECOND * torch.get_num_threads() > _BUSY_PREEMPTIONS_A_SECOND:
            self._wary_until = now + _SECONDS_TO_STAY_WARY
            if not (self.spare_team and self.spare_team.is_alive()):
                self.spare_team = threading.Thread(target=self._keep_team, daemon=True)
                self.spare_team.start()

    def _keep_team(self) -> None:
        """A team of OpenMP threads lives as long as the thread that started it."""
        if start_team := parallel():
            idle_cores = max(0, len(os.sched_getaffinity(0)) - torch.get_num_threads())
            start_team(ctypes.CDLL(None).getpid, None, idle_cores + 2, 0)
            while (seconds := self._wary_until - time.monotonic()) > 0:
                time.sleep(seconds)


def _preemptions() -> int:
    """How often this process has had to give up a core. Torch uses libgomp on Linux alone."""
    if sys.platform != "linux":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
