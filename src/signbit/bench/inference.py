"""Timing a frozen model on the CPU: whole Python calls beside its peers, and kernel by kernel."""

import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from signbit.api import Model
from signbit.backends.cpu.executor import piece_size
from signbit.bench import networks, timing
from signbit.bench.peers import PEERS, Peers
from signbit.compiler.codegen import llvm, targets
from signbit.compiler.kernels.memory import aligned_bytes
from signbit.compiler.plan.launches import Plan
from signbit.compiler.plan.program import generate
from signbit.graph import Graph
from signbit.graph.inputs import random_batch


class KernelTime(NamedTuple):
    """One kernel's time for one sample on one thread, and its multiply-adds a second."""

    task: str
    batch: int
    layer: str
    kernel: str
    seconds: float
    rate: float


def describe() -> str:
    """The CPU and the kernels' target, to print with the figures."""
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line.partition(":")[2].strip() for line in lines if "model name" in line)
    return f"{name}, {targets.host().name} kernels"


def measure(
    task: str,
    graph: Graph,
    batches: Sequence[int],
    threads: Sequence[int],
    seconds: float,
    peer_names: Iterable[str] = PEERS,
) -> Iterator[list[timing.Row]]:
    """For each batch size and number of threads, every engine's time for a whole call."""
    peers = Peers(graph, peer_names)
    for batch in batches:
        x, floats = (random_batch(each.input, batch) for each in (graph, peers.twin))
        for count in threads:
            model = Model(graph, count)
            networks.check(graph, model, batch)
            calls = {
                name: partial(run, floats) for name, run in peers.engines(batch, count).items()
            }
            yield timing.compare(
                task, batch, count, {"signbit": partial(model, x)} | calls, seconds
            )


def profile(model: str, graph: Graph, batch: int, seconds: float) -> list[KernelTime]:
    """Time each kernel in its place among the others, so that the caches hold what they would."""
    target = targets.host()
    plan = Plan(graph, target, piece_size(Plan(graph, target, 1)) if batch > 1 else 1)
    program, samples = generate(plan, shared=True), min(batch, plan.samples)
    functions = [replace(kernel.function, exported=True) for kernel in program.kernels]
    library = llvm.load(functions, target)
    x, scores = random_batch(graph.input, samples), np.empty(samples * graph.output.size)
    arrays = x, scores, aligned_bytes(program.workspace.size), program.constants
    arguments = (*(array.ctypes.data for array in arrays), samples, 0, 1)
    calls = [partial(library.function(function.name), *arguments) for function in functions]
    rows = []
    for launch, taken in zip(plan.launches, timing.medians(calls, seconds), strict=True):
        name, median = launch.step.source, taken / samples
        products = plan.graph.multiply_adds(launch.step.nodes[0]) if launch.method else 0
        rows.append(KernelTime(model, batch, name, launch.kernel, median, products / median))
    return rows
