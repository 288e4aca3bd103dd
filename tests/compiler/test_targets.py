"""Every target's kernels equal the reference, and use the instructions they were written for."""

import re
from dataclasses import replace

import numpy as np
import pytest
from modern_graphs import modern_graph
from random_graphs import Grower, random_graph, random_input

from signbit import Model, SignbitError
from signbit.compiler.codegen import llvm, targets
from signbit.compiler.codegen.llvm_text import module_text
from signbit.compiler.plan.launches import Plan
from signbit.compiler.plan.program import generate
from signbit.graph import BYTE, INPUT, ops, reference

NAMES = [*targets.HOSTS, "scalar"]


@pytest.mark.parametrize("case", range(18))
@pytest.mark.parametrize("name", NAMES)
def test_random_networks_equal_the_reference(use_target, name, case):
    use_target(name)
    seed = 18 * NAMES.index(name) + case
    graph = random_graph(seed)
    x = random_input(graph, 1 if case % 7 == 0 else 11, seed)
    np.testing.assert_array_equal(Model(graph, threads=2)(x), reference.run(graph, x))


@pytest.mark.parametrize("case", range(5))
@pytest.mark.parametrize("name", NAMES)
def test_modern_networks_equal_the_reference(use_target, name, case):
    use_target(name)
    graph = modern_graph(5 * NAMES.index(name) + case)
    x = random_input(graph, 5 if case else 1)
    np.testing.assert_array_equal(Model(graph, threads=2)(x), reference.run(graph, x))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("inputs", [65_000, 70_000])
def test_counters_do_not_overflow(use_target, name, inputs):
    use_target(name)
    grower = Grower(0, (inputs,), None)
    graph = grower.draft.finish(grower.conv(grower.add(ops.Threshold.sign(inputs), INPUT), 64))
    first = graph.nodes[-1].op.values()[0].ravel().astype(np.float32)
    assert Model(graph)(np.stack([first, -first]))[:, 0].tolist() == [inputs, -inputs]


def paper_like():
    grower = Grower(0, (3, 8, 8), BYTE)
    x = grower.threshold(grower.conv(INPUT, 64, grower.same_window(INPUT)))
    return grower.draft.finish(grower.threshold(grower.conv(x, 64, grower.same_window(x))))


@pytest.mark.parametrize(
    ("name", "kernels", "instructions"),
    [
        ("avx512-vpopcntdq", ["byte dot", "popcount"], [r"vpopcntd\s.*zmm", r"vpdpbusd\s.*zmm"]),
        ("avx512", ["byte dot", "shuffle"], [r"vpshufb\s.*zmm", r"vpmaddubsw\s.*zmm"]),
        ("avx2", ["byte dot", "shuffle"], [r"vpshufb\s.*ymm", r"vpmaddubsw\s.*ymm"]),
        ("sse2", ["multiply", "popcount"], [r"[pr]xor|xorps", r"mulps"]),
        ("neon", ["multiply", "popcount"], [r"cnt\s+v\d+\.16b", r"uadalp", r"fmla"]),
    ],
)
def test_assembly_has_the_intended_instructions(name, kernels, instructions):
    target = targets.HOSTS[name]
    plan = Plan(paper_like(), target, 1)
    assert [launch.kernel for launch in plan.launches if launch.method] == kernels
    functions = [replace(kernel.function, exported=True) for kernel in generate(plan, True).kernels]
    assembly = llvm.assembly(module_text(functions, target), target)
    for pattern in instructions:
        assert re.search(pattern, assembly), pattern
    assert name != "sse2" or "ymm" not in assembly


def test_an_unknown_target_is_refused_with_the_choices(monkeypatch):
    best = targets.host().name
    monkeypatch.setenv(targets.OVERRIDE, "pentium")
    with pytest.raises(SignbitError, match=f"'pentium'.*{best}"):
        Model(paper_like())
