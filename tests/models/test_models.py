import pytest
import torch

from signbit import SignbitError, models, nn, optim
from signbit.nn.latent import is_latent


def count(net, chosen=is_latent):
    return sum(parameter.numel() for parameter in net.parameters() if chosen(parameter))


@pytest.mark.parametrize(
    "build, size, weights",
    [
        (models.mlp, 4096, 36_806_656),
        (models.mlp, 2048, 10_014_720),
        (models.convnet, 128, 14_022_016),
        (models.convnet, 64, 6_397_632),
        (models.birealnet, 18, 10_985_472),
    ],
)
def test_the_published_networks_have_their_weights(build, size, weights):
    with torch.device("meta"):
        assert count(build(size)) == weights


@pytest.mark.parametrize(
    "shape", [(3, 32, 32), (1, 28, 28), (2, 7, 13), (1, 1, 9), (6, 50), (1, 3)]
)
@pytest.mark.parametrize("kernel_size", [2, 3])
def test_convnet_takes_any_image_or_series(shape, kernel_size):
    net = models.convnet(2, hidden=4, kernel_size=kernel_size, input_shape=shape, classes=3)
    assert net(torch.zeros(2, *shape)).shape == (2, 3)


@pytest.mark.parametrize("side, features", [(32, 4), (33, 5), (224, 7)])
def test_birealnet_fits_its_stem_to_the_image(side, features):
    net = models.birealnet(width=2, input_shape=(3, side, side), classes=5).eval()
    x = torch.zeros(1, 3, side, side)
    assert net[:-3](x).shape == (1, 16, features, features) and net(x).shape == (1, 5)


def test_the_first_layer_sees_whole_centred_pixels():
    net, seen = models.mlp(4, input_shape=(3,)).eval(), []
    net.dense1[0].register_forward_pre_hook(lambda _, args: seen.append(args[0].tolist()))
    net(torch.tensor([[0.0, 128, 255]]))
    assert seen == [[[-255, 1, 255]]] and net.dense1[0].input_sign is None


def test_options_reach_the_right_layers():
    net = models.mlp((4, 4), input_dropout=0.2, dropout=0.5, stochastic=True, shift_norm=True)
    layers, norms = zip(net.dense1, net.dense2, net.output, strict=True)
    assert [layer.input_dropout for layer in layers] == [0.2, 0.5, 0.5]
    assert [isinstance(norm, nn.ShiftBatchNorm1d) for norm in norms] == [True, True, False]
    assert layers[1].input_sign.stochastic and not layers[1].weight_sign.stochastic


SMALL = {"input_shape": (1, 6, 6), "classes": 4}
LATER = {"gradient": "approx-sign", "offsets": True, "channel_scale": True}
NETWORKS = {
    "defaults": (lambda: models.mlp(32, **SMALL), optim.Adam),
    "dropout": (
        lambda: models.mlp(64, depth=1, input_dropout=0.1, dropout=0.2, **SMALL),
        optim.Adam,
    ),
    "shift": (
        lambda: models.convnet((16,), hidden=(), stochastic=True, shift_norm=True, **SMALL),
        lambda parameters: optim.ShiftAdaMax(parameters, 2**-6),
    ),
    "bop": (lambda: models.convnet((8,), hidden=(32,), **SMALL), optim.Bop),
    "later": (lambda: models.convnet((8,), hidden=(32,), **LATER, **SMALL), optim.Adam),
    "bireal": (lambda: models.birealnet(width=2, **SMALL), lambda p: optim.Adam(p, 0.01)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_loss_falls_within_50_steps_even_with_an_all_zero_filter(name):
    torch.manual_seed(0)
    labels = torch.arange(32) % 4
    x = (torch.randint(200, (4, 1, 6, 6))[labels] + torch.randint(56, (32, 1, 6, 6))).float()
    net = NETWORKS[name][0]()
    first = next(filter(is_latent, net.parameters()))
    first.data[0] = 0
    optimizer, losses = NETWORKS[name][1](net.parameters()), []
    for _ in range(50):
        loss = nn.SquaredHingeLoss()(net(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2 and first[0].any()


@pytest.mark.parametrize("name", ["dropout", "shift", "bireal"])
def test_the_float_twin_has_the_same_shape_in_torchs_layers(name):
    net = NETWORKS[name][0]()
    twin = models.float_twin(net, torch.nn.ReLU)
    assert [p.shape for p in twin.parameters()] == [p.shape for p in net.parameters()]
    assert not any(type(module).__module__.startswith("signbit.nn") for module in twin.modules())
    signs = [layer.input_sign for layer in net.modules() if isinstance(layer, nn.BinaryLayer)]
    assert sum(isinstance(m, torch.nn.ReLU) for m in twin.modules()) == sum(map(bool, signs))
    assert count(twin) == 0 and twin(torch.zeros(2, 1, 6, 6)).shape == (2, 4)


def test_evaluating_changes_nothing():
    net = NETWORKS["shift"][0]().eval()
    before = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    x = torch.randint(256, (3, 1, 6, 6)).float()
    assert torch.equal(net(x), net(x))
    torch.testing.assert_close(dict(net.state_dict()), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "build, options",
    [
        (models.mlp, {"hidden": 0}),
        (models.mlp, {"gradient": "ste"}),
        (models.convnet, {"input_shape": (784,)}),
        (models.birealnet, {"depth": 20}),
    ],
)
def test_a_bad_argument_is_refused_by_name(build, options):
    with pytest.raises(SignbitError, match=next(iter(options))):
        build(**options)
