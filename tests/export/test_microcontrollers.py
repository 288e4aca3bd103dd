"""The microcontrollers' kernels, fixed point and schedule are exact, and as cheap as promised."""

import functools
import itertools
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from device_graphs import chain
from instruction_counts import count
from mixed_graphs import BITS, MixedGrower
from random_graphs import random_input
from small_networks import small_network
from toolchains import assert_agree, call

from signbit import export
from signbit.compiler.codegen.chips import find_chip
from signbit.compiler.kernels import methods
from signbit.compiler.kernels.requantize import FloatOps, Misses, Requantize
from signbit.compiler.plan.launches import Plan
from signbit.compiler.plan.program import generate
from signbit.graph import BYTE, INPUT, INT16, Draft, Grid, Tensor, Window, ops

CHIPS = ["cortex-m0", "cortex-m4", "cortex-m55", "riscv32"]
STAGED = [method for method in methods.METHODS if issubclass(method, methods.StagedMethod)]


def plan_for(graph, chip="cortex-m4"):
    return Plan(graph, find_chip(chip).target, 1)


def settlers(graph):
    requantized = (x.op for x in plan_for(graph).graph.nodes if isinstance(x.op, Requantize))
    return [type(op.settle) for op in requantized]


@functools.cache
def tiny(shape, widths):
    path = Path(__file__).parents[2] / "benchmarks" / "tiny_networks.py"
    return runpy.run_path(str(path))["frozen"](shape, widths)


@pytest.mark.parametrize(
    ("chip", "seed"), [*zip(CHIPS * 2, (3, 11, 19, 23, 25, 26, 29, 1), strict=True)]
)
def test_small_networks_are_exact_and_their_needs_predicted(toolchain, tmp_path, chip, seed):
    graph = small_network(seed)
    counts, needs = count(toolchain(chip), graph, tmp_path)
    quick = export.measure(graph, chip, exact=False)
    assert quick.instructions == pytest.approx(sum(x.instructions for x in counts), rel=0.2)
    assert quick.flash == pytest.approx(needs.flash, rel=0.15)
    assert quick.ram == pytest.approx(needs.ram, abs=512)  # the stack depends on LLVM


