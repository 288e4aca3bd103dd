import copy
import inspect
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from signbit import SignbitError, nn
from signbit.nn import BinaryConv1d, BinaryConv2d, BinaryLinear, Sign
from signbit.nn.latent import is_latent


@pytest.fixture(autouse=True, params=[True, False], ids=["plain", "default"])
def on_both_paths(request):
    torch.manual_seed(0)
    with nn.plain_pytorch(request.param):
        yield


def ones(layer):
    torch.nn.init.ones_(layer.weight)
    return layer


def straight_through(x):
    clipped = x * (x.abs() <= 1)
    return torch.where(x >= 0, 1.0, -1.0) + (clipped - clipped.detach())


@pytest.mark.parametrize("kind", [BinaryLinear, BinaryConv1d, BinaryConv2d])
def test_the_signature_is_the_torch_twins_plus_keywords(kind):
    twin = getattr(torch.nn, kind.__name__.removeprefix("Binary"))
    ours, theirs = (inspect.signature(each).parameters for each in (kind, twin))
    positional = {n: p.default for n, p in ours.items() if p.kind is not p.KEYWORD_ONLY}
    assert issubclass(kind, twin) and list(positional) == list(theirs)
    assert positional == {n: p.default for n, p in theirs.items()} | {"bias": False}


@pytest.mark.parametrize("seed", range(24))
def test_random_convolutions_equal_the_definition(seed):
    pick = np.random.default_rng(seed).choice
    rank, groups, value = int(pick([1, 2])), int(pick([1, 1, 3])), int(pick([0, 0, 1, -1]))
    size, stride, padding, dilation = (
        tuple(map(int, pick(values, rank))) for values in ([1, 2, 3], [1, 2], [0, 1, 2], [1, 2])
    )
    channels, filters = (groups * int(n) for n in pick(range(1, 10), 2))
    binary, scaled = bool(pick(2)), bool(pick(2))
    layer = (BinaryConv1d, BinaryConv2d)[rank - 1](
        *(channels, filters, size, stride, padding, dilation, groups, True),
        binarize_input=binary,
        channel_scale=scaled,
        padding_value=value,
    )
    layer.weight.data *= 1.3
    x = torch.randn(3, channels, *[7, 6][:rank])
    x = (x if binary else (x * 100).round()).requires_grad_()

    edges = [edge for edge in reversed(padding) for _ in range(2)]
    operand = F.pad(straight_through(x) if binary else x, edges, value=value).double()
    weight = straight_through(layer.weight).double()
    sums = (F.conv1d, F.conv2d)[rank - 1](operand, weight, None, stride, 0, dilation, groups)
    scale = layer.weight.abs().flatten(1).mean(1) if scaled else 1
    expected = (sums.float().movedim(1, -1) * scale + layer.bias).movedim(-1, 1)

    y, g, inputs = layer(x), torch.randn_like(expected), [x, *layer.parameters()]
    assert torch.equal(y, expected)
    for ours, theirs in zip(
        *(torch.autograd.grad(z, inputs, g) for z in (y, expected)), strict=True
    ):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=5e-4 * theirs.abs().max().item())


@pytest.mark.parametrize("value, expected", [(0, [4, 6, 9]), (1, [9, 9, 9]), (-1, [-1, 3, 9])])
def test_padding_is_not_a_bit_unless_asked(value, expected):
    y = ones(BinaryConv2d(1, 1, 3, padding=1, padding_value=value))(torch.ones(1, 1, 3, 3))[0, 0]
    assert [y[0, 0], y[0, 1], y[1, 1]] == expected


def test_same_padding_puts_the_odd_pixel_last():
    layer = ones(BinaryConv2d(1, 1, (2, 4), padding="same", padding_value=-1))
    assert (layer.window.before, layer.window.after) == ((0, 1), (1, 2))
    assert layer(torch.ones(1, 1, 2, 4))[0, 0].tolist() == [[4, 8, 4, 0], [-2, 0, -2, -4]]


def test_other_padding_modes_and_unbatched_inputs_work():
    layer = ones(BinaryConv1d(1, 1, 3, padding=1, padding_mode="circular"))
    assert layer(torch.tensor([[1.0, 1, 1, -1]])).tolist() == [[1, 3, 1, 1]]


@pytest.mark.parametrize("channels", [1, 3, 31, 33, 48, 65, 129])
def test_channels_need_not_fill_a_word(channels):
    assert ones(BinaryConv2d(channels, 1, 3))(torch.ones(1, channels, 3, 3)).item() == 9 * channels


