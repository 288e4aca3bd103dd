"""Small models for sound and series, with random weights, and programs that stream into them."""

import json
from dataclasses import replace

import numpy as np
from toolchains import call

from signbit.graph import BYTE, INPUT, Draft, Input, Output, Tensor, ops

_C_DRIVER = """
#include "net.h"
int putchar(int);
static void print(const void *bytes, uint32_t count)
{{
    for (uint32_t i = 0; i < count; i++) {{
        putchar("0123456789abcdef"[((const uint8_t *)bytes)[i] >> 4]);
        putchar("0123456789abcdef"[((const uint8_t *)bytes)[i] & 15]);
    }}
}}
static const {type} samples[]{row} = {{{values}}};
static net_stream stream;
int main(void)
{{
    for (int32_t i = 0; i < {count}; i++) {{
        const int32_t index = net_stream_push(&stream, samples[i]);
        if (index >= 0) {{
            const int32_t position = i + 1 > NET_STREAM_DELAY ? i + 1 - NET_STREAM_DELAY : 0;
            print(&position, 4);
            print(&index, 4);
            print(stream.scores, sizeof stream.scores);
            putchar(10);
        }}
    }}
    return 0;
}}
"""
# Two streams take turns, which shows that they share no state.
_NODE_DRIVER = """
const model = await (await import("./net.mjs")).load();
const [samples, stream, other] = [{array}.from({values}), model.stream(), model.stream()];
for (let start = 0; start < samples.length; start += {piece}) {{
  other.push(samples.slice(0, {piece}));
  for (const {{ position, index, scores }} of stream.push(samples.slice(start, start + {piece}))) {{
    const parts = [Int32Array.of(position, index), scores].map((x) => Buffer.from(x.buffer));
    console.log(Buffer.concat(parts).toString("hex"));
  }}
}}
"""


def window_graph(shape, sliding, front_end=None, classes=4, grid=BYTE):
    """One dense layer of signs that cancel in each score, so that every class leads at times."""
    size, random = shape[0] * shape[1], np.random.default_rng(0)
    signs = np.stack([random.permutation(size) < size // 2 for _ in range(classes)])
    draft = Draft(Input(INPUT, Tensor(shape, grid)))
    flat = draft.add("flat", ops.Reshape((size,)), INPUT)
    scores = draft.add("dense", ops.Conv(signs[:, :, None, None]), flat)
    graph = draft.finish(Output("scores", scores, labels=tuple("abcdefgh"[:classes])))
    return replace(graph, inputs=(replace(graph.inputs[0], sliding=sliding, front_end=front_end),))


def as_rows(reports):
    return [(each.position, each.index, each.scores.tolist()) for each in reports]


def streamed(toolchain, graph, samples, folder, options=()):
    """What a bundle reports, in the form of `as_rows`."""
    bundle = toolchain.export(graph, folder)
    c_type, array = {
        "int16": ("int16_t", "Int16Array"),
        "uint8": ("uint8_t", "Uint8Array"),
        "float32": ("float", "Float32Array"),
    }[samples.dtype.name]
    if toolchain.target == "wasm":
        values, piece = samples.ravel().tolist(), 37 * samples[0].size
        driver = _NODE_DRIVER.format(array=array, values=values, piece=piece)
        (folder / "driver.mjs").write_text(driver)
        printed = call(*toolchain.emulator, "driver.mjs", folder=folder)
    else:
        values = json.dumps(samples.tolist())[1:-1].translate(str.maketrans("[]", "{}"))
        row = f"[{samples.shape[1]}]" if samples.ndim > 1 else ""
        driver = _C_DRIVER.format(type=c_type, row=row, values=values, count=len(samples))
        (folder / "driver.c").write_text(driver)
        printed = toolchain.run(folder, "driver.c", bundle.files[0], options=options)
    return [
        (*np.frombuffer(line[:8], "<i4").tolist(), np.frombuffer(line[8:], "<f4").tolist())
        for line in map(bytes.fromhex, printed.split())
    ]
