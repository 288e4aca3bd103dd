"""Bundles linked by real toolchains give the reference's scores, here or under emulation."""

import re
from importlib import resources

import numpy as np
import pytest
from device_graphs import chain, convnet
from mixed_graphs import mixed_graph
from modern_graphs import modern_graph
from random_graphs import Grower, random_graph, random_input
from toolchains import STRICT, TOOLCHAINS, assert_agree, call

import signbit
from signbit.compiler.codegen import targets
from signbit.graph import BYTE, INPUT, Window, ops, reference

MAIN = list(targets.DEVICES)
OTHERS = [name for name in TOOLCHAINS if name not in MAIN]


def residual_series(seed):
    grower = Grower(seed, (3, 21), None)
    x = grower.binary_block(grower.residual_block(grower.quantized(INPUT)))
    return grower.draft.finish(grower.affine(grower.conv(grower.flatten(x), 7)))


@pytest.mark.parametrize("name", MAIN)
def test_random_networks_and_the_self_test(toolchain, tmp_path, name):
    first = 3 * MAIN.index(name)
    graphs = [residual_series(first), *map(random_graph, range(first, first + 3))]
    bundles = assert_agree(toolchain(name), tmp_path, graphs)
    toolchain(name).self_test(tmp_path, bundles[first % 4])


@pytest.mark.parametrize("name", MAIN)
def test_every_mix_of_widths(toolchain, tmp_path, name):
    first = 9 * MAIN.index(name)
    graphs = [mixed_graph(seed) for seed in range(first, first + 9)]
    bundles = assert_agree(toolchain(name), tmp_path, graphs, [random_input(x, 2) for x in graphs])
    toolchain(name).self_test(tmp_path, bundles[first % 7])


@pytest.mark.parametrize("name", MAIN)
def test_modern_networks(toolchain, tmp_path, name):
    first = 100 + 3 * MAIN.index(name)
    assert_agree(toolchain(name), tmp_path, map(modern_graph, range(first, first + 3)))


@pytest.mark.parametrize("first", [100, 108])
def test_more_random_networks_under_the_sanitizers(toolchain, tmp_path, first):
    assert_agree(toolchain("c"), tmp_path, map(random_graph, range(first, first + 8)))


@pytest.mark.parametrize("name", OTHERS)
def test_other_float_abis_and_boards(toolchain, tmp_path, name):
    assert_agree(toolchain(name), tmp_path, [convnet((32,), (32,), (3, 8, 8))])


@pytest.mark.parametrize("name", MAIN)
def test_a_trained_network(toolchain, tmp_path, mnist_model, name):
    with np.load(resources.files("signbit") / "demo" / "mnist_sample.npz") as sample:
        x, y = sample["x_test"][:20].reshape(-1, 1, 28, 28), sample["y_test"][:20]
    graph = signbit.load(mnist_model).graph
    assert (reference.run(graph, x).argmax(1) == y).mean() > 0.8
    assert_agree(toolchain(name), tmp_path, [graph], [x])


@pytest.mark.parametrize("name", ["c", "c-on-cortex-m4", "cortex-m4", "riscv32", "armv7", "wasm"])
def test_zeros_and_rounding(toolchain, tmp_path, name):
    rng = np.random.default_rng(0)
    affine = ops.Affine(*rng.normal(size=(2, 99)).astype(np.float32))  # which must not be fused
    graphs = [
        chain((4,), ops.Threshold.sign(4)),
        chain((99,), affine),
        chain((6,), ops.Quantize(9)),
    ]
    batches = [[-1, 0.0, -0.0, 1e-30], rng.normal(size=99), [0.5, 1.5, -2.5, 0.51, 1e30, -1e30]]
    assert_agree(toolchain(name), tmp_path, graphs, [np.float32([x]) for x in batches])


@pytest.mark.parametrize("options", [["-std=gnu99"], ["-ffast-math"]])
def test_c_rounds_as_written_whatever_the_options(toolchain, tmp_path, options):
    graph = chain((8,), ops.Affine(*np.float32([[1 / 3] * 8, [0.1] * 8])), ops.Quantize(128))
    tools = toolchain("c")
    bundle = tools.export(graph, tmp_path)
    flags = ["-O3", "-march=native", *options]
    assert "passed" in tools.self_test(tmp_path, bundle, *flags)


@pytest.mark.parametrize("name", ["c", "cortex-m0", "riscv32", "aarch64", "wasm"])
def test_real_sums_need_no_maths_library(toolchain, tmp_path, name):
    weights = np.random.default_rng(0).normal(size=(11, 3, 1, 1)).astype(np.float32)
    steps = (ops.AvgPool(Window((3, 3))), ops.Conv(weights))
    graphs = [
        chain((3, 5, 6), *steps, op)
        for op in (ops.Softmax(), ops.Softmax(True), ops.Sigmoid(), ops.Tanh())
    ]
    graphs.append(chain((3, 5, 6), *steps, ops.Sigmoid(), ops.Sqrt(), ops.Reciprocal()))
    bundles = assert_agree(toolchain(name), tmp_path, graphs, rtol=1e-5, atol=1e-6)
    toolchain(name).self_test(tmp_path, bundles[0])


