"""Running a graph on this CPU: one native call for a whole batch."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from signbit.backends.cpu import driver, threads
from signbit.backends.cpu.cores import usable_cores
from signbit.compiler.codegen import llvm, targets
from signbit.compiler.kernels.memory import aligned_bytes
from signbit.compiler.plan.launches import Plan
from signbit.compiler.plan.program import generate
from signbit.compiler.plan.workspace import allocate
from signbit.errors import SignbitError
from signbit.graph import Graph, inputs

_PIECE_BYTES = 2**19  # a piece's activations should stay in the second-level cache
_PIECE_SAMPLES = 256
_CYCLES_WORTH_WAKING = 100_000
_SAMPLES_TO_SHARE_OUT = 4  # for each thread; with fewer, uneven pieces would leave threads idle
_CONVERSION_BYTES = 2**22


def piece_size(single: Plan) -> int:
    """How many samples of a batch go through the layers together, given the plan for one."""
    return max(1, min(_PIECE_SAMPLES, _PIECE_BYTES // allocate(single).size))


class Compiled:
    """Machine code and packed weights for pieces of up to a plan's samples."""

    def __init__(self, plan: Plan, thread_count: int) -> None:
        target, program = plan.target, generate(plan, shared=True)
        library = llvm.load(driver.Driver(plan, program).functions, target)
        self._alone, self._by_piece, self._by_layer = map(library.function, driver.ENTRIES)
        self._constants = program.constants
        self._constants_address = program.constants.ctypes.data
        self._target, self._threads = target, thread_count
        self._cycles = sum(driver.cycles(plan, launch) for launch in plan.launches)
        self._memory_bytes = driver.HEADER_BYTES + thread_count * program.workspace.size
        self._idle_memory: list[tuple[memoryview, int]] = []

    def run(self, count: int, *addresses: int) -> None:
        """Run `count` samples, given where each input and each output lies."""
        try:
            memory, address = self._idle_memory.pop()
        except IndexError:
            array = aligned_bytes(self._memory_bytes)
            memory, address = array.data, array.ctypes.data
        memory[0] = 0
        arguments = (*addresses, address, self._constants_address, count)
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
        self._inputs = [port.tensor for port in graph.inputs]
        types = map(graph.type_of, graph.outputs)
        self._outputs = [(type.shape, inputs.dtype_of(type)) for type in types]
        # The type and shape of an array that the only input can be read from as it lies.
        self._usual = None
        if len(self._plan.ports) == 2:
            self._usual = inputs.dtype_of(graph.input), graph.input.shape
        # Replaced as one, so that a call sees one set of weights from start to end.
        self._current: tuple[Graph, dict[int, Compiled]] = (graph, {})
        self._planned = graph

    def __call__(self, x: Any, *others: Any) -> Any:
        is_usual = type(x) is np.ndarray and (x.dtype, x.shape[1:]) == self._usual and not others
        if not (is_usual and (flags := x.flags).c_contiguous and flags.aligned):
            return self._call_in_general(x, *others)
        shape, dtype = self._outputs[0]
        scores = np.empty((len(x), *shape), dtype)
        self._compiled(len(x)).run(len(x), x.ctypes.data, scores.ctypes.data)
        return scores

    def _call_in_general(self, *given: Any) -> Any:
        """Convert each input, a bounded part at a time."""
        inputs.check_count(given, self._inputs)
        batches = list(map(inputs.as_batch, given, self._inputs))
        count = inputs.batch_size(batches)
        outputs = tuple(np.empty((count, *shape), dtype) for shape, dtype in self._outputs)
        compiled = self._compiled(count)
        step = max(1, _CONVERSION_BYTES // sum(input.size for input in self._inputs))
        for part in (slice(start, start + step) for start in range(0, count, step)):
            arrays = list(map(inputs.converted, (batch[part] for batch in batches), self._inputs))
            arrays += [output[part] for output in outputs]
            compiled.run(len(arrays[0]), *(array.ctypes.data for array in arrays))
        return outputs if len(outputs) > 1 else outputs[0]

    def _compiled(self, count: int) -> Compiled:
        (graph, compiled), samples = self._current, self._piece if count > 1 else 1
        if samples not in compiled:
            compiled[samples] = self._compile(graph, samples)
        return compiled[samples]

    def _compile(self, graph: Graph, samples: int) -> Compiled:
        is_planned = graph is self._planned and samples == 1
        plan = self._plan if is_planned else Plan(graph, self._target, samples)
        with _collector_paused():
            return Compiled(plan, self._threads)

    def update(self, graph: Graph) -> None:
        # The same structure generates the same code, which `llvm.load` finds already loaded.
        sizes = list(self._current[1])
        self._current = graph, {samples: self._compile(graph, samples) for samples in sizes}

    def kernels(self) -> dict[str, str]:
        return self._plan.kernels()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Generating makes objects enough to set off a search for cycles through the whole process."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
