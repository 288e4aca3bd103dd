"""A pool of threads that take tasks from native code.

The caller posts a job of numbered tasks and works on it too. Each task goes to whoever claims it
first, so the caller never waits for a thread that is not running, and more threads than cores do
no harm. After a job, workers watch for the next for about 0.2 ms, and then sleep on a lock.
"""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Function, Operand, Target, Value, llvm
from signbit.compiler.codegen.ir import pointer, u64
from signbit.compiler.kernels.memory import aligned_bytes

# The pool's shared state, in 64-bit cells. The counters have cache lines of their own.
_FUNCTION, _JOB, _TASKS, _UNCLAIMED, _IN_CALL, _YIELD = range(6)
_UNFINISHED, _CELLS = 16, 24
_LOOKS_BETWEEN_YIELDS = 2_000
_YIELDS_BEFORE_SLEEP = 200


class Pool:
    """Workers for one caller at a time, who holds `lock` and calls `wake` first."""

    def __init__(self, threads: int, target: Target) -> None:
        self.lock = threading.Lock()
        self._state = aligned_bytes(8 * _CELLS).view(np.uint64)
        self._state.fill(0)
        self._state[_YIELD] = _yield_address()
        self.address = self._state.ctypes.data
        serve = llvm.load([_serve(target)], target).function("serve")
        self._alarms = [threading.Lock() for _ in range(threads - 1)]
        for worker, alarm in enumerate(self._alarms, start=1):
            alarm.acquire()
            threading.Thread(
                target=self._work, args=(serve, worker, alarm), name="signbit", daemon=True
            ).start()

    def wake(self) -> None:
        for alarm in self._alarms:
            if alarm.locked():
                alarm.release()

    def _work(self, serve: Callable[..., None], worker: int, alarm: threading.Lock) -> None:
        while alarm.acquire():
            serve(self.address, worker)


@functools.cache
def shared_pool(threads: int, target: Target) -> Pool:
    return Pool(threads, target)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared_pool.cache_clear)


def run_tasks(k: Builder, pool: Buffer, function: Function, job: Value, tasks: Operand) -> None:
    """Generate `function(job, task, worker)` for every task on the pool. The caller is worker 0."""
    pool.view(pointer)[_FUNCTION] = k.address_of(function)
    pool.view(pointer)[_JOB] = job
    pool[_TASKS] = pool[_UNFINISHED] = tasks
    k.atomic_store(pool.at(_UNCLAIMED), tasks)
    _claim_tasks(k, pool, 0)
    _wait(k, pool, lambda: k.atomic_load(pool.at(_UNFINISHED)).equals(0))


@contextmanager
def keeping_awake(k: Builder, pool: Buffer) -> Iterator[None]:
    """Keep the workers from sleeping between the jobs of one call."""
    pool[_IN_CALL] = 1
    yield
    k.atomic_store(pool.at(_IN_CALL), 0)


def _serve(target: Target) -> Function:
    k = Builder(target, "serve", exported=True)
    pool, worker = k.buffer_parameter(u64), k.parameter(u64)
    patience = k.variable(_YIELDS_BEFORE_SLEEP * _LOOKS_BETWEEN_YIELDS, u64)

    def has_task_or_tired() -> Value:
        in_call = k.atomic_load(pool.at(_IN_CALL)).differs(0)
        patience.set(k.select(in_call, _YIELDS_BEFORE_SLEEP * _LOOKS_BETWEEN_YIELDS, patience - 1))
        return k.atomic_load(pool.at(_UNCLAIMED)).differs(0) | patience.equals(0)

    with k.forever():
        _wait(k, pool, has_task_or_tired)
        k.leave_if(patience.equals(0))
        _claim_tasks(k, pool, worker)
    return k.function


def _claim_tasks(k: Builder, pool: Buffer, worker: Operand) -> None:
    with k.forever():
        unclaimed = k.atomic_load(pool.at(_UNCLAIMED))
        k.leave_if(unclaimed.equals(0))
        with k.when(k.atomic_replace(pool.at(_UNCLAIMED), unclaimed, unclaimed - 1)):
            # The job cannot end before this task does, so what is read now belongs to it.
            cells = pool.view(pointer)
            k.call(cells[_FUNCTION], cells[_JOB], pool[_TASKS] - unclaimed, worker)
            k.atomic_add(pool.at(_UNFINISHED), -1)


def _wait(k: Builder, pool: Buffer, is_over: Callable[[], Value]) -> None:
    """Spin, and now and then offer the core to a thread that has work."""
    looks = k.variable(0, u64)
    with k.forever():
        k.leave_if(is_over())
        looks += 1
        with k.when((looks % _LOOKS_BETWEEN_YIELDS).equals(0)):
            k.call(pool.view(pointer)[_YIELD])


def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
