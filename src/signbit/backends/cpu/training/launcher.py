"""Generating a job of several phases, and running it on torch's own threads in one call.

Those threads spin between torch's ops, so threads of our own would fight them for cores.
"""

import functools
import struct
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from signbit.backends.cpu.training import openmp
from signbit.compiler.codegen import Buffer, Builder, Function, Target, Type, Value, llvm, targets
from signbit.compiler.codegen.ir import f32, f64, pointer, u8, u64
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.memory import Constants, Scratch, aligned_bytes
from signbit.nn.backend import PLAIN_TYPES
from signbit.sizes import ceil_div, round_up

GROUP = 8  # samples, or filters, that kernels take together
_CYCLES_WORTH_A_THREAD = 30_000  # in one phase
# Other threads must first fetch the operands from the caller's cache, so a short job runs alone.
_CYCLES_WORTH_SHARING = 600_000
# A job's cells, of 64 bits each. Its arguments follow them.
_TICKET, _PHASE, _PARALLEL, _CONSTANTS, _WORK = range(5)
_SCRATCH, _PITCH, _THREADS, _SAMPLES, _SAVED = range(5, 10)
_CELLS_BYTES = 512
# Between two threads' arrays, so that neither's prefetcher takes lines that the other is writing.
GAP_BYTES = 4096


class Arena:
    """Arrays laid end to end. Each may repeat for every sample, group of samples or thread."""

    def __init__(self, start: Buffer, counts: list[Value]) -> None:
        self._next, self._counts = start, counts
        self.sizes = [0] * (1 + len(counts))  # in bytes: once, and for each of the counts

    def reserve(self, element: Type, count: int, times: Value | int = 1) -> Buffer:
        """`count` elements so many times, with no initial value."""
        if isinstance(times, int):
            count, times, kind = count * times, 1, 0
        else:
            kind = 1 + self._counts.index(times)
        # One cache line more lets a vector be read from any element.
        size, start = round_up(count * element.bytes, 64), self._next
        self.sizes[0] += 64
        self.sizes[kind] += size
        self._next = start.at(times * size + 64)
        return start.view(element)


class Job:
    """What a kernel is given. It takes its arguments in order, and then writes its phases.

    `work` lasts for one call. `saved` is the caller's, so a later job that reserves the same
    arrays in the same order finds them again.
    """

    def __init__(self, target: Target) -> None:
        k = self.k = Builder(target, "work")
        self._cells = cells = k.buffer_parameter(u64)
        self.samples, self.threads = cells[_SAMPLES], cells[_THREADS]
        self.groups = ceil_div(self.samples, GROUP)
        counts = [self.samples, self.groups, self.threads]
        self.work, self.saved = (Arena(self._bytes_at(at), counts) for at in (_WORK, _SAVED))
        self.constants, self.scratch_bytes = Constants(target), 0
        self.format = "Q" * (_SAVED + 1)  # of the cells, for `struct`
        self.costs: list[tuple[float, float]] = []  # each phase's cycles: once, and a sample

    def tensor(self, element: Type = f32) -> Buffer:
        return Buffer(self._argument("Q", pointer), element)

    def integer(self) -> Value:
        return self._argument("Q", u64)

    def real(self) -> Value:
        return self._argument("d", f64).to(f32)

    def phase(self, cycles: float = 0, for_each: Value | int = 1) -> "Phase":
        """A step that starts once the last has ended. It takes about `cycles`, so many times.

        `for_each` is a number, or `samples`.
        """
        cost = (cycles * for_each, 0.0) if isinstance(for_each, int) else (0.0, cycles)
        self.costs.append(cost)
        return Phase(self, len(self.costs) - 1, _parts(self._cells, *cost))

    def claimed_parts(self, phase: "Phase") -> Iterator[Context]:
        k, cells = self.k, self._cells
        with k.when(cells[_PHASE].equals(phase.number)), k.forever():
            part = k.atomic_add(cells.at(_TICKET), 1)
            k.leave_if(part >= phase.parts)
            scratch = Scratch(self._bytes_at(_SCRATCH).at(part * cells[_PITCH]))
            start = self._bytes_at(_CONSTANTS)
            yield Context(
                k, self.constants, start, self.samples, part, phase.parts, scratch=scratch
            )
        self.scratch_bytes = max(self.scratch_bytes, scratch.size)

    def entry(self) -> Function:
        """The function that runs the phases in turn, each on as many threads as it is worth."""
        k = Builder(self.k.target, "run", exported=True)
        cells, work = k.buffer_parameter(u64), self.k.function
        for number, cost in enumerate(self.costs):
            cells[_PHASE], cells[_TICKET], parts = number, 0, _parts(cells, *cost)
            with k.when(parts > 1):
                parallel = cells.view(pointer)[_PARALLEL]
                k.call(parallel, k.address_of(work), cells.address, cells[_THREADS], 0)
            with k.when(parts <= 1):
                k.call(work, cells.address)
        return k.function

    def _bytes_at(self, cell: int) -> Buffer:
        return Buffer(self._cells.view(pointer)[cell], u8)

    def _argument(self, code: str, type: Type) -> Value:
        self.format += code
        return self._cells.view(type)[len(self.format) - 1]


