"""A network that would freeze to something else is refused, and a sound one never is."""

import ctypes

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_networks import Apply, pixels, scores, unsettle

import signbit
from signbit import SignbitError
from signbit import nn as bnn
from signbit.compiler.codegen import llvm
from signbit.graph.fold.comparison import Comparison
from signbit.importers.torch import rules, to_graph

X = np.random.default_rng(0).normal(size=(64, 12)).astype(np.float32)


def changed_between_layers(change):
    def forward(m, x):
        hidden = m.first(x)
        change(hidden)
        return m.last(hidden)

    torch.manual_seed(0)
    return Apply(forward, first=nn.Linear(12, 32), last=nn.Linear(32, 4))


@pytest.mark.parametrize(
    "change",
    [
        lambda h: h.data.sign_(),
        lambda h: h.data.clamp_(-0.1, 0.1),
        lambda h: h.detach().data.copy_(h.sign()),
        lambda h: setattr(h, "data", h.data.relu()),
    ],
)
def test_a_change_through_data_is_followed(change):
    net = changed_between_layers(change)
    np.testing.assert_allclose(signbit.freeze(net, X)(X), scores(net, X), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h: h.data.t().mul_(2), r"'first.*changed in place"),
        (lambda h: h.data[:, :1].clamp_(-1e6, 1e6), "changed in place"),  # no probe would show it
        (lambda h: torch.tanh(h, out=h.data), "in tanh, this form"),
    ],
)
def test_a_change_through_another_view_is_refused(change, message):
    with pytest.raises(SignbitError, match=message):
        signbit.freeze(changed_between_layers(change), X)


def test_a_change_that_torch_never_sees_is_refused():
    def native_code(hidden):
        with torch._C.DisableTorchFunction():
            ctypes.memset(hidden.data_ptr(), 0, 4)

    with pytest.raises(SignbitError, match=r"'last.*gives other values"):
        signbit.freeze(changed_between_layers(native_code), X)


def test_a_wrong_rule_is_caught_on_the_example(monkeypatch):
    monkeypatch.setitem(rules.FUNCTIONS, F.relu6, rules.FUNCTIONS[F.relu])
    net = Apply(lambda _, x: F.relu6(x))
    with pytest.raises(SignbitError, match="gives other values"):
        signbit.freeze(net, X + 6)  # the random probe stays below 6


def test_a_threshold_that_is_one_off_is_caught(monkeypatch):
    as_op = Comparison.as_op

    def one_off(self, x):
        op = as_op(self, x)
        op.thresholds[:] += 1
        return op

    x = pixels((3, 8, 8))
    net = unsettle(signbit.models.convnet((8,), hidden=(16,), input_shape=(3, 8, 8)), x)
    monkeypatch.setattr(Comparison, "as_op", one_off)
    with pytest.raises(SignbitError, match="folding changed"):
        signbit.freeze(net, x)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_bits_on_a_knife_edge_after_real_sums_raise_no_alarm(seed, dtype):
    torch.manual_seed(seed)
    x = pixels((3, 9, 9), 1, seed).astype(dtype)
    first = bnn.BinaryConv2d(3, 24, 3, binarize_input=False) if seed % 2 else nn.Conv2d(3, 24, 3)
    net = nn.Sequential(Apply(lambda _, x: x / 255), first, nn.BatchNorm2d(24))
    net.extend([bnn.BinaryConv2d(24, 8, 3), nn.BatchNorm2d(8), nn.AvgPool2d(2), nn.BatchNorm2d(8)])
    net.extend([nn.Flatten(), bnn.BinaryLinear(32, 5), nn.Softmax(1)])
    assert to_graph(unsettle(net, x, seed), x).output.shape == (5,)


def test_a_lower_precision_for_torch_raises_no_alarm():
    matmul = torch.backends.mkldnn.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        to_graph(nn.Linear(512, 512), np.ones((1, 512), np.float32))
        assert matmul.fp32_precision == "bf16"
    finally:
        matmul.fp32_precision = before


@pytest.mark.parametrize(
    "example", [X[:0], X * np.nan, X * 1e37, torch.empty(1, 12, device="meta")]
)
def test_an_example_needs_no_sensible_values(example):
    net = changed_between_layers(lambda h: None)
    np.testing.assert_allclose(signbit.freeze(net, example)(X), scores(net, X), atol=1e-5)


def test_a_network_past_the_limit_is_refused_before_it_takes_memory():
    net, devices = signbit.models.convnet((256,), hidden=(), input_shape=(3, 8, 8)), set()
    net.pixels.register_forward_hook(lambda module, args, y: devices.add(y.device.type))
    with pytest.raises(SignbitError, match=r"'conv1\.0'.*past the limit of 134,217,728 elements"):
        signbit.freeze(net, np.zeros((1, 3, 1024, 1024), np.uint8))
    assert devices == {"meta"}


def test_a_large_input_freezes_though_the_network_cannot_run_without_values():
    net = Apply(lambda _, x: x + torch.ones(1, device=x.device))
    x = pixels((1, 512, 512), 1)
    np.testing.assert_array_equal(signbit.freeze(net, x)(x), x + 1.0)


def test_running_out_of_memory_is_named():
    with pytest.raises(SignbitError, match="out of memory"):
        signbit.freeze(Apply(lambda _, x: x + torch.empty(2**60, dtype=torch.uint8)), X)


@pytest.mark.parametrize("start", [0.0, 1.0])
def test_a_learned_clamp_updates_without_compiling(start, monkeypatch):
    net = Apply(lambda m, x: m.sign(x).clamp(max=m.top) + x.clamp(max=m.top), sign=bnn.Sign())
    net.top = nn.Parameter(torch.tensor(start))
    model = signbit.freeze(net, X)
    model(X)
    monkeypatch.setattr(llvm, "object_file", None)
    net.top.data += 0.25
    model.update(net)
    np.testing.assert_array_equal(model(X), scores(net, X))


def test_a_learned_value_used_as_a_plain_number_updates():
    net = Apply(lambda m, x: F.pad(x * m.gain.item(), (1, 1), value=m.gain.item()))
    net.gain = nn.Parameter(torch.tensor(1.0))
    model = signbit.freeze(net, X)
    net.gain.data += 0.25
    model.update(net)
    np.testing.assert_array_equal(model(X), scores(net, X))


def test_other_layers_are_no_update():
    with pytest.raises(SignbitError, match="layers differ"):
        signbit.freeze(nn.Linear(12, 3), X).update(nn.Linear(12, 4))
