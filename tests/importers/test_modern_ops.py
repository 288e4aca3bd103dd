"""The ops of modern networks: from torch and from its ONNX, on the kernels, and back to ONNX."""

import numpy as np
import onnxruntime
import pytest
import torch
from modern_networks import FUNCTIONS, SHAPE, shuffled
from torch_networks import Apply

import signbit
from signbit import onnx

X = np.random.default_rng(0).standard_normal((3, *SHAPE), np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_from_torch_and_through_onnx(name, tmp_path):
    net, path = Apply(lambda _, x: FUNCTIONS[name](x)), tmp_path / "net.onnx"
    model, expected = signbit.freeze(net, X), net(torch.from_numpy(X)).numpy()
    assert_close(model(X), expected)
    onnx.write(model.graph, path)
    assert_close(onnxruntime.InferenceSession(path).run(None, {"input": X})[0], expected)
    assert_close(signbit.graph.reference.run(onnx.read(path), X), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "rms"])  # it has no rule
def test_from_torchs_onnx(name, tmp_path):
    net, path = Apply(lambda _, x: FUNCTIONS[name](x)), tmp_path / "net.onnx"
    torch.onnx.export(net, torch.from_numpy(X), path, dynamo=False, opset_version=18)
    found = signbit.graph.reference.run(onnx.read(path), X)
    assert_close(found, net(torch.from_numpy(X)).numpy())


SPELT_AS_RESHAPES = {
    "shuffle": (lambda x: shuffled(x, 4), ["Gather"]),
    "pixel shuffle": (
        lambda x: x.view(-1, 2, 2, 2, 6, 7).permute(0, 1, 4, 2, 5, 3).reshape(-1, 2, 12, 14),
        ["Gather", "DepthToSpace"],
    ),
    "upsampling": (
        lambda x: x[:, :, :, None, :, None].expand(-1, 8, 6, 2, 7, 3).reshape(-1, 8, 12, 21),
        ["Gather"],
    ),
}


@pytest.mark.parametrize("name", SPELT_AS_RESHAPES)
def test_reshapes_that_shuffle_or_repeat_move_whole_strips(name):
    function, kinds = SPELT_AS_RESHAPES[name]
    model = signbit.freeze(Apply(lambda _, x: function(x)), X)
    assert [type(node.op).__name__ for node in model.graph.nodes] == kinds
    np.testing.assert_array_equal(model(X), function(torch.from_numpy(X)))