@dataclass(frozen=True)
class Phase:
    """A loop whose body runs once for each of the `parts`, on whichever thread claims it."""

    job: Job
    number: int
    parts: Value

    def __iter__(self) -> Iterator[Context]:
        return self.job.claimed_parts(self)


def _parts(cells: Buffer, cycles: float, cycles_a_sample: float) -> Value:
    k = cells.address.k
    worth = (cells[_SAMPLES].to(f64) * cycles_a_sample + cycles) / _CYCLES_WORTH_A_THREAD
    return k.max(k.min(worth.to(u64), cells[_THREADS]), 1)


class Program:
    """A compiled job."""

    def __init__(self, job: Job) -> None:
        self._run = llvm.load([job.k.function, job.entry()], job.k.target).function("run")
        self._constants = job.constants.joined()
        self._addresses = openmp.parallel_address(), self._constants.ctypes.data
        self._write_cells = struct.Struct(job.format).pack_into
        self._work, self._saved = job.work.sizes, job.saved.sizes
        self._cycles, self._cycles_a_sample = map(sum, zip(*job.costs, strict=True))
        self._pitch = job.scratch_bytes + GAP_BYTES

    def saved_bytes(self, samples: int) -> int:
        return _size(self._saved, samples, 0)

    def __call__(self, samples: int, saved: Any, *arguments: Any) -> None:
        """`saved` is a tensor of bytes. The rest are tensors or numbers. None goes unused."""
        is_shared = self._cycles + self._cycles_a_sample * samples >= _CYCLES_WORTH_SHARING
        threads = torch.get_num_threads() if is_shared else 1
        scratch = _CELLS_BYTES + _size(self._work, samples, threads) + GAP_BYTES
        memory, start = _workspace.of(scratch + threads * self._pitch)
        cells = [x.data_ptr() if type(x) in PLAIN_TYPES else x or 0 for x in (saved, *arguments)]
        starts = start + _CELLS_BYTES, start + scratch, self._pitch
        self._write_cells(memory, 0, 0, 0, *self._addresses, *starts, threads, samples, *cells)
        self._run(start)


def program(kernel: Callable[..., None], *shapes: Hashable) -> Program:
    """`kernel(job, *shapes)`, compiled for this CPU."""
    return _compile(kernel, shapes, targets.host().name)


@functools.lru_cache(maxsize=1024)
def _compile(kernel: Callable[..., None], shapes: tuple[Hashable, ...], target: str) -> Program:
    job = Job(targets.runnable()[target])
    kernel(job, *shapes)
    return Program(job)


def _size(sizes: list[int], samples: int, threads: int) -> int:
    once, a_sample, a_group, a_thread = sizes
    return once + a_sample * samples + a_group * ceil_div(samples, GROUP) + a_thread * threads


class _Workspace(threading.local):
    """One calling thread's memory for all its jobs, which so stays in cache."""

    _memory = memoryview(b""), 0

    def of(self, size: int) -> tuple[memoryview, int]:
        if size > len(self._memory[0]):
            array = aligned_bytes(size)
            self._memory = array.data, array.ctypes.data
        return self._memory


_workspace = _Workspace()
