import copy
import io

import numpy as np
import pytest
import torch

from signbit import SignbitError, models, nn
from signbit.optim import Adam, Bop, Muon, ShiftAdaMax, glorot_scale

ALL = [Adam, ShiftAdaMax, Bop, Muon]


@pytest.fixture(autouse=True, params=[True, False], ids=["plain", "default"])
def on_both_paths(request):
    torch.manual_seed(0)
    with nn.plain_pytorch(request.param):
        yield


def power(x):
    return np.sign(x) * 2 ** np.round(np.log2(np.abs(x)))


def steps(layer, optimizer, count=12):
    """Take steps on random gradients with zeros and denormals, and give the weight's."""
    for t in range(1, count + 1):
        for parameter in layer.parameters():
            parameter.grad = torch.randn_like(parameter)
        layer.weight.grad[0, :3] = torch.tensor([0, 1e-42, -1e-12])
        optimizer.step()
        yield t, layer.weight.grad.double().numpy()


def test_the_glorot_scales_of_the_paper():
    assert glorot_scale(torch.empty(4096, 784)) == pytest.approx(57.04, abs=0.005)
    assert glorot_scale(torch.empty(128, 128, 3, 3)) == pytest.approx(39.19, abs=0.005)


def test_adam_scales_the_step_and_clips():
    layer = nn.BinaryLinear(30, 24)
    w, m, v = layer.weight.detach().double().numpy(), 0, 0
    for t, g in steps(layer, Adam(layer.parameters(), 0.02, scale="glorot")):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        w = np.clip(w - 6 * 0.02 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8), -1, 1)
    np.testing.assert_allclose(layer.weight.detach(), w, atol=1e-5)
    assert (abs(w) == 1).any()


@pytest.mark.parametrize("kind", [Adam, Bop, Muon])
def test_other_parameters_take_torchs_step(kind):
    decay = {"weight_decay": 0.1} if kind is Adam else {}
    ours = torch.nn.Linear(5, 4)
    theirs = copy.deepcopy(ours)
    reference = torch.optim.AdamW(theirs.parameters(), 0.5, **{"weight_decay": 0} | decay)
    for _ in steps(ours, kind(ours.parameters(), 0.5, **decay)):
        theirs.weight.grad, theirs.bias.grad = ours.weight.grad, ours.bias.grad
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert ours.weight.abs().max() > 1


@pytest.mark.parametrize(
    "options, c, b1, b2",
    [
        ({"scale": "glorot"}, 6, 7 / 8, 1023 / 1024),
        ({"scale": "glorot-ap2", "betas": (0.9, 1.0)}, 8, 0.9, 1),
    ],
)
def test_shift_adamax_equals_its_formulas(options, c, b1, b2):
    layer = nn.BinaryLinear(30, 24)
    w, m, u = layer.weight.detach().double().numpy(), 0, 0
    for t, g in steps(layer, ShiftAdaMax(layer.parameters(), 2**-6, **options)):
        m, u = b1 * m + (1 - b1) * g, np.maximum(b2 * u, abs(g))
        w = np.clip(w - power(2**-6 / (1 - b1**t)) * c * m / power(u + 2**-27), -1, 1)
    np.testing.assert_allclose(layer.weight.detach(), w, atol=1e-5)


def test_bop_equals_its_formulas():
    layer = nn.BinaryLinear(30, 24)
    w, m = layer.evaluation_weight().numpy(), 0
    for _, g in steps(layer, Bop(layer.parameters(), adaptivity=0.1, threshold=0.2)):
        m = 0.9 * m + 0.1 * g
        w = np.where(w * m > 0.2, -w, w)
        np.testing.assert_array_equal(layer.weight.detach(), w)


