"""The native entry points that run a whole program over a batch, alone or on a pool of threads.

Each takes (input, scores, memory, constants, count, pool, threads). `memory` starts with a header
whose first byte is set if the input is not finite, and has a workspace for each thread after that.
The batch is cut into pieces that fit a workspace.

- `alone` runs the pieces one after another.
- `by_piece` gives whole pieces to the threads.
- `by_layer` runs the pieces in turn, and shares out each large layer.
"""

from dataclasses import dataclass, replace
from typing import Any

from signbit.codegen import Buffer, Builder, Function, Value
from signbit.codegen.ir import pointer, u8, u32, u64
from signbit.graph import Kind, ops
from signbit.kernels.layout import exact_vectors
from signbit.kernels.strips import reduce_lanes
from signbit.runtime import threads
from signbit.runtime.plan import Plan, Task
from signbit.runtime.program import Program
from signbit.sizes import ceil_div

ENTRIES = ("alone", "by_piece", "by_layer")
HEADER_BYTES = 64
_CYCLES_WORTH_SHARING = 4_000
_EXPONENT = 0x7F800000


def cycles(plan: Plan, task: Task) -> int:
    """Roughly how long a task takes for one sample: enough to tell whether threads would pay."""
    result, op = plan.graph.tensors[task.step.source], task.step.op
    if not (isinstance(op, ops.Conv) and task.method):
        return result.size // 4
    per_cycle = plan.target.lanes * (32 if task.method.counts_mismatches else 2)
    return result.size * op.fan_in // per_cycle + result.size // 8


@dataclass(frozen=True)
class _Job:
    """A kernel's arguments, as they are passed to other threads."""

    input: Value
    scores: Value
    memory: Value
    constants: Value
    count: Value
    parts: Value

    def stored(self, k: Builder) -> Value:
        cells = k.on_stack(u64, 6)
        for index, value in enumerate(vars(self).values()):
            cells.view(value.type)[index] = value
        return cells.address

    @staticmethod
    def loaded(cells: Buffer) -> "_Job":
        return _Job(*(cells.view(pointer if index < 4 else u64)[index] for index in range(6)))

    def call(self, k: Builder, kernel: Function, part: Any, parts: Any) -> None:
        k.call(
            kernel, self.input, self.scores, self.memory, self.constants, self.count, part, parts
        )


class Driver:
    """Generates the entry points. `functions` holds them, and all that they call."""

    def __init__(self, plan: Plan, program: Program) -> None:
        self.plan, self.program = plan, program
        self.functions = [kernel.function for kernel in program.kernels]
        self._check = self._finite_check() if plan.graph.input.kind is Kind.FLOAT else None
        self._run_piece = self._piece_task()
        self._alone()
        self._by_piece()
        self._by_layer()

    def _builder(self, name: str, exported: bool = False) -> Builder:
        k = Builder(self.plan.target, name, exported)
        self.functions.append(k.function)
        return k

    def _entry(self, name: str) -> tuple[Builder, _Job, Buffer, Value]:
        k = self._builder(name, exported=True)
        addresses = [k.parameter(pointer) for _ in range(4)]
        count, pool, thread_count = k.parameter(u64), k.buffer_parameter(u64), k.parameter(u64)
        job = _Job(*addresses, count, ceil_div(count, self.plan.samples))  # type: ignore[call-arg]
        return k, job, pool, thread_count

    def _alone(self) -> None:
        k, job, _, _ = self._entry("alone")
        stored = job.stored(k)
        for piece in k.range(job.parts):
            k.call(self._run_piece, stored, piece, 0)

    def _by_piece(self) -> None:
        k, job, pool, thread_count = self._entry("by_piece")
        pieces = k.min(ceil_div(job.parts, thread_count) * thread_count, job.count)
        stored = replace(job, parts=pieces).stored(k)
        with threads.keeping_awake(k, pool):
            threads.run_tasks(k, pool, self._run_piece, stored, pieces)

    def _by_layer(self) -> None:
        k, job, pool, thread_count = self._entry("by_layer")
        with threads.keeping_awake(k, pool):
            for number in k.range(job.parts):
                piece = replace(self._checked_piece(k, job, number, 0), parts=thread_count)
                stored = piece.stored(k)
                for kernel in self.program.kernels:
                    work = cycles(self.plan, kernel.task) * min(2, self.plan.samples)
                    if work < _CYCLES_WORTH_SHARING:
                        piece.call(k, kernel.function, 0, 1)
                    else:
                        task = self._layer_task(kernel.function)
                        threads.run_tasks(k, pool, task, stored, thread_count)

    def _piece_task(self) -> Function:
        k = self._builder("run_piece")
        job = _Job.loaded(k.buffer_parameter(u64))
        number, worker = k.parameter(u64), k.parameter(u64)
        piece = self._checked_piece(k, job, number, worker)
        for kernel in self.program.kernels:
            piece.call(k, kernel.function, 0, 1)
        return k.function

    def _layer_task(self, kernel: Function) -> Function:
        k = self._builder(f"share_{kernel.name}")
        job, part, _ = _Job.loaded(k.buffer_parameter(u64)), k.parameter(u64), k.parameter(u64)
        job.call(k, kernel, part, job.parts)
        return k.function

    def _checked_piece(self, k: Builder, job: _Job, number: Value, worker: Any) -> _Job:
        plan, first = self.plan, job.count * number // job.parts

        def moved(address: Value, offset: Any) -> Value:
            return Buffer(address, u8).at(offset).address

        piece = replace(
            job,
            input=moved(job.input, first * plan.layouts[plan.input].sample_bytes),
            scores=moved(job.scores, first * plan.layouts[plan.output].sample_bytes),
            memory=moved(job.memory, worker * self.program.workspace.size + HEADER_BYTES),
            count=job.count * (number + 1) // job.parts - first,
        )
        if self._check:
            k.call(self._check, piece.input, piece.count, job.memory)
        return piece

    def _finite_check(self) -> Function:
        k, size = self._builder("check_finite"), self.plan.graph.input.size
        input, count, header = k.buffer_parameter(u32), k.parameter(u64), k.buffer_parameter(u8)
        exponents = k.variable(0, u32.vector(k.lanes))
        for sample in k.range(count):
            for start, lanes in exact_vectors(k, size):
                vector = input.load(sample * size + start, lanes) & _EXPONENT
                filled = vector.shuffle([lane % lanes for lane in range(k.lanes)])
                exponents.set(k.max(exponents, filled))
        with k.when(reduce_lanes(k.max, exponents).equals(_EXPONENT)):
            header[0] = 1
        return k.function
