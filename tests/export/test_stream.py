"""A bundle's stream reports what Python's does, from the samples on."""

import numpy as np
import pytest
from sound_models import as_rows, streamed, window_graph

import signbit
from signbit.graph import BYTE
from signbit.graph.stream import FrontEnd, Sliding

SLIDING = Sliding(stride=2, smoothing=3, margin=5.0, pause=1, quiet=(3,))
SOUND = window_graph((20, 6), SLIDING, FrontEnd(8000, 256, 160, 20))


def bursts(length):
    """Noise at every level from none to clipping."""
    random = np.random.default_rng(1)
    levels = 10 ** random.uniform(-1, 5, length // 500).repeat(500)
    return (random.standard_normal(length) * levels).clip(-32768, 32767).astype(np.int16)


def check(toolchain, graph, samples, folder):
    expected = as_rows(signbit.Model(graph, threads=1).stream().push(samples))
    assert len(expected) > 3
    assert streamed(toolchain, graph, samples, folder) == expected


@pytest.mark.parametrize("name", ["c", "cortex-m0", "cortex-m4", "riscv32", "aarch64", "wasm"])
def test_sound(name, toolchain, tmp_path):
    check(toolchain(name), SOUND, bursts(12_000), tmp_path)


@pytest.mark.parametrize("name", ["c", "cortex-m4"])
def test_sound_in_long_frames(name, toolchain, tmp_path):
    graph = window_graph((9, 4), Sliding(1), FrontEnd(16000, 512, 512, 9))
    check(toolchain(name), graph, bursts(6000), tmp_path)


@pytest.mark.parametrize("name", ["c", "cortex-m4", "wasm"])
@pytest.mark.parametrize(("grid", "sliding"), [(BYTE, SLIDING), (None, Sliding(8))])
def test_series(name, grid, sliding, toolchain, tmp_path):
    steps = np.random.default_rng(2).integers(256, size=(150, 3), dtype=np.uint8)
    graph = window_graph((3, 8), sliding, grid=grid)
    check(toolchain(name), graph, steps if grid else steps.astype(np.float32), tmp_path)


def test_the_self_test_checks_the_front_end(toolchain, tmp_path):
    gcc = toolchain("c")
    bundle = gcc.export(SOUND, tmp_path)
    assert "passed" in gcc.self_test(tmp_path, bundle)
    source = bundle.files[0].read_text()
    bundle.files[0].write_text(source.replace("4096u -", "4500u -"))
    with pytest.raises(AssertionError, match="gave 2"):
        gcc.self_test(tmp_path, bundle)


def test_a_clip_and_the_stated_ram(toolchain, tmp_path):
    gcc, clip = toolchain("c"), bursts(1500)[: 256 + 5 * 160]
    needs = gcc.export(SOUND, tmp_path).footprint
    (tmp_path / "clip.c").write_text(f"""
        #include <stdio.h>
        #include "net.h"
        static const int16_t clip[NET_CLIP_SAMPLES] = {{{", ".join(map(str, clip))}}};
        static uint64_t workspace[NET_FEATURES_WORKSPACE_BYTES / 8];
        static uint8_t input[NET_INPUT_SIZE];
        int main(void) {{
            float scores[NET_OUTPUT_SIZE];
            net_features(clip, input, workspace);
            net_run(input, scores, workspace);
            printf("%g %d", scores[0], (int)sizeof(net_stream));
        }}""")
    score, size = map(float, gcc.run(tmp_path, "clip.c", "net.c").split())
    assert score == signbit.Model(SOUND)(clip[None])[0, 0]
    assert abs(size - (needs.ram - needs.stack)) < 8
