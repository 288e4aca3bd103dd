"""A sensor's int16 values go in as they are."""

import numpy as np
import pytest
import torch

import signbit
from signbit import export

X = np.random.default_rng(0).integers(-(2**15), 2**15, (3, 3, 24), np.int16)


@pytest.fixture(scope="module", params=["quantised", "summed", "flat"])
def net(request):
    torch.manual_seed(0)
    series = signbit.models.convnet([8], convs_per_stage=1, hidden=(), input_shape=(3, 24))
    layers = {
        "quantised": [signbit.nn.Quantize([-9000, 0, -32768], [9000, 500, 32767]), series],
        "summed": [signbit.nn.BinaryConv1d(3, 5, 3, binarize_input=False), torch.nn.Flatten()],
        "flat": [torch.nn.Flatten(), signbit.nn.BinaryLinear(72, 4)],
    }
    return torch.nn.Sequential(*layers[request.param]).eval()


def test_the_host_and_onnx(net, tmp_path):
    model, expected = signbit.freeze(net, X), net(torch.tensor(X).float()).detach().numpy()
    model.save(tmp_path / "net.safetensors")
    export.write(model, "onnx", tmp_path)
    for each in map(signbit.load, tmp_path.glob("net.*")):
        assert each.input_dtype == np.int16
        np.testing.assert_allclose(each(X), expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(model(X.tolist()), model(X))
    with pytest.raises(signbit.SignbitError, match="-32768 to 32767, but the input holds 40000"):
        model(np.full(X.shape, 40000))


@pytest.mark.parametrize("name", ["c", "cortex-m4", "wasm"])
def test_devices(net, name, toolchain, tmp_path):
    model, tools = signbit.freeze(net, X), toolchain(name)
    tools.self_test(tmp_path, tools.export(model, tmp_path))
    np.testing.assert_array_equal(tools.scores(tmp_path, {"net": X})["net"], model(X))
