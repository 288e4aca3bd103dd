"""The self-test's inputs reach the model, whatever units it takes."""

import numpy as np
import pytest
from device_graphs import chain

from signbit.export.self_test import self_test
from signbit.graph import ops, reference

LOWS, HIGHS = np.array([[950, -1e-4, 5e6], [1050, 3e-4, 6e6]])
SCALES = 255 / (HIGHS - LOWS)
TO_BYTES = ops.Affine(np.float32(SCALES), np.float32(-LOWS * SCALES)), ops.Quantize()
DENSE = ops.Conv(np.random.default_rng(0).random((5, 3, 1, 1)) < 0.5)


def signs_at(*thresholds):
    return ops.Threshold(np.float32(thresholds), np.zeros(len(thresholds), bool))


MEASUREMENTS = {
    "table": chain((3,), *TO_BYTES, DENSE),
    "series": chain((3, 4), *TO_BYTES, DENSE),
    "channels last": chain((4, 3), ops.Permute((1, 0)), *TO_BYTES, DENSE),
    "flattened": chain((1, 3), ops.Reshape((3,)), *TO_BYTES, DENSE),
    "signs": chain((3,), signs_at(1013, 5e9, -np.inf), DENSE),
    "clamped": chain((3,), ops.Clamp(1000.0, 1030.0), DENSE),
    "raw sums": chain((3,), DENSE, signs_at(1013, -990, 3000, 1000, -1020)),
}


@pytest.mark.parametrize("target", ["c", "wasm"])
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_a_bundle_that_ignores_its_input_fails(toolchain, tmp_path, name, target):
    tools = toolchain(target)
    bundle = tools.export(MEASUREMENTS[name], tmp_path)
    assert "passed" in tools.self_test(tmp_path, bundle)

    path, line, deaf = {
        "c": (
            "net.c",
            "void *workspace)\n{\n",
            "static float zeros[NET_INPUT_SIZE]; input = zeros;",
        ),
        "wasm": ("net.mjs", "input.set(samples[0]);", "input.fill(0);"),
    }[target]
    before, _, after = (tmp_path / path).read_text().rpartition(line)
    (tmp_path / path).write_text(before + line + deaf + after)
    with pytest.raises(AssertionError, match=r"(program|node) gave [12]"):
        tools.self_test(tmp_path, bundle)


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_the_expected_scores_differ(name):
    first, second = self_test(MEASUREMENTS[name]).outputs[0].expected
    assert np.abs(first - second).max() > 0.1


def test_inputs_span_each_channel_s_range():
    graph = chain((3, 2000), *TO_BYTES)
    (inputs,) = self_test(graph).inputs
    for levels in reference.run(graph, inputs.sample(0)[None])[0]:
        assert np.histogram(levels, 8, (0, 256))[0].min() > 200  # of 250 on average
    assert len(inputs.steps) == 3
