"""Every mix of widths equals the reference on every target, and none runs on floats."""

import re
from dataclasses import replace

import numpy as np
import pytest
from device_graphs import chain
from mixed_graphs import BITS, MixedGrower, mixed_graph
from random_graphs import random_input

from signbit import Model
from signbit.compiler.codegen import llvm, targets
from signbit.compiler.codegen.llvm_text import module_text
from signbit.compiler.plan.launches import Plan
from signbit.compiler.plan.program import generate
from signbit.graph import BIT, BYTE, INT8, Grid, Window, ops, reference

NAMES = [*targets.HOSTS, "scalar"]
ALL_TARGETS = [
    *targets.HOSTS.values(),
    *(next(iter(by_abi.values())) for by_abi in targets.DEVICES.values()),
]


def assembly_of(plan):
    functions = [replace(kernel.function, exported=True) for kernel in generate(plan, True).kernels]
    return llvm.assembly(module_text(functions, plan.target), plan.target)


def layer(weight_bits, top, channels=64, filters=64):
    grid = Grid.of_width(weight_bits)
    shape = (filters, channels, 3, 3)
    codes = np.random.default_rng(0).integers(grid.levels, size=shape, dtype=np.uint8)
    conv = ops.Conv(codes, Window((3, 3)), grid=grid)
    return chain((channels, 8, 8), ops.Quantize(0, top), conv)


@pytest.mark.parametrize("case", range(9))
@pytest.mark.parametrize("name", NAMES)
def test_every_mix_equals_the_reference(use_target, name, case):
    use_target(name)
    graph = mixed_graph(9 * NAMES.index(name) + case)
    x = random_input(graph, 1 if case == 0 else 5)
    expected = reference.run(graph, x)
    assert len(np.unique(expected)) > 3
    np.testing.assert_array_equal(Model(graph, threads=2)(x), expected)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("top", "bound"), [(255, 128), (255, 64), (127, 128), (15, 7)])
def test_the_largest_sums_neither_saturate_nor_round_twice(use_target, name, top, bound):
    use_target(name)
    grid, inputs = Grid(-bound, bound - 1), 20_001
    codes = np.uint8([0, grid.levels - 1]).repeat(inputs).reshape(2, inputs, 1, 1)
    model = Model(chain((inputs,), ops.Quantize(0, top), ops.Conv(codes, grid=grid)))
    expected = np.float32([grid.low * top * inputs, grid.high * top * inputs])
    np.testing.assert_array_equal(model(np.full((1, inputs), 999, np.float32))[0], expected)


@pytest.mark.parametrize("target", ALL_TARGETS, ids=lambda target: target.name)
def test_no_layer_of_codes_runs_on_floats(target):
    for seed in range(9):
        for launch in Plan(mixed_graph(seed), target, 1).launches:
            if launch.method:
                shape = launch.method.shape
                is_binary = shape.weights == BIT and shape.source.grid in (BIT, BYTE)
                assert is_binary or launch.kernel not in ("multiply", "depthwise", "signed add")


@pytest.mark.parametrize(
    ("target", "weight_bits", "top", "kernel", "instruction"),
    [
        (targets.AVX512_POPCOUNT, 1, 3, "bit planes", r"vpopcntd\s.*zmm"),
        (targets.AVX2, 1, 3, "bit planes", r"vpshufb\s.*ymm"),
        (targets.NEON, "ternary", 3, "bit planes", r"cnt\s+v"),
        (targets.AVX512_VNNI, 8, 255, "byte dot", r"vpdpbusd\s.*zmm"),
        (targets.AVX2_VNNI, 8, 255, "byte dot", r"vpdpbusd\s.*ymm"),
        (targets.AVX2, 4, 15, "byte dot", "vpmaddubsw"),
        (targets.AVX2, 8, 255, "short dot", "vpmaddwd"),
        (targets.NEON_DOT, 8, 255, "byte dot", "sdot"),
        (targets.WASM, 8, 255, "short dot", "dot_i16x8_s"),
    ],
)
def test_the_chips_own_products_are_used(target, weight_bits, top, kernel, instruction):
    plan = Plan(layer(weight_bits, top), target, 1)
    assert [launch.kernel for launch in plan.launches if launch.method] == [kernel]
    assert re.search(instruction, assembly_of(plan))


@pytest.mark.parametrize("top", [3, 255])
@pytest.mark.parametrize("bits", BITS)
def test_a_weight_takes_its_width_in_flash(bits, top):
    plan = Plan(layer(bits, top), targets.DEVICES["cortex-m4"]["hard"], 1)
    least = 64 * 64 * 9 * Grid.of_width(bits).bits // 8
    assert least <= len(generate(plan, False).constants) <= least + 512


def test_a_shortcut_of_bytes_is_stored_as_bytes():
    grower = MixedGrower(0, (32, 4, 4), None)
    shortcut = grower.add(ops.Quantize(-INT8.low), "input")
    scaled = grower.standardized(shortcut, 0, 1)
    sums = grower.conv(grower.threshold(shortcut), 32, grower.same_window(shortcut))
    graph = grower.draft.finish(grower.add(ops.Add(), sums, scaled))
    stored = {place.name: place.storage.name for place in Plan(graph, targets.AVX2, 1).layouts}
    assert stored[shortcut] == "BYTES"
    assert scaled not in stored


@pytest.mark.parametrize("filters", [3, 8, 20])
def test_masks_stay_in_mask_registers_with_avx512(filters):
    # For vectors narrower than 512 bits, LLVM 22 can emit a vmovmsk of a register past the 16th,
    # which has no encoding.
    grower = MixedGrower(0, (8, 6, 6), BYTE)
    x = grower.conv("input", filters, grower.same_window("input"))
    codes = grower.add(ops.Quantize(0, 3), x)
    x = grower.layer(codes, (1, 0), 1, filters, grower.same_window(codes))
    plan = Plan(
        grower.draft.finish(grower.conv(grower.threshold(x), 9)), targets.AVX512_POPCOUNT, 8
    )
    assert "vmovmsk" not in assembly_of(plan)
