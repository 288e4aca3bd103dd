"""Running a graph on this CPU: one native call for a whole batch."""

import numpy as np
from numpy.typing import ArrayLike

from signbit.codegen import Target, llvm, targets
from signbit.errors import SignbitError
from signbit.graph import Graph, inputs
from signbit.kernels.memory import aligned_bytes
from signbit.runtime import driver, threads
from signbit.runtime.cores import usable_cores
from signbit.runtime.plan import Plan
from signbit.runtime.program import generate
from signbit.runtime.workspace import allocate

_PIECE_BYTES = 2**19  # a piece's activations should stay in the second-level cache
_PIECE_SAMPLES = 256
_CYCLES_WORTH_WAKING = 100_000
_SAMPLES_TO_SHARE_OUT = 4  # for each thread; with fewer, uneven pieces would leave threads idle
_CONVERSION_BYTES = 2**22


def piece_size(single: Plan) -> int:
    """How many samples of a batch go through the layers together, given the plan for one."""
    return max(1, min(_PIECE_SAMPLES, _PIECE_BYTES // allocate(single).size))


class Compiled:
    """Machine code and packed weights for pieces of up to `samples` samples."""

    def __init__(self, graph: Graph, target: Target, samples: int, thread_count: int) -> None:
        plan = Plan(graph, target, samples)
        program = generate(plan, shared=True)
        library = llvm.load(driver.Driver(plan, program).functions, target)
        self._alone, self._by_piece, self._by_layer = map(library.function, driver.ENTRIES)
        self._constants = program.constants
        self._constants_address = program.constants.ctypes.data
        self._target, self._threads = target, thread_count
        self._cycles = sum(driver.cycles(plan, task) for task in plan.tasks)
        self._memory_bytes = driver.HEADER_BYTES + thread_count * program.workspace.size
        self._idle_memory: list[tuple[memoryview, int]] = []

    def run(self, x: np.ndarray, scores: np.ndarray) -> None:
        try:
            memory, address = self._idle_memory.pop()
        except IndexError:
            array = aligned_bytes(self._memory_bytes)
            memory, address = array.data, array.ctypes.data
        memory[0], count = 0, len(x)
        arguments = (x.ctypes.data, scores.ctypes.data, address, self._constants_address, count)
        if not self._ran_on_pool(arguments, count):
            self._alone(*arguments, 0, 1)
        refused = memory[0]
        self._idle_memory.append((memory, address))
        if refused:
            raise SignbitError(inputs.NOT_FINITE)

    def _ran_on_pool(self, arguments: tuple[int, ...], count: int) -> bool:
        if self._threads == 1 or count * self._cycles < _CYCLES_WORTH_WAKING:
            return False
        pool = threads.shared_pool(self._threads, self._target)
        # If another caller has the pool, the cores are busy anyway.
        if not pool.lock.acquire(blocking=False):
            return False
        try:
            pool.wake()
            is_many = count >= _SAMPLES_TO_SHARE_OUT * self._threads
            (self._by_piece if is_many else self._by_layer)(*arguments, pool.address, self._threads)
        finally:
            pool.lock.release()
        return True


class CpuExecutor:
    """Compiles on first use: once for single samples, and once for batches."""

    def __init__(self, graph: Graph, thread_count: int | None) -> None:
        self._target = targets.host()
        self._threads = thread_count or usable_cores()
        self._plan = Plan(graph, self._target, 1)
        self._piece = piece_size(self._plan)
        self._input, self._dtype = graph.input, inputs.dtype_of(graph.input)
        self._output_shape = graph.output.shape
        # Replaced as one, so that a call sees one set of weights from start to end.
        self._current: tuple[Graph, dict[int, Compiled]] = (graph, {})

    def __call__(self, x: ArrayLike) -> np.ndarray:
        if type(x) is not np.ndarray or x.dtype != self._dtype or x.shape[1:] != self._input.shape:
            x = inputs.as_batch(x, self._input)
        scores = np.empty((len(x), *self._output_shape), np.float32)
        (graph, compiled), samples = self._current, self._piece if len(x) > 1 else 1
        if samples not in compiled:
            compiled[samples] = Compiled(graph, self._target, samples, self._threads)
        flags = x.flags
        if x.dtype == self._dtype and flags.c_contiguous and flags.aligned:
            compiled[samples].run(x, scores)
            return scores
        step = max(1, _CONVERSION_BYTES // self._input.size)
        for start in range(0, len(x), step):
            part = inputs.converted(x[start : start + step], self._input)
            compiled[samples].run(part, scores[start : start + step])
        return scores

    def update(self, graph: Graph) -> None:
        # The same structure generates the same code, which `llvm.load` finds already loaded.
        sizes = list(self._current[1])
        self._current = graph, {n: Compiled(graph, self._target, n, self._threads) for n in sizes}

    def kernels(self) -> dict[str, str]:
        return self._plan.kernels()
