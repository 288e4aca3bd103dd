"""Networks with several inputs and outputs."""

import numpy as np
import pytest
from port_graphs import batches, network
from toolchains import TOOLCHAINS

from signbit import SignbitError
from signbit.backends.cpu import CpuExecutor
from signbit.graph import file, reference
from signbit.graph.fold import fold


@pytest.mark.parametrize(("count", "threads"), [(0, 1), (1, 1), (3, 2), (300, 2)])
def test_each_output_equals_the_reference_after_folding_and_saving(count, threads, tmp_path):
    graph, inputs = network(), batches(count)
    file.save(fold(graph), tmp_path / "net.safetensors")
    loaded = file.load(tmp_path / "net.safetensors")
    assert loaded.inputs == graph.inputs
    assert [port.name for port in loaded.outputs] == [port.name for port in graph.outputs]
    outputs = CpuExecutor(loaded, threads)(*inputs)
    for found, expected in zip(outputs, reference.run(graph, *inputs), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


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
