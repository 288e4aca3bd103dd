"""The native entry points that run a whole program over a batch, alone or on a pool of threads.

Each takes (*ports, memory, constants, count, pool, threads). `memory` starts with a header whose
first byte is set if an input is not finite, and has a workspace for each thread after that.
The batch is cut into pieces that fit a workspace.

- `alone` runs the pieces one after another.
- `by_piece` gives whole pieces to the threads.
- `by_layer` runs the pieces in turn, and shares out each large layer.
"""

from dataclasses import dataclass, replace
from typing import Any

from signbit.backends.cpu import threads
from signbit.compiler.codegen import Buffer, Builder, Function, Value
from signbit.compiler.codegen.ir import pointer, u8, u32, u64
from signbit.compiler.kernels.strips import reduce_lanes
from signbit.compiler.plan.launches import Launch, Plan
from signbit.compiler.plan.program import Program
from signbit.sizes import ceil_div

ENTRIES = ("alone", "by_piece", "by_layer")
HEADER_BYTES = 64
_CYCLES_WORTH_SHARING = 4_000
_INSTRUCTIONS_A_CYCLE = 3
_EXPONENT = 0x7F800000


def cycles(plan: Plan, launch: Launch) -> int:
    """Roughly how long a launch takes for one sample: enough to tell whether threads would pay."""
    elements = plan.graph.tensors[launch.step.source].size
    if not launch.method:
        return elements // 4
    return int(launch.method.cost()) // plan.samples // _INSTRUCTIONS_A_CYCLE + elements // 8


@dataclass(frozen=True)
class _Job:
    """A kernel's arguments, as they are passed to other threads."""

    ports: list[Value]
    memory: Value
    constants: Value
    count: Value
    parts: Value

    def stored(self, k: Builder) -> Value:
        values = [self.count, self.parts, self.memory, self.constants, *self.ports]
        cells = k.on_stack(u64, len(values))
        for index, value in enumerate(values):
            cells.view(value.type)[index] = value
        return cells.address

    @staticmethod
    def loaded(cells: Buffer, ports: int) -> "_Job":
        memory, constants, *addresses = (cells.at(2).view(pointer)[at] for at in range(2 + ports))
        return _Job(addresses, memory, constants, cells[0], cells[1])

    def call(self, k: Builder, kernel: Function, part: Any, parts: Any) -> None:
        k.call(kernel, *self.ports, self.memory, self.constants, self.count, part, parts)


class Driver:
    """Generates the entry points. `functions` holds them, and all that they call."""

    def __init__(self, plan: Plan, program: Program) -> None:
        self.plan, self.program = plan, program
        self.functions = [kernel.function for kernel in program.kernels]
        self._checks = {
            index: self._finite_check(index, port.tensor.size)
            for index, port in enumerate(plan.graph.inputs)
            if not port.tensor.is_whole
        }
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
        *ports, memory, constants = (k.parameter(pointer) for _ in range(len(self.plan.ports) + 2))
        count, pool, thread_count = k.parameter(u64), k.buffer_parameter(u64), k.parameter(u64)
        job = _Job(ports, memory, constants, count, ceil_div(count, self.plan.samples))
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
                    work = cycles(self.plan, kernel.launch) * min(2, self.plan.samples)
                    if work < _CYCLES_WORTH_SHARING:
                        piece.call(k, kernel.function, 0, 1)
                    else:
                        task = self._layer_task(kernel.function)
                        threads.run_tasks(k, pool, task, stored, thread_count)

    def _piece_task(self) -> Function:
        k = self._builder("run_piece")
        job = _Job.loaded(k.buffer_parameter(u64), len(self.plan.ports))
        number, worker = k.parameter(u64), k.parameter(u64)
        piece = self._checked_piece(k, job, number, worker)
        for kernel in self.program.kernels:
            piece.call(k, kernel.function, 0, 1)
        return k.function

    def _layer_task(self, kernel: Function) -> Function:
        k = self._builder(f"share_{kernel.name}")
        job = _Job.loaded(k.buffer_parameter(u64), len(self.plan.ports))
        part, _ = k.parameter(u64), k.parameter(u64)
        job.call(k, kernel, part, job.parts)
        return k.function

    def _checked_piece(self, k: Builder, job: _Job, number: Value, worker: Any) -> _Job:
        plan, first = self.plan, job.count * number // job.parts

        def moved(address: Value, offset: Any) -> Value:
            return Buffer(address, u8).at(offset).address

        piece = replace(
            job,
            ports=[
                moved(address, first * plan.layouts[place].sample_bytes)
                for address, place in zip(job.ports, plan.ports, strict=True)
            ],
            memory=moved(job.memory, worker * self.program.workspace.size + HEADER_BYTES),
            count=job.count * (number + 1) // job.parts - first,
        )
        for index, check in self._checks.items():
            k.call(check, piece.ports[index], piece.count, job.memory)
        return piece

    def _finite_check(self, index: int, size: int) -> Function:
        k = self._builder(f"check_finite{index}")
        input, count, header = k.buffer_parameter(u32), k.parameter(u64), k.buffer_parameter(u8)
        exponents = k.variable(0, u32.vector(k.lanes))
        for sample in k.range(count):
            for start, lanes in k.in_turns(size, k.lanes):
                vector = input.load(sample * size + start, lanes) & _EXPONENT
                filled = vector.shuffle([lane % lanes for lane in range(k.lanes)])
                exponents.set(k.max(exponents, filled))
        with k.when(reduce_lanes(k.max, exponents).equals(_EXPONENT)):
            header[0] = 1
        return k.function