def test_a_long_sum_does_not_overflow():
    layer = BinaryLinear(70_000, 1)
    x = layer.evaluation_weight()
    assert layer(torch.cat([x, -x])).tolist() == [[70_000], [-70_000]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_leaves_sums_exact(dtype):
    for layer in (BinaryLinear(2049, 1), BinaryConv1d(1, 1, 2049)):
        x = torch.zeros(1, 1, 2049, dtype=dtype, requires_grad=True)
        with torch.autocast("cpu", dtype):
            y = ones(layer)(x)
        y.backward()
        assert y.item() == 2049 and (x.grad == 1).all() and (layer.weight.grad == 1).all()


def test_an_inexact_convolution_is_rounded_only_for_whole_inputs(monkeypatch):
    exact = F.conv2d
    monkeypatch.setattr(F, "conv2d", lambda *args: exact(*args) + 2**-7)
    layer = ones(BinaryConv2d(1, 1, 1, binarize_input=False)).eval()
    assert layer(torch.tensor([255, 0.5]).view(2, 1, 1, 1)).flatten().tolist() == [255, 0.5 + 2**-7]
    assert ones(BinaryConv2d(1, 1, 1)).eval()(torch.tensor([[[[0.5]]]])).item() == 1


def test_the_output_may_be_changed_in_place():
    layer = ones(BinaryConv2d(1, 1, 1))
    layer(torch.ones(1, 1, 2, 2)).mul_(2).sum().backward()
    assert layer.weight.grad.item() == 8


def test_dropout_follows_the_sign_and_leaves_a_gradient():
    layer = ones(BinaryConv1d(1, 1, 1, input_dropout=0.75))
    x = torch.full((1, 1, 8000), -0.5, requires_grad=True)
    y = layer(x)
    y.sum().backward()
    assert y.unique().tolist() == [-4, 0] and torch.equal(x.grad, -y)
    assert y.mean().item() == pytest.approx(-1, abs=0.08)
    assert (layer.eval()(x) == -1).all()


def test_stochastic_weights_are_drawn_in_training_only():
    layer = BinaryLinear(4000, 1, binarize_weight=Sign(stochastic=True))
    torch.nn.init.constant_(layer.weight, 0.5)
    x = torch.ones(1, 4000)
    assert layer(x).item() == pytest.approx(2000, abs=250)
    assert layer.evaluation_weight().sum() == layer.eval()(x).item() == 4000


def test_real_weights_are_left_as_they_are():
    layer, x = BinaryLinear(100, 3, binarize_weight=False), torch.randn(2, 100)
    assert not is_latent(layer.weight) and layer.weight.abs().max() <= 0.1
    assert torch.equal(layer(x), F.linear(nn.sign(x), layer.weight))


def test_latent_weights_start_small_unless_their_sign_is_stochastic():
    for sign, reach in ((True, 1 / 16), (nn.Sign(stochastic=True), 1)):
        weight = BinaryLinear(100, 100, binarize_weight=sign).weight / reach
        assert -1 <= weight.min() < -0.99 and 0.99 < weight.max() <= 1


def loaded(layer, **options):
    layer.load_state_dict(BinaryLinear(3, 2, bias=True).state_dict(), **options)
    return layer


def swapped(layer):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        return loaded(layer.double())
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        lambda layer: pickle.loads(pickle.dumps(layer)),
        lambda layer: layer.to("meta").to_empty(device="cpu"),
        lambda layer: loaded(layer, assign=True),
        swapped,
    ],
)
def test_the_latent_mark_survives(change):
    layer = change(BinaryLinear(3, 2, bias=True))
    assert is_latent(layer.weight) and not is_latent(layer.bias)


def test_empty_batches_float64_and_meta_tensors_work():
    assert BinaryConv2d(2, 3, 1)(torch.ones(0, 2, 4, 4)).shape == (0, 3, 4, 4)
    assert BinaryLinear(2, 3).double()(torch.ones(1, 2).double()).dtype == torch.float64
    assert BinaryLinear(2, 3, device="meta")(torch.ones(5, 2, device="meta")).shape == (5, 3)


@pytest.mark.parametrize(
    "options",
    [
        {"padding_value": 2},
        {"padding_value": 1, "padding_mode": "reflect"},
        {"input_dropout": 1.0},
        {"binarize_input": "stochastic"},
        {"binarize_weight": Sign},
    ],
)
def test_a_bad_argument_is_refused_by_name(options):
    with pytest.raises(SignbitError, match=next(iter(options))):
        BinaryConv2d(1, 1, 3, **options)
