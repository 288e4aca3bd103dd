"""Fit the tables of compiler/codegen/estimate.py to random networks, counted under QEMU.

python benchmarks/calibrate.py [NETWORKS]
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from signbit.compiler.codegen import estimate
from signbit.compiler.codegen.chips import find_chip
from signbit.compiler.plan.launches import Plan
from signbit.compiler.plan.program import generate

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from instruction_counts import count
from random_graphs import random_graph
from small_networks import small_network
from toolchains import TOOLCHAINS, call

FIRST_SEED = 1000  # the tests and the manual check the fit on other networks
PULL = 0.3  # toward the present weights, which holds those of rare kinds in place
Rows = list[tuple[dict[str, float], float]]  # each a tally, and what it came to


def measured(name: str, networks: int) -> tuple[Rows, Rows]:
    """The instructions of each kernel, and the bytes of each function."""
    tools, target = TOOLCHAINS[name], find_chip(name).target
    runs: Rows = []
    sizes: Rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + networks):
        graph = small_network(seed) if seed % 3 else random_graph(seed)
        program = generate(Plan(graph, target, 1), shared=False)
        with tempfile.TemporaryDirectory() as folder:
            counts, _ = count(tools, graph, Path(folder))
            symbols = call(tools.compiler[0].replace("gcc", "nm"), "-S", "net.o", folder=folder)
        for kernel, counted in zip(program.kernels, counts, strict=True):
            tally = estimate.tally(kernel.function, target, runs=True)
            ticks = program.ticks(kernel)
            runs.append(({kind: n * ticks for kind, n in tally.items()}, counted.instructions))
        size_of = {x: int(size, 16) for size, x in re.findall(r" (\w+) t (\w+)", symbols)}
        for function in program.functions:
            sizes.append((estimate.tally(function, target, runs=False), size_of[function.name]))
    return runs, sizes


def fitted(rows: Rows, present: dict[str, float]) -> dict[str, float]:
    """Weights of at least 0, with the least relative error. Small rows count for less."""
    tallies = np.array([[tally.get(kind, 0) for kind in present] for tally, _ in rows])
    totals, start = np.array([total for _, total in rows]), np.array([*present.values()])
    scales = 1 / (totals + np.median(totals))
    pulls = np.diag(PULL / np.maximum(start, 1))
    a, b = np.vstack([tallies * scales[:, None], pulls]), np.append(totals * scales, pulls @ start)
    weights = start.astype(float)
    for _ in range(2000):
        for index, column in enumerate(a.T):
            step = column @ (b - a @ weights) / (column @ column)
            weights[index] = max(0, weights[index] + step)
    return dict(zip(present, weights.round(2).tolist(), strict=True))


def main() -> None:
    networks = int(sys.argv[1]) if sys.argv[1:] else 24
    samples = [measured(name, networks) for name in estimate.FAMILIES]
    for part, table in enumerate((estimate.INSTRUCTIONS, estimate.BYTES)):
        columns = [
            fitted(rows[part], {kind: weights[number] for kind, weights in table.items()})
            for number, rows in enumerate(samples)
        ]
        print("{", *(f'    "{x}": {tuple(y[x] for y in columns)},' for x in table), "}", sep="\n")


if __name__ == "__main__":
    main()
