"""A layer that looks low-bit but runs on floats is reported, and no other is."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_networks import Apply

import signbit
from signbit import cli

X = np.zeros((1, 8, 5, 5), np.float32)
GENERATOR = torch.Generator().manual_seed(0)
LATENT, CHANNELS = (torch.randn(shape, generator=GENERATOR) for shape in [(4, 8, 3, 3), (8, 1, 1)])


def network(activation, weights):
    return nn.Sequential(Apply(lambda _, x: F.conv2d(activation(x), weights)))


@pytest.mark.parametrize(
    ("activation", "weights", "reason"),
    [
        (lambda x: x.sign() * CHANNELS, LATENT.sign(), r"\(Affine\) turns that"),
        (lambda x: x.sign() * x.mean(1, keepdim=True), LATENT.sign(), r"\(Multiply\) turns that"),
        (torch.sign, LATENT.sign() * CHANNELS, "a scale for each input channel"),
        (torch.sign, LATENT.round().clamp(-1, 1).exp(), "3 values, but those are not evenly"),
        (torch.sign, torch.tanh(20 * LATENT), r"near \+a or -a"),
    ],
)
def test_freezing_loading_and_the_summary_give_the_reason(
    activation, weights, reason, tmp_path, capsys
):
    path, message = tmp_path / "net.safetensors", f"layer '0' runs on floats: .*{reason}"
    with pytest.warns(UserWarning, match=message):
        signbit.freeze(network(activation, weights), X).save(path)
    with pytest.warns(UserWarning, match=message) as caught:
        signbit.load(path)
    with pytest.raises(SystemExit):
        cli.main(["summary", str(path)])
    assert str(caught[0].message).removeprefix("layer '0'") in " ".join(
        capsys.readouterr().out.split()
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "net",
    [
        network(torch.sign, LATENT),
        network(torch.relu, LATENT.sign()),
        network(lambda x: 0.3 * x.sign() + CHANNELS, LATENT.sign() + 0.123),
        signbit.models.resnet(4, units=(1, 1), input_shape=X.shape[1:], input_bits=2, end_bits=8),
        signbit.models.birealnet(width=4, input_shape=X.shape[1:], classes=3),
    ],
)
def test_real_layers_and_whole_ones_are_not_reported(net):
    assert signbit.freeze(net, X).input_shape == X.shape[1:]
