import copy

import numpy as np
import pytest
import torch
from torch import nn

import signbit
from signbit.backends.cpu import training as cpu
from signbit.nn import calibrate_batch_norm

X = np.random.default_rng(0).integers(0, 256, (96, 2, 8, 8), dtype=np.uint8)


def noisy_network(**options):
    torch.manual_seed(0)
    noise = {"input_dropout": 0.2, "dropout": 0.5, "stochastic": True, "stochastic_weights": True}
    return signbit.models.convnet((8,), hidden=(16,), input_shape=X.shape[1:], **noise, **options)


@pytest.mark.parametrize("overhead", [0, 10**9], ids=["kernels", "plain"])
def test_each_norm_gets_the_statistics_of_what_evaluation_feeds_it(overhead, monkeypatch):
    monkeypatch.setattr(cpu, "LEAST_MULTIPLY_ADDS", overhead)
    net, seen = noisy_network(), {}
    calibrate_batch_norm(net, X)
    for block in (net.conv1, net.conv2, net.dense1):
        block[-1].register_forward_pre_hook(lambda norm, args: seen.update({norm: args[0]}))
    net.eval()(torch.tensor(X).float())
    assert len(seen) == 3
    for norm, x in seen.items():
        rows = x.transpose(0, 1).flatten(1)
        torch.testing.assert_close(norm.running_mean, rows.mean(1), rtol=1e-3, atol=1e-3)
        torch.testing.assert_close(norm.running_var, rows.var(1), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", [nn.BatchNorm1d, signbit.nn.ShiftBatchNorm1d])
@pytest.mark.parametrize(("count", "batch"), [(2, 128), (3, 2), (95, 10)])
def test_every_sample_counts_alike(kind, count, batch):
    norm, x = kind(8), X[:count, 0, 0]
    calibrate_batch_norm(norm, x, batch)
    np.testing.assert_allclose(norm.running_mean, x.mean(0), rtol=1e-5)


def test_nothing_else_changes():
    net = noisy_network(shift_norm=True)
    net.dense1.eval()
    before, random = copy.deepcopy(net), torch.get_rng_state()
    calibrate_batch_norm(net, X)
    assert torch.equal(torch.get_rng_state(), random) and repr(net) == repr(before)
    assert [m.training for m in net.modules()] == [m.training for m in before.modules()]
    for (name, now), earlier in zip(
        net.state_dict().items(), before.state_dict().values(), strict=True
    ):
        assert torch.equal(now, earlier) != ("running" in name)


def test_a_norm_that_the_network_keeps_frozen_stays_so():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)[0].eval()
            return self

    net = Frozen(nn.BatchNorm2d(2), nn.BatchNorm2d(2))
    calibrate_batch_norm(net, X)
    assert not net[0].running_mean.any() and net[1].running_mean.all()


@pytest.mark.parametrize(("x", "cause"), [(X[:1], "two samples"), (X * np.nan, "NaN")])
def test_bad_samples_are_refused(x, cause):
    with pytest.raises(signbit.SignbitError, match=cause):
        calibrate_batch_norm(noisy_network(), x)
