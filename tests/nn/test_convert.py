import pytest
import torch
import torch.nn.functional as F
from torch import nn

import signbit
from signbit.nn import BinaryLayer
from signbit.nn.latent import is_latent


def sequential():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.ReLU6(), nn.Flatten(), nn.Dropout(0.25)),
        *(nn.Linear(72, 16), nn.ReLU(), nn.Linear(16, 4)),
    )


class Functional(nn.Module):
    """Its layers are declared out of order."""

    def __init__(self):
        super().__init__()
        self.head, self.hidden = nn.Linear(16, 4), nn.Linear(72, 16)
        self.body, self.stem = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(3, 8, 3)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.stem(x)), 2)
        x = self.body(x).relu() + x
        x = F.dropout(x.view(x.size(0), -1), 0.25, self.training)
        return self.head(F.dropout(torch.relu(self.hidden(x)), 0.5, self.training))


class SharedRelu(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(192, 16), nn.Linear(16, 16), nn.Linear(16, 4)])
        self.relu = nn.ReLU()

    def forward(self, x):
        x = self.relu(self.layers[0](x.flatten(1)))
        return self.layers[2](self.relu(self.layers[1](x)))


X = torch.randn(16, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def binary_layers(net):
    return {name: layer for name, layer in net.named_modules() if isinstance(layer, BinaryLayer)}


@pytest.mark.parametrize(
    "build, dropouts",
    [
        (sequential, {"4": 0, "8": 0.25}),
        (Functional, {"body": 0, "hidden": 0.25}),
        (SharedRelu, {"layers.1": 0}),
    ],
)
def test_inner_layers_become_binary_and_see_both_signs(build, dropouts):
    torch.manual_seed(0)
    net = build()
    before = repr(net)
    binary, inputs = signbit.binarize(net), []
    layers = binary_layers(binary)
    assert {name: layer.input_dropout for name, layer in layers.items()} == dropouts
    assert repr(net) == before
    torch.testing.assert_close(dict(binary.state_dict()), dict(net.state_dict()), rtol=0, atol=0)
    assert sum(map(is_latent, binary.parameters())) == len(layers)
    assert not any(map(is_latent, net.parameters()))

    for layer in layers.values():
        layer.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    binary(X).sum().backward()
    assert all(0.02 < (x < 0).float().mean() < 0.98 for x in inputs)
    assert all(parameter.grad.any() for parameter in binary.parameters())
    assert torch.equal(binary.eval()(X), binary(X))


def test_the_class_the_mode_and_the_last_relu_are_kept():
    binary = signbit.binarize(sequential().eval())
    assert type(binary) is nn.Sequential and type(binary[9]) is nn.ReLU
    assert not any(module.training for module in binary.modules())


def test_a_binary_first_layer_keeps_its_real_input():
    layers = binary_layers(signbit.binarize(sequential(), real_first=False, real_last=False))
    assert [layer.input_sign is None for layer in layers.values()] == [True, False, False, False]


class Gated(nn.Module):
    def __init__(self, gate, scale):
        super().__init__()
        self.stem, self.body, self.relu = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3), nn.ReLU()
        self.squeeze = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1))
        self.gate, self.scale, self.head = gate, scale, nn.Linear(128, 4)

    def forward(self, x):
        x = self.relu(self.stem(x))
        return self.head(self.body(self.scale(x, self.gate(self.squeeze(x)))).flatten(1))


@pytest.mark.parametrize("gate", [nn.Sigmoid, nn.Hardsigmoid, nn.ReLU6])
@pytest.mark.parametrize(
    "scale", [lambda x, g: x * g, lambda x, g: g * x, lambda x, g: x * (g / 6).expand_as(x)]
)
def test_a_gate_is_left_alone_and_what_it_scales_gets_both_signs(gate, scale):
    binary = signbit.binarize(Gated(gate(), scale))
    assert (type(binary.gate), type(binary.relu)) == (gate, nn.Hardtanh)


def test_a_subclass_is_converted_or_reported():
    class Initialised(nn.Conv2d):
        def reset_parameters(self):
            nn.init.normal_(self.weight)

    class Centred(nn.Conv2d):
        def forward(self, x):
            return self._conv_forward(x, self.weight - self.weight.mean(), self.bias)

    normed = nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 4, 1))
    middle = Initialised(4, 4, 1), Centred(4, 4, 1), nn.ConvTranspose2d(4, 4, 2), normed
    net = nn.Sequential(Centred(3, 4, 1), *middle, nn.Conv2d(4, 2, 1))
    with pytest.warns(
        UserWarning, match=r"of 2 \(Centred\), 3 \(ConvTranspose2d\), 4\.\S+ \(\w+\) real"
    ):
        binary = signbit.binarize(net)
    assert {name: layer.input_sign is None for name, layer in binary_layers(binary).items()} == {
        "1": False
    }


def test_what_cannot_be_converted_is_refused():
    class Branching(SharedRelu):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    class Moody(SharedRelu):
        def forward(self, x):
            return super().forward(x + 1 if self.training else x)

    for net, cause in [
        (Branching(), "cannot follow"),
        (Moody(), "differs"),
        (sequential()[8:], "real_first"),
    ]:
        with pytest.raises(signbit.SignbitError, match=cause):
            signbit.binarize(net)
