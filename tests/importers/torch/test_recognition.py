"""Low-bit networks that are written in plain torch get codes, however they are spelled."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx_models import layers
from torch import nn
from torch_networks import Apply, scores

import signbit
from signbit.graph import ops, reference
from signbit.graph.fold import exact_nodes
from signbit.importers.torch import to_graph

X = np.random.default_rng(0).normal(size=(16, 4, 5, 5)).astype(np.float32)
CHANNELS = torch.tensor([0.3, -0.2, 0.7, 0.1]).view(1, 4, 1, 1)


def hard(x):
    return torch.where(x >= 0, 1.0, -1.0)


def through(value, proxy):
    return value.detach() - proxy.detach() + proxy


def piecewise(x):
    """A sign with a parabola for its gradient, chosen by masks."""
    inside, negative = (x.abs() < 1).float(), (x < 0).type(torch.float32)
    curve = (2 * x + x * x) * negative + (2 * x - x * x) * (1 - negative)
    return through(torch.sign(x), curve * inside + x.sign() * (1 - inside))


class ByMasks(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = x.new(x.size())
        result[x >= 0] = 1
        result[x < 0] = -1
        return result


def assigns_data(x):
    x = x - CHANNELS
    x.data = x.data.sign()
    return x


def dorefa(x, bits):
    top = 2**bits - 1
    return through(torch.round(x * top) / top, x)


def clipped_by_masks(x):
    levels = torch.round(x / 0.3)
    levels = torch.where(levels > 7, torch.tensor(7.0), levels)
    return torch.where(levels < -8, torch.tensor(-8.0), levels) * 0.3


def layer(activation, weights=hard, bias=None):
    torch.manual_seed(0)
    latent = nn.Parameter(torch.randn(6, 4, 3, 3) / 10)
    return Apply(lambda m, x: F.conv2d(activation(x), weights(m.latent), bias, 1, 1), latent=latent)


def frozen(net, x=X):
    graph = to_graph(net, x[:1])
    np.testing.assert_allclose(reference.run(graph, x), scores(net, x), atol=1e-4)
    return graph


ACTIVATIONS = {
    "sign": (torch.sign, "bit"),
    "straight through": (lambda x: x + (hard(x) - x).detach(), "bit"),
    "through a function with no op": (lambda x: through(x.sign(), torch.erf(x)), "bit"),
    "piecewise": (piecewise, "bit"),
    "by masks": (ByMasks.apply, "bit"),
    "assigned to .data": (assigns_data, "bit"),
    "expanded shift": (lambda x: hard(x + CHANNELS.expand_as(x)), "bit"),
    "ones_like": (lambda x: torch.where(x > CHANNELS, torch.ones_like(x), -1.0), "bit"),
    "two masks": (lambda x: (x >= 0).type_as(x) - (~(x >= 0)).to(x.dtype), "bit"),
    "0 and 1": (lambda x: (x > 0).float(), "bit"),
    "rounded sigmoid": (lambda x: torch.sigmoid(x).round() * 2 - 1, "bit"),
    "scaled inside": (lambda x: through(0.3 * x.sign(), x.tanh()), "bit"),
    "scaled and shifted": (lambda x: 0.3 * (x.sign() + 0.2), "bit"),
    "falling": (lambda x: through(hard(x * CHANNELS), x), "bit"),
    "dead zone": (lambda x: through(x.sign() * (x.abs() > 0.5), x), "ternary"),
    "dorefa 1": (lambda x: dorefa(x.clamp(0, 1), 1), "bit"),
    "dorefa 2": (lambda x: dorefa(x.clamp(0, 1), 2), "2-bit"),
    "dorefa 8": (lambda x: dorefa(x.clamp(0, 1), 8), "byte"),
    "floor": (lambda x: (x * 2 + 0.5).floor().clamp(-4, 3) / 2, "3-bit"),
    "clipped by masks": (clipped_by_masks, "4-bit"),
    "fake quantise": (lambda x: torch.fake_quantize_per_tensor_affine(x, 0.2, 3, 0, 15), "4-bit"),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_of_few_values_becomes_codes(name):
    activation, width = ACTIVATIONS[name]
    assert layers(frozen(layer(activation)))[0] == f"{width} x bits"


@pytest.mark.parametrize("bits", [4, 8])
def test_a_plain_rounding_needs_no_thresholds(bits):
    graph = frozen(layer(lambda x: (x.clamp(0, 1) * (2**bits - 1)).round()))
    assert ops.Quantize in {type(node.op) for node in graph.nodes}
    assert all(exact_nodes(graph).values())


@pytest.mark.parametrize(
    "activation",
    [
        lambda x: x * x.sign(),
        lambda x: x + hard(x),
        lambda x: (x + x.abs()).sign(),
        lambda x: through(((3 * x - 2).abs() < 0.2).float(), x),
        lambda x: through(hard(x * x - 0.5) * hard(x * x - 0.6), x),
        lambda x: x * (x > 0.5),
        lambda x: hard(x) * x.abs().mean(1, keepdim=True),
        lambda x: ((x > 0.3) & (x < 0.301)).float(),
        lambda x: torch.where(x > 1, 2.71828, torch.where(x < 0, -1.0, 0.0)),
    ],
)
def test_other_chains_with_a_step_keep_their_values(activation):
    x = X.copy()
    x[0, 0, 0, 0] = 0.3005
    frozen(layer(activation), x)


def per_filter(w):
    return w.abs().mean((1, 2, 3), keepdim=True)


def about_the_mean(w):
    mean = w.mean((1, 2, 3), keepdim=True)
    return (w - mean).sign() * w.std((1, 2, 3), keepdim=True) + mean


WEIGHTS = {
    "scaled": (lambda w: through(w.sign() * per_filter(w), w.clamp(-1, 1)), "bit"),
    "powers of two": (lambda w: w.sign() * 2 ** per_filter(w).log2().round(), "bit"),
    "about the mean": (about_the_mean, "bit"),
    "ternary": (lambda w: w.sign() * (w.abs() > 0.7 * per_filter(w)) * per_filter(w), "ternary"),
    "dorefa": (lambda w: 2 * dorefa(w.tanh() / w.tanh().abs().max() / 2 + 0.5, 3) - 1, "3-bit"),
}


@pytest.mark.parametrize("name", WEIGHTS)
@pytest.mark.parametrize("bias", [None, torch.linspace(-1, 1, 6)])
def test_weights_on_a_grid_become_codes(name, bias):
    weights, width = WEIGHTS[name]
    assert layers(frozen(layer(hard, weights, bias)))[0] == f"bit x {width}s"


def two_layers(features, between=lambda x: x, scale=1.0):
    torch.manual_seed(0)
    first, last = hard(torch.randn(16, features)) * scale, hard(torch.randn(3, 16))
    net = Apply(lambda _, x: F.linear(between(F.linear(x.sign(), first)).sign(), last))
    return net, np.random.default_rng(0).normal(size=(200, features)).astype(np.float32)


@pytest.mark.parametrize(
    ("features", "between", "width"),
    [
        (9, lambda x: x, "bit"),
        (8, lambda x: x, "ternary"),
        (8, lambda x: x / 3 + 0.1, "bit"),
        (9, lambda x: torch.relu(x / 3), "ternary"),
        (9, lambda x: F.leaky_relu(x - 3), "ternary"),
    ],
)
def test_torch_sign_is_ternary_where_whole_sums_can_be_0(features, between, width):
    net, x = two_layers(features, between)
    assert layers(frozen(net, x)) == ["bit x bits", f"{width} x bits"]


def test_scaled_sums_differ_only_where_torch_rounds_a_sum_of_0():
    net, x = two_layers(40, scale=0.1)
    graph = to_graph(net, x[:1])
    first = next(node.name for node in graph.nodes if isinstance(node.op, ops.Conv))
    has_no_tie = reference.trace(graph, x)[first].all(1)
    assert has_no_tie.any() and not exact_nodes(graph)[first]
    np.testing.assert_array_equal(reference.run(graph, x)[has_no_tie], scores(net, x)[has_no_tie])


def test_an_example_of_zeros_raises_no_alarm():
    assert layers(to_graph(layer(piecewise), np.zeros_like(X))) == ["bit x bits"]


class Block(nn.Module):
    """A residual block in the manner of the published networks."""

    def __init__(self, activation, weights):
        super().__init__()
        self.activation, self.weights = activation, weights
        self.latent = nn.Parameter(torch.randn(8, 8, 3, 3) / 10)
        self.shift, self.gain = nn.Parameter(torch.zeros(1, 8, 1, 1)), nn.Parameter(torch.ones(()))
        self.centre = nn.Parameter(torch.zeros(()))
        self.norm, self.prelu = nn.BatchNorm2d(8), nn.PReLU(8)

    def forward(self, x):
        sums = F.conv2d(self.activation(self, x), self.weights(self.latent), padding=1)
        return self.prelu(self.norm(sums) + x)


FORMS = {
    "reactnet": (lambda m, x: piecewise(x + m.shift.expand_as(x)), WEIGHTS["scaled"][0]),
    "ir-net": (lambda m, x: through(F.hardtanh(x).sign(), x), WEIGHTS["powers of two"][0]),
    "adabin": (
        lambda m, x: m.gain * (piecewise((x - m.centre) / m.gain) + m.centre),
        about_the_mean,
    ),
    "bnext": (lambda m, x: through((x / 0.01).clamp(-1, 1).sign(), x.clamp(-1.5, 1.5)), torch.sign),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_published_form_updates_as_it_trains(name):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(4, 8, 1), Block(*FORMS[name]), Block(*FORMS[name]))
    model, optimizer = signbit.freeze(net, X[:1]), torch.optim.Adam(net.parameters(), 0.05)
    for _ in range(3):
        optimizer.zero_grad()
        net.train()(torch.from_numpy(X)).square().mean().backward()
        optimizer.step()
    model.update(net)
    np.testing.assert_allclose(model(X), scores(net, X), atol=1e-4)
    assert {model.kernels()[block] for block in "12"} <= {"popcount", "shuffle"}


class Wrapper(tuple):
    """Stands for a tensor and its scale, as Brevitas's `QuantTensor` does."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func(*(x[0] if isinstance(x, cls) else x for x in args), **kwargs or {})