@pytest.mark.parametrize("shape", [(24, 5, 3, 3), (40, 2, 3, 3)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_muon_equals_torchs_on_the_flattened_filters(shape, layout, has_bfloat16, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    layer = nn.BinaryConv2d(shape[1], shape[0], 3).to(memory_format=layout)
    matrix = layer.weight.detach().flatten(1).clone()
    theirs = torch.optim.Muon([matrix], 0.3, 0, 0.7, adjust_lr_fn="match_rms_adamw")
    ours = Muon(layer.parameters(), 0.1, scale=3)
    for _ in range(12):
        layer.weight.grad = torch.randn_like(layer.weight) + 1
        matrix.grad = layer.weight.grad.flatten(1).clone()
        ours.step()
        theirs.step()
        matrix.clamp_(-1, 1)
    torch.testing.assert_close(layer.weight.detach().flatten(1), matrix, atol=0.04, rtol=0)
    assert matrix.abs().max() > 0.5


def test_groups_record_what_is_latent_and_can_be_overridden():
    layer = nn.BinaryLinear(3, 3, bias=True)
    groups = Adam(layer.named_parameters()).param_groups
    assert [(g["latent"], g["param_names"]) for g in groups] == [
        (True, ["weight"]),
        (False, ["bias"]),
    ]

    optimizer = Adam([{"params": layer.weight, "latent": False}], lr=3)
    optimizer.add_param_group({"params": layer.bias, "latent": True, "scale": 2})
    list(steps(layer, optimizer, 1))
    assert layer.weight.abs().max() > 1 and layer.bias.abs().tolist() == [1, 1, 1]


@pytest.mark.parametrize("lr", [lambda: 0.01, lambda: torch.tensor(0.01)])
def test_a_scheduler_scales_both_of_bops_rates(lr):
    layer = nn.BinaryLinear(3, 3, bias=True)
    optimizer = Bop(layer.parameters(), lr())
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.1)
    for _ in steps(layer, optimizer, 2):
        scheduler.step()
    assert [float(group["lr"]) for group in optimizer.param_groups] == pytest.approx([1e-6, 1e-4])


def test_loading_keeps_the_tensor_that_holds_the_rate():
    layer, rate = nn.BinaryLinear(3, 3), torch.tensor(1.0)
    optimizer = Adam(layer.parameters(), rate)
    optimizer.load_state_dict(Adam(layer.parameters(), 0.25).state_dict())
    assert optimizer.param_groups[0]["lr"] is rate and rate == 0.25


@pytest.mark.parametrize("kind", ALL)
def test_five_steps_a_reload_and_five_more_equal_ten(kind):
    x, labels = torch.randint(256, (8, 1, 4, 4)).float(), torch.arange(8)

    def fresh():
        net = models.convnet((4,), hidden=(8,), input_shape=(1, 4, 4), shift_norm=True)
        return net, kind(net.parameters())

    def five_steps(net, optimizer):
        def closure():
            optimizer.zero_grad()
            nn.SquaredHingeLoss()(net(x), labels).backward()

        for _ in range(5):
            optimizer.step(closure)
        return net.state_dict()

    unbroken, resumed, file = fresh(), fresh(), io.BytesIO()
    torch.save([five_steps(*unbroken), unbroken[1].state_dict()], file)
    file.seek(0)
    for part, state in zip(resumed, torch.load(file, weights_only=True), strict=True):
        part.load_state_dict(state)
    torch.testing.assert_close(five_steps(*resumed), five_steps(*unbroken), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ALL)
def test_nan_shows_and_a_parameter_with_no_gradient_is_left(kind):
    layer = nn.BinaryLinear(2, 1, bias=True)
    bias, layer.weight.grad = layer.bias.item(), torch.tensor([[torch.nan, 1]])
    kind(layer.parameters()).step()
    assert layer.weight.isnan().tolist() == [[True, kind is Muon]] and layer.bias.item() == bias


@pytest.mark.parametrize(
    "kind, options",
    [
        (Adam, {"lr": -1}),
        (Adam, {"betas": (0.9, 1)}),
        (ShiftAdaMax, {"scale": "xavier"}),
        (Bop, {"adaptivity": 2}),
        (Muon, {"momentum": 1}),
    ],
)
def test_a_bad_argument_is_refused_by_name(kind, options):
    with pytest.raises(SignbitError, match=next(iter(options))):
        kind(nn.BinaryLinear(2, 2).parameters(), **options)


@pytest.mark.parametrize("kind", [Adam, ShiftAdaMax])
def test_the_default_step_suits_the_size_of_the_weights(kind):
    torch.manual_seed(0)
    for deviation, limit, scale in ((0.03, 1, 1.0), (0.6, 1, "glorot"), (0.6, 9, 1.0)):
        layers = [nn.BinaryLinear(256, 256), nn.BinaryLinear(256, 256)]
        start = (torch.randn(256, 256) * deviation).clamp(-limit, limit)
        gradient = torch.randn(256, 256)
        for layer, options in zip(layers, ({}, {"scale": scale}), strict=True):
            layer.weight.data, layer.weight.grad = start.clone(), gradient
            kind(layer.parameters(), **options).step()
        assert torch.equal(layers[0].weight, layers[1].weight)
        assert ((layers[0].weight >= 0) != (start >= 0)).float().mean() < 0.03


def test_a_restored_optimiser_keeps_the_scale_that_it_chose():
    layer = nn.BinaryLinear(64, 64)
    layer.weight.grad = torch.ones(64, 64)
    first, second = Adam(layer.parameters()), Adam(layer.parameters())
    first.step()
    torch.nn.init.constant_(layer.weight, 0.9)
    second.load_state_dict(first.state_dict())
    second.step()
    assert torch.allclose(layer.weight, torch.tensor(0.899))


def test_adamw_flips_new_weights_soon_and_leaves_none_past_one():
    torch.manual_seed(0)
    layer = nn.BinaryLinear(256, 256, bias=True)
    for rate, steps in ((1e-3, 40), (1.0, 3)):
        optimizer = torch.optim.AdamW(layer.parameters(), rate)
        for _ in range(steps):
            optimizer.zero_grad()
            layer(torch.ones(1, 256)).sum().backward()
            optimizer.step()
        assert (layer.weight < 0).all()
    assert layer.weight.min() == -1 and layer.bias.max() < -2


@pytest.mark.parametrize("kind", ALL)
def test_a_parameter_that_has_outgrown_its_moments_is_refused(kind):
    weight = nn.BinaryLinear(4, 4).weight
    optimizer = kind([weight])
    weight.grad = torch.ones(4, 4)
    optimizer.step()
    weight.data = torch.ones(5, 4)
    weight.grad = torch.ones(5, 4)
    with pytest.raises(RuntimeError, match="size"):
        optimizer.step()