def test_counts_at_their_extremes(toolchain, tmp_path):
    """Inputs of one sign, of each half, and equal and opposite to a filter, round each size."""
    graphs, batches = [], []
    for inputs in (1, 15, 16, 31, 32, 33, 63, 64, 257, 258, 1023, 1024, 4096, 5500, 70_000):
        weights = np.random.default_rng(inputs).random((32, inputs, 1, 1)) < 0.5
        half = np.arange(inputs) < inputs // 2
        weights[:3, :, 0, 0] = [half | True, half & False, half]
        signs = np.vstack([weights[:4, :, 0, 0], ~weights[2:4, :, 0, 0]])
        threshold = ops.Threshold(np.full(inputs, 128, np.float32), np.zeros(inputs, bool))
        graphs += [chain((inputs,), threshold, ops.Conv(weights), grid=BYTE)]
        batches += [signs * np.uint8(255)]
        if inputs in (1, 257, 258, 5500):
            graphs += [chain((inputs,), ops.Conv(weights[:9]), grid=BYTE)]
            batches += batches[-1:]
    assert_agree(toolchain("cortex-m4"), tmp_path, graphs, batches)


@pytest.mark.parametrize("name", ["c", "cortex-m4", "wasm"])
def test_a_model_with_no_constants(toolchain, tmp_path, name):
    assert_agree(toolchain(name), tmp_path, [chain((2, 3), ops.Reshape((6,)), grid=BYTE)])


@pytest.mark.parametrize("name", ["c", "cortex-m4", "riscv32", "wasm"])
def test_the_self_test_fails_on_other_weights(toolchain, tmp_path, name):
    tools = toolchain(name)
    weights = np.random.default_rng(0).random((2, 5, 40, 1, 1)) < 0.5
    bundle, other = (
        tools.export(chain((40,), ops.Conv(each), grid=BYTE), tmp_path / str(number))
        for number, each in enumerate(weights)
    )
    bundle.files[0].write_bytes(other.files[0].read_bytes())
    with pytest.raises(AssertionError, match="node gave 1" if name == "wasm" else "gave 2"):
        tools.self_test(tmp_path / "0", bundle)


@pytest.mark.parametrize("name", [name for name in MAIN if name != "wasm"])
def test_objects_have_one_symbol_no_state_and_no_library(toolchain, tmp_path, name):
    tools = toolchain(name)
    tools.export(residual_series(2), tmp_path)
    if name == "c":
        call(
            "gcc",
            *STRICT,
            "-O2",
            "-Wconversion",
            "-Wcast-qual",
            "-ffreestanding",
            "-c",
            "net.c",
            folder=tmp_path,
        )
    listing = call(tools.compiler[0].replace("gcc", "nm"), "net.o", folder=tmp_path)
    symbols = [tuple(line.split()[-2:]) for line in listing.splitlines()]
    others = {(kind, symbol) for kind, symbol in symbols if kind not in "tr"}
    support = {
        each
        for each in others
        if re.fullmatch(r"U __(aeabi_(?!mem).*|\w+[sd][fi]\d?)", " ".join(each))
    }
    assert others - support == {("T", "net_run")}
    if "linux" in tools.compiler[0]:
        call(tools.compiler[0], "-shared", "-Wl,-z,text,--fatal-warnings", "net.o", folder=tmp_path)


@pytest.mark.parametrize("name", ["cortex-m0", "cortex-m4", "cortex-m4-softfp", "cortex-m33"])
def test_the_example_links_with_newlib(toolchain, missing, tmp_path, name):
    tools = toolchain(name)
    if "/" not in call(*tools.compiler, "-print-file-name=libc.a", folder=tmp_path):
        missing("newlib")
    tools.export(chain((4,), ops.Clamp(0.0)), tmp_path)
    sources = ("-DNET_SELF_TEST", "net_example.c", "net.o")
    call(*tools.compiler, *STRICT, "--specs=nosys.specs", *sources, folder=tmp_path)
    assert b"self-test passed" in (tmp_path / "a.out").read_bytes()


def test_aarch64_leaves_the_platform_register_alone(toolchain, tmp_path):
    toolchain("aarch64").export(convnet((64, 128), (64,)), tmp_path)
    listing = call("aarch64-linux-gnu-objdump", "-d", "net.o", folder=tmp_path)
    registers = set(re.findall(r"\b[xw](\d+)\b", listing))
    assert {"17", "19"} <= registers and "18" not in registers


@pytest.mark.parametrize("name", ["c", "x86-64"])
def test_a_build_of_every_source_keeps_its_own_main(toolchain, tmp_path, name):
    """Arduino's main lies in a library, so any other main takes its place with no warning."""
    tools, sketch = toolchain(name), tmp_path / "sketch"
    tools.export(chain((4,), ops.Clamp(0.0)), sketch)
    (tmp_path / "core.c").write_text('#include <stdio.h>\nint main(void) { puts("sketch"); }\n')
    call(*tools.compiler, "-c", "core.c", folder=tmp_path)
    call("ar", "rcs", "core.a", "core.o", folder=tmp_path)
    assert tools.run(tmp_path, *sketch.glob("*.[co]"), "core.a") == "sketch\n"