def test_a_wrapper_of_tensors_unwraps_itself():
    inner = layer(lambda x: Wrapper((hard(x), torch.ones(1))), lambda w: Wrapper((hard(w),)))
    graph = to_graph(Apply(lambda m, x: Wrapper((m.inner(x),)), inner=inner), X)
    assert layers(graph) == ["bit x bits"]
    np.testing.assert_array_equal(reference.run(graph, X), scores(inner, X))


def test_a_weight_of_exactly_0_leaves_a_layer_binary():
    torch.manual_seed(0)
    latent, x = (
        torch.randn(256, 256),
        np.random.default_rng(0).normal(size=(9, 256)).astype(np.float32),
    )
    latent[2, 7] = latent[4, 40] = 0
    net = Apply(lambda _, x: F.linear(hard(x), latent.sign()))
    model = signbit.freeze(net, x)
    assert layers(model.graph) == ["bit x bits", "bit x 1-bits"]
    np.testing.assert_array_equal(model(x), scores(net, x))


@pytest.mark.parametrize("chain", [lambda x: x.to(torch.bfloat16), lambda x: 7 // (x * 1e9).long()])
def test_a_chain_that_cannot_be_probed_is_refused(chain):
    with pytest.raises(signbit.SignbitError, match=r"not float32|no frozen form"):
        to_graph(layer(lambda x: chain(x).float()), X)


def test_0_and_1_stay_bits_through_a_pool_and_a_flatten():
    weights = hard(torch.randn(3, 16))
    net = Apply(lambda _, x: F.linear(F.max_pool2d((x > 1).float(), 2).flatten(1), weights))
    assert layers(frozen(net)) == ["bit x bits"]


def test_torch_sign_is_ternary_after_a_sum_of_scaled_pixels():
    x = np.random.default_rng(0).integers(126, 131, X.shape, np.uint8)
    graph = frozen(layer(lambda x: ((x / 4 - 32) + (x / 4 - 32).mT).sign()), x)
    assert layers(graph) == ["ternary x bits"]


def test_no_step_is_missed_between_whole_numbers():
    x = np.arange(256, dtype=np.uint8)[:, None]
    frozen(Apply(lambda _, x: (x % 50 == 7).float()), x)


@pytest.mark.parametrize(
    "bits", [signbit.nn.Sign(), lambda x: F.max_pool2d(hard(x), 2)], ids=["sign", "pool"]
)
@pytest.mark.parametrize("detour", [lambda x: x, lambda x: 2 * x.relu() - 1])
def test_bits_stay_bits_when_some_channels_are_negated(bits, detour):
    inner = layer(lambda x: detour(x) * CHANNELS.sign())
    net = Apply(lambda m, x: m.inner(m.bits(x)), inner=inner, bits=bits)
    assert layers(frozen(net)) == ["bit x bits"]


@pytest.mark.parametrize(("bias", "width"), [(False, "ternary"), (True, "bit")])
def test_torch_sign_is_ternary_where_a_real_layer_keeps_black_at_0(bias, width):
    x = np.random.default_rng(0).integers(0, 256, X.shape, np.uint8)
    x[:, :, :3] = 0
    inner, stem = layer(torch.sign), nn.Conv2d(4, 4, 3, padding=1, bias=bias)
    net = Apply(lambda m, x: m.inner(m.stem(x / 255)), inner=inner, stem=stem)
    assert layers(frozen(net, x))[-1] == f"{width} x bits"