def layers_for(method, target):
    """Layers that a method accepts, round the sizes of its tiles, with each kind of tail."""
    shapes = [(3, 5, 3), (8, 7, 1), (12, 33, 3), (16, 32, 2), (40, 64, 3), (33, 31, 5)]
    for number, (channels, filters, size) in enumerate(shapes):
        grower = MixedGrower(number, (channels, 4 + number % 2, 7), BYTE)
        window = Window((size, size), (1, 1 + number % 2), before=(size // 2, 1), after=(1, 1))
        filters, groups = (channels, channels) if "depthwise" in method.name else (filters, 1)
        inputs = [grower.codes(INPUT, 8), grower.codes(INPUT, 2), (grower.threshold(INPUT), (1, 0))]
        turned = BITS[number + 3 :] + BITS[: number + 3]
        for (x, scaling), bits in itertools.product(inputs, turned):
            sums = grower.layer(x, scaling, bits, filters, window, groups)
            grids = grower.tensor(x), window, filters, groups, grower.draft.nodes[sums].op.grid
            if method.accepts(target, methods.ConvShape(*grids, True, total_bits=24)):
                if number % 3 == 0:
                    sums = grower.add(ops.MaxPool(grower.tiling_window(sums)), sums)
                yield grower.draft.finish(grower.threshold(sums) if number % 2 else sums)
                break


@pytest.mark.parametrize("method", STAGED, ids=lambda method: method.__name__)
def test_each_staged_method(toolchain, tmp_path, monkeypatch, method):
    needs = getattr(method, "special", None)
    has_vectors = method.name in ("byte counts", "sliding depthwise", "vector dot")
    chips = ["cortex-m55"] * has_vectors + {None: ["c"], "vector_dot": []}.get(needs, ["cortex-m4"])
    graphs = {chip: list(layers_for(method, find_chip(chip).target)) for chip in chips}
    monkeypatch.setattr(methods, "choose", method)
    for chip in chips:
        assert len(graphs[chip]) >= 2
        assert_agree(toolchain(chip), tmp_path / chip, graphs[chip])


@pytest.mark.parametrize("chip", ["cortex-m4", "cortex-m55"])
def test_the_largest_sums_do_not_overflow(toolchain, tmp_path, chip):
    graphs, batches = [], []
    for inputs in (258, 259, 1100):  # two filters share a sum of up to 24 bits
        codes = np.uint8([0, 254, 254, 0, 254, 254]).repeat(inputs).reshape(6, inputs, 1, 1)
        graphs.append(chain((inputs, 2), ops.Conv(codes, grid=Grid.of_width(8)), grid=BYTE))
        batches.append(np.full((1, inputs, 2), 255, np.uint8))
    assert_agree(toolchain(chip), tmp_path, graphs, batches)


def test_a_line_gives_the_floats_code_for_every_input(toolchain, tmp_path):
    scales = np.float32([0.0041, -0.0093, 2**-7, 0])
    steps = [ops.Affine(scales, np.float32([903.3, 1020.7, 900, 909])), ops.Clamp(910.0)]
    steps += [ops.Affine(np.full(4, 0.937, np.float32), np.full(4, -843.3, np.float32))]
    graph = chain((4, 2**16), *steps, ops.Quantize(), grid=INT16)
    assert settlers(graph) == [Misses]
    every = np.arange(INT16.low, INT16.high + 1, dtype=np.int16)
    assert_agree(toolchain("c"), tmp_path, [graph], [np.tile(every, (1, 4, 1))])


@pytest.mark.parametrize("last", [ops.Quantize(128), ops.Threshold.sign(3), "three thresholds"])
@pytest.mark.parametrize(("chip", "step"), [("c", 1), ("cortex-m0", 8)])
def test_a_bent_sum_gives_the_floats_code_for_every_pair(toolchain, tmp_path, chip, step, last):
    if isinstance(last, str):
        last = ops.Threshold(np.float32([[-0.5, 10, 20.5]] * 3), np.array([False, True, False]))
    draft, sides = Draft(Tensor((6, 2**16 // step**2), BYTE)), []
    # The first channel meets ties all the time.
    for side, (scales, offset) in enumerate([([0.5, 0.7, -1.1], -60), ([0.25, -0.3, 0.1], 7)]):
        picked = np.eye(6, dtype=np.uint8)[3 * side : 3 * side + 3, :, None, None]
        x = draft.add("side", ops.Conv(picked, grid=Grid(0, 1)), INPUT)
        sides.append(
            draft.add("scale", ops.Affine(np.float32(scales), np.float32([offset] * 3)), x)
        )
    x = draft.add(
        "bend", ops.PRelu(np.float32([0.5, -0.3, 1.7])), draft.add("add", ops.Add(), *sides)
    )
    graph = draft.finish(draft.add("codes", last, x))
    assert settlers(graph) == [FloatOps]
    pairs = np.uint8(np.mgrid[:256:step, :256:step]).reshape(2, -1).repeat(3, axis=0)
    assert_agree(toolchain(chip), tmp_path, [graph], [pairs[None]])


@pytest.mark.parametrize("first", ["quantised", "as it comes"])
def test_int16_measurements_meet_no_float(toolchain, tmp_path, first):
    grower = MixedGrower(0, (6, 40), INT16)
    grower.values[INPUT] = random_input(grower, 3).astype(np.float32) * 100
    x, scaling = grower.codes(INPUT, 8) if first == "quantised" else (INPUT, (1, 0))
    x = grower.layer(x, scaling, 1, 16, grower.same_window(x))
    x = grower.add(ops.Clamp(0.0), grower.standardized(x, 0, 1))
    x, scaling = grower.codes(grower.add(ops.MaxPool(grower.tiling_window(x)), x), 8)
    graph = grower.draft.finish(grower.layer(grower.flatten(x), scaling, 4, 5, Window()))
    batch = np.random.default_rng(0).integers(-(2**15), 2**15, (3, 6, 40), np.int16)
    assert_agree(toolchain("cortex-m0"), tmp_path, [graph], [batch])
    assert "const int16_t *input" in (tmp_path / "net0.h").read_text()
    needed = call("arm-none-eabi-nm", "-u", "net0.o", folder=tmp_path).split()
    assert {name for name in needed if "_f" in name or "2f" in name} == {"__aeabi_i2f"}  # scores


def test_like_layers_share_their_code():
    def code(layers):
        grower = MixedGrower(0, (32, 6, 6), BYTE)
        x = grower.threshold(INPUT)
        for _ in range(layers):
            x = grower.threshold(grower.conv(x, 32, grower.same_window(x), pad_value=0))
        return export.measure(grower.draft.finish(x), "cortex-m4").code

    assert code(7) - code(3) < 4 * 200


@pytest.mark.parametrize("bits", [1, 2, 3, 8])
def test_a_depthwise_weight_takes_its_width(bits):
    def constants(taps):
        grid, window = Grid.of_width(bits), Window((1, taps))
        conv = ops.Conv(np.zeros((64, 1, 1, taps), np.uint8), window, 64, grid=grid)
        signs = [ops.Threshold.sign(64)] * (bits == 1)
        return generate(plan_for(chain((64, 20), *signs, conv, grid=BYTE)), False).constants.size

    assert 8 * (constants(13) - constants(9)) == 4 * 64 * bits


@pytest.mark.parametrize(
    ("shape", "widths", "most"),
    [
        ("resnet8", "int8", 28_000),
        ("resnet8", "binary", 14_000),
        ("ds-cnn", "int8", 9_500),
        ("ds-cnn", "binary", 4_000),
    ],
)
def test_the_ram_of_mlperf_tiny(shape, widths, most):
    assert export.measure(tiny(shape, widths), "cortex-m4", exact=False).ram < most


@pytest.mark.parametrize(
    ("chip", "widths", "most"),
    [
        ("cortex-m4", "int8", 0.5 * 7.84e6),
        ("cortex-m4", "binary", 0.17 * 7.84e6),
        ("cortex-m55", "int8", 0.8 * 2.14e6),
        ("cortex-m55", "binary", 0.3 * 2.14e6),
    ],
)
def test_keyword_spotting_beside_cmsis_nn(toolchain, tmp_path, chip, widths, most):
    counts, needs = count(toolchain(chip), tiny("ds-cnn", widths), tmp_path)
    assert sum(each.instructions for each in counts) < most
    assert widths == "int8" or needs.flash < 16_000


@pytest.mark.parametrize("seed", [1, 3, 11])
def test_updatable_code_suits_other_weights(tmp_path, seed):
    def retrained(op):
        if isinstance(op, ops.Threshold):
            return replace(op, flips=np.zeros_like(op.flips))
        return replace(op, weights=op.weights // 4) if getattr(op, "groups", 0) == 1 else op

    graph = small_network(seed)
    other = replace(graph, nodes=tuple(replace(x, op=retrained(x.op)) for x in graph.nodes))
    first, second = (
        export.write(each, "cortex-m4", tmp_path, updatable=True) for each in (graph, other)
    )
    assert first.signature == second.signature
