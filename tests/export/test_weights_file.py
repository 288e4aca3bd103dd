"""Firmware takes the weights of another training of its network, and no other file."""

import functools
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from device_graphs import chain
from sound_models import window_graph

import signbit
from signbit import export
from signbit.columns import Column
from signbit.graph import ops, reference
from signbit.graph.stream import FrontEnd, Sliding

OK, MISALIGNED, DAMAGED, OF_ANOTHER_NETWORK = range(4)
SAMPLE = np.random.default_rng(0).integers(256, size=(1, 2, 6, 6), dtype=np.uint8)

# For each file in turn, it prints the status of loading it and then the scores.
_PROGRAM = """
#include "net.h"
int putchar(int);
static void print(const void *bytes, uint32_t count)
{{
    for (uint32_t i = 0; i < count; i++) {{
        putchar("0123456789abcdef"[((const uint8_t *)bytes)[i] >> 4]);
        putchar("0123456789abcdef"[((const uint8_t *)bytes)[i] & 15]);
    }}
}}
static const uint8_t input[] = {{{sample}}};
static float scores[NET_OUTPUT_SIZE];
static uint64_t workspace[NET_WORKSPACE_BYTES / 8];
static net_weights weights;
static void load(const uint8_t *file, uint32_t size)
{{
    const uint8_t status = (uint8_t)net_load_weights(&weights, file, size);
    net_run_with(weights, input, scores, workspace);
    print(&status, 1);
    print(scores, sizeof scores);
    putchar(10);
}}
{files}
int main(void) {{ {loads} return 0; }}
"""


@functools.cache
def trained(seed, bits=1, classes="abc"):
    """Seed 0 is left as it starts, with parameters that are the same in every channel."""
    torch.manual_seed(seed)
    layers = torch.nn.Conv2d(2, 8, 3), torch.nn.Conv2d(8, 8, 3, padding=1)
    blocks = [(layer, torch.nn.BatchNorm2d(8), torch.nn.ReLU()) for layer in layers]
    floats = torch.nn.Sequential(*sum(blocks, ()), torch.nn.Flatten(), torch.nn.Linear(128, 3))
    x = torch.randint(256, (16, 2, 6, 6), dtype=torch.uint8)
    net = signbit.binarize(floats, weight_bits=bits, input_bits=bits, end_bits=8)
    optimizer = signbit.optim.Adam(net.parameters(), lr=0.05 * seed + 1e-30)
    for _ in range(3 + 2 * seed):
        optimizer.zero_grad()
        signbit.nn.SquaredHingeLoss()(net(x.float()), torch.arange(16) % 3).backward()
        optimizer.step()
    signbit.nn.calibrate_batch_norm(net, x)
    return signbit.freeze(net, x).graph.labelled(tuple(classes))


def weights_of(graph, tools, folder):
    export.write(graph, tools.target, folder, float_abi=tools.float_abi, updatable=True)
    return (folder / "net.weights").read_bytes()


def c_array(name, content):
    values = ", ".join(map(str, content))
    return f"__attribute__((aligned(64))) static const uint8_t {name}[] = {{{values}}};"


def loaded(tools, folder, graph, files, offset=0):
    """The statuses, and the scores after each, in firmware that was built for `graph`."""
    weights_of(graph, tools, folder)
    arrays = (c_array(f"file{number}", bytes(offset) + file) for number, file in enumerate(files))
    loads = (f"load(file{number} + {offset}, {len(file)});" for number, file in enumerate(files))
    sample = ", ".join(map(str, SAMPLE.ravel()))
    program = _PROGRAM.format(sample=sample, files="\n".join(arrays), loads=" ".join(loads))
    (folder / "main.c").write_text(program)
    printed = tools.run(folder, "main.c", "net.c" if tools.target == "c" else "net.o")
    lines = list(map(bytes.fromhex, printed.split()))
    return [line[0] for line in lines], [np.frombuffer(line[1:], "<f4").tolist() for line in lines]


def scores_of(graph):
    return reference.run(graph, SAMPLE)[0].tolist()


@pytest.mark.parametrize(
    ("name", "bits"),
    [("c", 1), ("cortex-m4", 8), ("riscv32", 2), ("x86-64", 8)],
)
def test_other_trainings_fit(toolchain, tmp_path, name, bits):
    tools, graphs = toolchain(name), [trained(seed, bits) for seed in range(3)]
    files = [weights_of(graph, tools, tmp_path / "new") for graph in graphs[1:]]
    statuses, scores = loaded(tools, tmp_path, graphs[0], [b"nothing", *files])
    assert statuses == [DAMAGED, OK, OK]
    assert scores == list(map(scores_of, graphs)) and scores[0] != scores[1] != scores[2]


