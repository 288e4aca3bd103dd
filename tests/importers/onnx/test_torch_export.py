"""Our own networks, as `torch.onnx.export` writes them, keep their widths."""

import numpy as np
import pytest
import torch
from onnx_models import layers
from torch_networks import pixels, scores

import signbit
from signbit import models

SHAPE = (3, 9, 9)
NETWORKS = {
    "binary": lambda: models.convnet((4,), hidden=(), input_shape=SHAPE, channel_scale=True),
    "residual": lambda: models.resnet(4, units=(1, 1), input_shape=SHAPE, input_bits=2, end_bits=8),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "dynamo"), [("binary", False), ("residual", False), ("residual", True)]
)
def test_an_export_loads_with_whole_layers(name, dynamo, tmp_path):
    if dynamo:
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    net, x = NETWORKS[name](), torch.from_numpy(pixels(SHAPE, 4)).float()
    net(x)  # which sets its steps
    torch.onnx.export(net.eval(), (x[:2],), tmp_path / "net.onnx", dynamo=dynamo, verbose=False)
    model = signbit.load(tmp_path / "net.onnx")
    np.testing.assert_allclose(model(x.numpy()), scores(net, x), atol=1e-5)
    assert "float" not in " ".join(layers(model.graph)).removeprefix("float")
