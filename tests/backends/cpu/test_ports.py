"""Networks with several inputs and outputs."""

import numpy as np
import pytest
from toolchains import TOOLCHAINS

from signbit import SignbitError
from signbit.backends.cpu import CpuExecutor
from signbit.graph import BYTE, Draft, Input, Output, Tensor, Window, file, ops, reference
from signbit.graph.fold import fold

RANDOM = np.random.default_rng(0)


def network():
    """Its outputs are a hidden result, the same again, one made from that, and an input."""
    image, mask = Tensor((3, 9, 9), BYTE), Tensor((40, 7, 7))
    draft = Draft(Input("image", image, labels=tuple("rgb")), Input("mask", mask))
    sums = draft.add("conv", ops.Conv(RANDOM.random((40, 3, 3, 3)) < 0.5, Window((3, 3))), "image")
    both = draft.add("add", ops.Add(), sums, "mask")
    bits = draft.add("sign", ops.Threshold.sign(40), both)
    flat = draft.add("flat", ops.Reshape((40 * 49,)), bits)
    scores = draft.add("dense", ops.Conv(RANDOM.random((5, 40 * 49, 1, 1)) < 0.5), flat)
    results = {"both": both, "again": both, "scores": scores, "bits": flat, "echo": "image"}
    return draft.finish(*(Output(name, node) for name, node in results.items()))


def batches(count):
    image = RANDOM.integers(256, size=(count, 3, 9, 9), dtype=np.uint8)
    return image, RANDOM.integers(-9, 9, (count, 40, 7, 7)) / 4


@pytest.mark.parametrize(("count", "threads"), [(0, 1), (1, 1), (3, 2), (300, 2)])
def test_each_output_equals_the_reference_after_folding_and_saving(count, threads, tmp_path):
    graph, inputs = network(), batches(count)
    file.save(fold(graph), tmp_path / "net.safetensors")
    loaded = file.load(tmp_path / "net.safetensors")
    assert loaded.inputs == graph.inputs
    assert [port.name for port in loaded.outputs] == [port.name for port in graph.outputs]
    outputs = CpuExecutor(loaded, threads)(*inputs)
    for found, expected in zip(outputs, reference.run(graph, *inputs), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_inputs_that_do_not_belong_together_are_refused():
    run, (image, mask) = CpuExecutor(network(), 1), batches(3)
    for given, cause in [
        ((image,), "takes 2 inputs"),
        ((image, mask[:2]), "different numbers"),
        ((image, mask * np.nan), "NaN"),
    ]:
        with pytest.raises(SignbitError, match=cause):
            run(*given)


@pytest.mark.parametrize("target", ["c", "cortex-m4", "aarch64", "wasm"])
def test_a_bundle_passes_its_self_test(target, tmp_path, missing):
    tools = TOOLCHAINS[target].require(missing)
    tools.self_test(tmp_path, tools.export(network(), tmp_path))