def test_a_refused_file_leaves_the_weights_as_they_were(toolchain, tmp_path):
    tools, old, new = toolchain("c"), trained(1), trained(2)
    good, again = (weights_of(graph, tools, tmp_path / "new") for graph in (new, old))
    assert zlib.crc32(good[:-4]).to_bytes(4, "little") == good[-4:]

    def flipped(at):
        return again[:at] + bytes([again[at] ^ 1]) + again[at + 1 :]

    damaged = [again[:-1], again[:10], b"\xff" * len(again), *map(flipped, (0, 20, len(again) - 1))]
    foreign = [
        weights_of(trained(1, bits=2), tools, tmp_path / "new"),
        weights_of(trained(1, classes="bac"), tools, tmp_path / "new"),
        weights_of(old, toolchain("cortex-m4"), tmp_path / "new"),
    ]
    erased_flash = b"\xff" * 100
    statuses, scores = loaded(tools, tmp_path, old, [good + erased_flash, *damaged, *foreign])
    assert statuses == [OK] + [DAMAGED] * len(damaged) + [OF_ANOTHER_NETWORK] * len(foreign)
    assert all(each == scores_of(new) for each in scores)
    assert loaded(tools, tmp_path, old, [good], offset=2) == ([MISALIGNED], [scores_of(old)])


def test_a_library_takes_the_same_file(run, tmp_path):
    signbit.Model(trained(1)).save(tmp_path / "model")
    status, out, _ = run("export model --target nrf52840 --updatable --library --out library")
    bundle = export.write(trained(1), "cortex-m4", "plain", updatable=True)
    assert status == 0 and bundle.signature in out
    assert (tmp_path / "library/net.weights").read_bytes() == (
        tmp_path / "plain/net.weights"
    ).read_bytes()


def test_the_signature_covers_what_stays_in_the_firmware(tmp_path):
    front_end, sliding = FrontEnd(8000, 256, 160, 20), Sliding(2, smoothing=3, margin=5.0)
    graphs = [
        window_graph((20, 6), sliding, front_end),
        window_graph((20, 6), replace(sliding, margin=4.0), front_end),
        window_graph((20, 6), sliding, replace(front_end, rate=16000)),
        chain((3,), ops.Clamp(0.0)),
        chain((3,), ops.Clamp(1.0)),
        chain((3,), ops.Clamp(1.0), columns=("x", "y", "z")),
    ]
    pixels = replace(graphs[3].inputs[0], pixels=(0.0, 1.0))
    graphs.append(replace(graphs[3], inputs=(pixels,)))
    signatures = {export.write(x, "c", tmp_path, updatable=True).signature for x in graphs}
    assert len(signatures) == len(graphs)


def test_a_stream_uses_its_weights(toolchain, tmp_path):
    tools, old = toolchain("c"), window_graph((3, 8), Sliding(8))
    flat, dense = old.nodes
    swapped = replace(dense, op=replace(dense.op, weights=dense.op.weights[::-1]))
    new = replace(old, nodes=(flat, swapped))
    weights_of(old, tools, tmp_path)
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "net.h"
        {c_array("file", weights_of(new, tools, tmp_path / "new"))}
        static net_stream streams[2];
        int main(void) {{
            const int status = net_load_weights(&streams[1].weights, file, sizeof file);
            for (uint8_t i = 0; i < 16; i++) {{
                net_stream_push(&streams[i % 2], (uint8_t[]){{i / 2, 9, 200}});
            }}
            printf("%g %g", streams[0].scores[0], streams[1].scores[0]);
            return status;
        }}""")
    window = np.uint8([[range(8), [9] * 8, [200] * 8]])
    expected = [reference.run(graph, window)[0, 0] for graph in (old, new)]
    assert list(map(float, tools.run(tmp_path, "main.c", "net.c").split())) == expected
    assert expected[0] != expected[1]


def test_a_table_s_missing_cells_come_with_the_weights(toolchain, tmp_path):
    def table(fill):
        graph = chain((3,), ops.Clamp(0.0), columns=("x", "x is missing", "y"))
        columns = Column("x", fill=fill, has_gaps=True), Column("y", fill=-fill)
        return replace(graph, inputs=(replace(graph.inputs[0], table=columns),))

    tools = toolchain("c")
    weights_of(table(1.5), tools, tmp_path)
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "net.h"
        {c_array("file", weights_of(table(7), tools, tmp_path / "new"))}
        int main(void) {{
            net_weights weights = {{0}};
            float row[NET_INPUT_SIZE];
            for (int i = 0; i < 2; i++) {{
                net_empty_row(weights, row);
                printf("%g %g %g ", row[0], row[1], row[2]);
                net_load_weights(&weights, file, sizeof file);
            }}
        }}""")
    assert tools.run(tmp_path, "main.c", "net.c") == "1.5 1 -1.5 7 1 -7 "
    assert "EMPTY_ROW" not in (tmp_path / "net.h").read_text()
