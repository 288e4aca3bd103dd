"""Bundles are as small and as quick as promised, and report their needs truly."""

import re
from dataclasses import replace

import numpy as np
import pytest
from device_graphs import chain, conv64, convnet
from instruction_counts import count, per_binary_multiply_add
from random_graphs import random_graph
from toolchains import call

from signbit import SignbitError, export
from signbit.export.footprint import parse_size
from signbit.graph import BYTE, Window, ops

MICROCONTROLLERS = ["cortex-m0", "cortex-m4", "cortex-m7", "cortex-m33", "riscv32"]

# Paints the stack below main, runs the model, and exits with 0 if the reported bytes were used.
STACK_PROBE = """
#include "net.h"
static uint8_t input[NET_INPUT_SIZE];
static float scores[NET_OUTPUT_SIZE];
static uint64_t workspace[NET_WORKSPACE_BYTES / 8];
int main(void)
{
    register volatile uint32_t *top __asm__("sp");
    uint32_t words = 4096;
    for (uint32_t i = 1; i <= words; i++) *(top - i) = 0xDEADBEEF;
    net_run(input, scores, workspace);
    while (*(top - words) == 0xDEADBEEF) words--;
    return !(REPORTED - 32 <= 4 * words && 4 * words <= REPORTED);
}
"""


@pytest.fixture(scope="module")
def small():
    return convnet((32,), (512,), (3, 16, 16))


def test_conv64_on_a_cortex_m4(toolchain, tmp_path):
    counts, needs = count(toolchain("cortex-m4"), conv64(), tmp_path)
    assert sum(each.multiply_adds for each in counts) == 158_017_536
    assert 0.1 < per_binary_multiply_add(counts) <= 0.2
    assert needs.flash < 1_000_000 and needs.ram < 24_000


@pytest.mark.parametrize("target", MICROCONTROLLERS)
def test_code_for_ten_layers(tmp_path, target):
    graph = convnet((32, 64, 64, 64), (256,), (3, 16, 16))
    assert sum(isinstance(node.op, ops.Conv) for node in graph.nodes) == 10
    assert export.write(graph, target, tmp_path).footprint.code < 20_000


@pytest.mark.parametrize(
    ("grid", "filters", "inputs"),
    [("bit", 1000, 500), ("bit", 256, 33), ("bit", 10, 1024), ("byte", 16, 99), ("float", 8, 99)],
)
def test_weights_stay_at_one_bit(tmp_path, grid, filters, inputs):
    def flash(taps):
        weights = np.ones((filters, inputs, 1, taps), bool)
        steps = [ops.Threshold.sign(inputs)] * (grid == "bit")
        steps += [ops.Conv(weights, Window((1, taps)))]
        graph = chain((inputs, taps), *steps, grid=BYTE if grid == "byte" else None)
        return export.write(graph, "cortex-m4", tmp_path).footprint.constants

    assert 8 * (flash(4) - flash(2)) == pytest.approx(2 * filters * inputs, rel=0.03)


@pytest.mark.parametrize("name", MICROCONTROLLERS)
def test_reported_flash_and_stack_are_the_real_ones(toolchain, tmp_path, name):
    tools, graph = toolchain(name), convnet((32,), (), (3, 4, 4))
    ends = (replace(graph.outputs[0], node=graph.nodes[4].name, labels=()),)
    graph = replace(graph, nodes=graph.nodes[:5], outputs=ends)  # floats' routines use stack
    needs = tools.export(graph, tmp_path).footprint
    sizes = call(tools.compiler[0].replace("gcc", "size"), "net.o", folder=tmp_path)
    assert sizes.splitlines()[1].split()[:3] == [str(needs.flash), "0", "0"]
    (tmp_path / "probe.c").write_text(STACK_PROBE)
    tools.run(tmp_path, "probe.c", "net.o", f"-DREPORTED={needs.stack}", "-w")


@pytest.mark.parametrize("target", ["c", "cortex-m4", "wasm"])
def test_limits_hold_to_the_byte(small, tmp_path, target):
    needs = export.write(small, target, tmp_path / "free").footprint
    export.write(small, target, tmp_path / "fits", flash=needs.flash, ram=needs.ram)
    with pytest.raises(SignbitError, match=r"flash, 1 more .* in 'dense1' \([\d,]+\)\.\n") as error:
        export.write(small, target, tmp_path / "no", flash=needs.flash - 1)
    assert "RAM" not in str(error.value)
    with pytest.raises(SignbitError, match=r"RAM, 1 more .* fullest in '\w+' \([\d,]+\)"):
        export.write(small, target, tmp_path / "no", ram=needs.ram - 1)
    assert not (tmp_path / "no").exists()


def test_a_refusal_names_every_layer_that_must_shrink(tmp_path):
    graph = convnet((32, 32), (), (3, 64, 64))
    with pytest.raises(SignbitError) as error:
        export.write(graph, "cortex-m4", tmp_path, ram="13K")
    assert {"conv1", "conv2"} <= set(re.findall(r"'(\w+)'", str(error.value)))


def test_buffers_are_reused(tmp_path):
    needs = export.write(random_graph(0), "cortex-m4", tmp_path).footprint
    assert needs.workspace <= 1.25 * max(layer.workspace for layer in needs.layers)


@pytest.mark.parametrize(
    ("text", "size"),
    [(0, 0), ("100", 100), ("32K", 32768), ("32kb", 32768), (" 1.5 MiB", 1572864), (None, None)],
)
def test_sizes(text, size):
    assert parse_size(text, "flash") == size


@pytest.mark.parametrize("text", ["", "K", "-1", -1, "1,024", "1e3", "9" * 400, "32 KB each"])
def test_what_is_no_size(text):
    with pytest.raises(SignbitError, match=r"flash limit .* 32K"):
        parse_size(text, "flash")
