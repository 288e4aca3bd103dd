"""Training on the CPU's kernels, with plain PyTorch as the oracle."""

import copy

import numpy as np
import pytest
import torch
from torch import nn as tnn
from torch.utils.checkpoint import checkpoint

from signbit import models, nn, optim
from signbit.backends.cpu import training as cpu
from signbit.backends.cpu.training import launcher, memory
from signbit.compiler.codegen import targets


@pytest.fixture(autouse=True)
def kernels_for_every_size(monkeypatch):
    monkeypatch.setattr(cpu, "LEAST_MULTIPLY_ADDS", 0)
    monkeypatch.setattr(launcher, "_CYCLES_WORTH_A_THREAD", 1)
    monkeypatch.setattr(launcher, "_CYCLES_WORTH_SHARING", 0)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def is_fused(tensor):
    pending, names = [tensor.grad_fn], set()
    while pending:
        node = pending.pop()
        names.add(type(node).__name__)
        pending += [parent for parent, _ in node.next_functions if parent is not None]
    return "_FusedOnCpuBackward" in names


def outcome(net, x, run=None):
    """The output, the gradients and the buffers after one pass through a copy of `net`."""
    net, x = copy.deepcopy(net), x.detach().clone().requires_grad_()
    y = (run or (lambda net, x: net(x)))(net, x)
    (y * torch.randn(y.shape, generator=torch.Generator().manual_seed(1))).sum().backward()
    gradients = [x.grad, *(p.grad for p in net.parameters() if p.requires_grad)]
    return y, [*gradients, *net.buffers()]


def assert_as_plain(net, x, run=None, exact=False):
    y, rest = outcome(net, x, run)
    with nn.plain_pytorch():
        plain_y, plain_rest = outcome(net, x, run)
    assert is_fused(y) and not is_fused(plain_y)
    assert y.is_contiguous() or not plain_y.is_contiguous()
    assert not exact or torch.equal(y, plain_y)
    for found, expected in zip([y, *rest], [plain_y, *plain_rest], strict=True):
        # The backward products round the gradient to 12 bits or more. That of a quantiser's step
        # is a sum over the whole input, whose terms mostly cancel.
        size = expected.detach().abs().max() if expected.dim() else (rest[0] * x).norm() * 2
        tolerance = float(size) * (2e-5 if found is y else 1e-3)
        torch.testing.assert_close(found, expected, rtol=0, atol=tolerance)


def target_for(seed):
    """Mostly the best. The last two multiply in other ways."""
    names = list(targets.runnable())
    return names[{3: -1, 4: -2}.get(seed % 5, 0) % len(names)]


def random_layer(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    channels, filters = pick(1, 3, 16, 33, 70), pick(1, 10, 32, 49, 100)
    batch, binary, rank = pick(2, 3, 7, 50, 61), seed % 4 != 3, seed % 3
    if rank == 0:
        channels, batch = pick(channels, 5000), batch + 4
        layer, plane = nn.BinaryLinear(channels, filters, binarize_input=binary), ()
    else:
        size, plane = rng.integers(1, 5, rank).tolist(), rng.integers(10, 14, rank).tolist()
        layer = (nn.BinaryConv1d, nn.BinaryConv2d)[rank - 1](
            *(channels, filters, size, pick(1, 1, 2, 3), pick(0, 1, 2), pick(1, 1, 2)),
            binarize_input=binary,
            padding_value=pick(0, 0, 1, -1),
        )
    # Quarters put some values exactly on zero and on the edges of the gradient's mask.
    layer.weight.data = torch.randint(-6, 7, layer.weight.shape) / 4
    x = torch.randint(-6, 7, (batch, channels, *plane)) / (4 if binary else 1)
    if rank == 2 and pick(True, False):
        layer, x = (part.to(memory_format=torch.channels_last) for part in (layer, x))
    return layer, x


@pytest.mark.parametrize("seed", range(24))
def test_layers(seed, monkeypatch):
    monkeypatch.setenv(targets.OVERRIDE, target_for(seed))
    assert_as_plain(*random_layer(seed), exact=True)


@pytest.mark.parametrize("seed", range(100, 112))
def test_blocks(seed):
    layer, x = random_layer(seed)
    kinds = [(tnn.BatchNorm1d, tnn.BatchNorm2d), (nn.ShiftBatchNorm1d, nn.ShiftBatchNorm2d)]
    norm = kinds[seed // 2 % 2][x.dim() == 4](len(layer.weight))
    norm.weight.data.normal_()
    norm.bias.data.normal_()
    pools = {3: [tnn.MaxPool1d(2)], 4: [tnn.MaxPool2d(2)]}.get(x.dim(), []) if seed % 5 else []
    assert_as_plain(nn.BinaryBlock(layer, *pools, norm), x)


WIDTHS = [(1, 2), (1, "ternary"), (2, 1), (2, 2), ("ternary", 1), (1, 4), (4, 2), (8, 8), (8, None)]


@pytest.mark.parametrize("seed", range(2 * len(WIDTHS)))
def test_widths(seed, monkeypatch):
    monkeypatch.setenv(targets.OVERRIDE, target_for(seed))
    (weight_bits, input_bits), channels = WIDTHS[seed // 2], (5, 40, 16)[seed % 3]
    layer = nn.QuantConv2d(
        *(channels, 24, 3, 1 + seed % 2, 1),
        weight_bits=weight_bits,
        input_bits=input_bits,
        input_signed=seed % 4 < 3,
        input_offsets=seed % 5 < 2,
        padding_value=(0, 0, 1, 0, -1)[seed % 5],
        rescale=False,
    )
    x = torch.randn(11, channels, 6, 7)
    assert_as_plain(layer, x if input_bits else (40 * x).round(), exact=True)


@pytest.mark.parametrize("threads", [1, 3, 7])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.BinaryConv2d(32, 304, 3, padding=1), (9, 32, 3, 3)),  # filters in chunks
        (lambda: nn.BinaryConv2d(16, 16, 3, 2, 1), (2, 16, 19, 20)),  # a ring that wraps
        (lambda: nn.BinaryConv2d(16, 16, 1, 3, 2), (3, 16, 9, 11)),  # inputs that no tap sees
        (lambda: nn.BinaryConv1d(3, 16, 9, 2, 4, 2, binarize_input=False), (300, 3, 12)),
    ],
)
def test_any_number_of_threads(layer, shape, threads):
    torch.set_num_threads(threads)
    assert_as_plain(layer(), torch.randn(shape))


@pytest.mark.parametrize(
    "unit",
    [
        lambda: nn.ResidualUnit(16, 16, input_bits=2),
        lambda: nn.ResidualUnit(10, 10),
        lambda: nn.ResidualUnit(10, 20, 2, weight_bits=2, input_bits=2),
        lambda: models.birealnet(width=8).stage1[0],
        lambda: models.birealnet(width=8).stage2[0],
        lambda: models.birealnet(width=8, end_bits=8).stage2[0],
        lambda: nn.BinaryBlock(tnn.Conv2d(8, 20, 3, bias=False), tnn.BatchNorm2d(20), tnn.PReLU()),
    ],
)
def test_residual_units_and_what_follows_a_norm(unit):
    unit = unit()
    first = next(module for module in unit.modules() if isinstance(module, tnn.Conv2d))
    x = torch.randn(5, first.in_channels, 6, 5)
    assert type(copy.deepcopy(unit)(x).grad_fn).__name__ == "_FusedOnCpuBackward"
    assert_as_plain(unit, x)


@pytest.mark.parametrize(
    "pool", [tnn.AvgPool2d(2), tnn.AvgPool2d((3, 1)), tnn.AvgPool2d(4, ceil_mode=True)]
)
def test_an_average_in_a_block(pool):
    block = nn.BinaryBlock(pool, tnn.Conv2d(19, 8, 1, bias=False), tnn.BatchNorm2d(8))
    x = torch.randn(5, 19, 6, 8).to(memory_format=torch.channels_last)
    first = type(block[:1](x.clone().requires_grad_()).grad_fn).__name__
    assert (first == "AverageBackward") == (not pool.ceil_mode)
    assert_as_plain(block, x)


def test_small_gradients_keep_their_digits_beside_large_ones():
    layer, x = nn.BinaryConv2d(16, 32, 3), torch.randn(16, 16, 8, 8)
    sizes = torch.logspace(-20, 20, 32).view(-1, 1, 1)
    found = outcome(layer, x, lambda net, x: net(x) * sizes)[1][1]
    with nn.plain_pytorch():
        expected = outcome(layer, x, lambda net, x: net(x) * sizes)[1][1]
    errors = ((found - expected) / sizes[..., None]).flatten(1).norm(dim=1)
    assert (errors < 5e-4 * (expected / sizes[..., None]).flatten(1).norm(dim=1)).all()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_gradient_that_is_not_finite_stays_so(value):
    layer, x = nn.BinaryLinear(32, 32), torch.zeros(8, 32, requires_grad=True)
    gradient = torch.randn(8, 32)
    gradient[3, 5] = value
    layer(x).backward(gradient)
    assert not x.grad[3].isfinite().any() and not layer.weight.grad[5].isfinite().any()


@pytest.mark.parametrize("name", list(targets.runnable())[1:])
def test_other_targets(monkeypatch, name):
    monkeypatch.setenv(targets.OVERRIDE, name)
    layer = nn.BinaryConv2d(40, 70, 3, padding=1)
    block = nn.BinaryBlock(layer, tnn.MaxPool2d(2), tnn.BatchNorm2d(70))
    assert_as_plain(block, torch.randn(9, 40, 8, 7))


def test_without_torchs_thread_pool(monkeypatch):
    monkeypatch.setattr(launcher.openmp, "parallel", lambda: None)
    assert_as_plain(nn.BinaryLinear(61, 67), torch.randn(20, 61), exact=True)


def test_only_a_toy_stays_with_torch(monkeypatch):
    monkeypatch.undo()
    assert not is_fused(nn.BinaryLinear(16, 16)(torch.randn(32, 16)))
    assert is_fused(nn.BinaryLinear(64, 64)(torch.randn(32, 64)))


def test_sums_past_16_bits():
    block = nn.BinaryBlock(nn.BinaryLinear(40_000, 4), tnn.BatchNorm1d(4))
    assert_as_plain(block, block[0].weight.detach().clone())


def small_block():
    return nn.BinaryBlock(nn.BinaryConv2d(16, 16, 3, padding=1), tnn.BatchNorm2d(16))


def twice_backward(net, x):
    y = net(x)
    y.square().sum().backward(retain_graph=True)
    return y


def with_frozen_weights(net, x):
    net[0].weight.requires_grad_(False)
    return net(x)


def with_a_hook(net, x):
    net[0].register_forward_hook(lambda module, inputs, sums: sums + 100 * (sums > 0))
    return net(x)


@pytest.mark.parametrize(
    "run",
    [
        twice_backward,
        with_frozen_weights,
        with_a_hook,
        lambda net, x: net(net[0](x) / 8),
        lambda net, x: torch.cat([net(x[:5]), net(x[5:])]),
        lambda net, x: checkpoint(net, x, use_reentrant=False),
        lambda net, x: net(x).relu_().view(len(x), -1),
        lambda net, x: net(x.transpose(2, 3)).sum((2, 3)),
    ],
)
def test_ways_to_use_a_block(run):
    assert_as_plain(small_block(), torch.randn(7, 16, 5, 5), run)


def test_autocast_keeps_sums_exact():
    layer = nn.BinaryLinear(2049, 3)
    x = layer.weight.detach().sign()
    with torch.autocast("cpu", torch.bfloat16):
        sums = layer(x.bfloat16().requires_grad_())
    sums.sum().backward()
    assert is_fused(sums) and sums.diagonal().tolist() == [2049] * 3
    assert layer.weight.grad.isfinite().all()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_approx_sign(layout):
    layer = nn.BinaryConv2d(21, 16, 3, binarize_input=nn.ApproxSign(offsets=21))
    assert_as_plain(layer, torch.randn(3, 21, 5, 7).to(memory_format=layout), exact=True)


def test_a_write_through_data_is_seen():
    layer, x = nn.BinaryLinear(64, 8), torch.randn(4, 64)
    before = layer(x)
    layer.weight.data.neg_()
    assert torch.equal(layer(x), -before)


@pytest.mark.parametrize("binary", [True, False])
def test_dropout_is_a_product_with_zeros(binary):
    layer = nn.BinaryConv1d(40, 48, 3, padding=1, input_dropout=0.25, binarize_input=binary)
    x = (torch.randint(2, (30, 40, 9)) * 2.0 - 1).requires_grad_()
    sums, gradient = layer(x), torch.randn(30, 48, 9)
    sums.backward(gradient)
    kept = x.grad != 0
    assert is_fused(sums) and kept.float().mean() == pytest.approx(0.75, abs=0.02)
    weight = layer.evaluation_weight().requires_grad_()
    expected = torch.conv1d(x.detach() * kept, weight, padding=1) * (1 / 0.75)
    expected.backward(gradient)
    torch.testing.assert_close(sums, expected)
    torch.testing.assert_close(layer.weight.grad, weight.grad, rtol=0, atol=2e-2)


def test_stochastic_signs_have_the_right_odds_and_follow_the_seed():
    layer = nn.BinaryLinear(4096, 1, binarize_input=nn.Sign(stochastic=True))
    layer.weight.data.fill_(1)
    levels = torch.tensor([-1.5, -1, -0.5, 0, 0.8, 1])
    x = levels.repeat_interleave(200)[:, None].expand(-1, 4096)
    draws = []
    for seed, threads in ((5, 1), (5, 2), (6, 2)):
        torch.manual_seed(seed)
        torch.set_num_threads(threads)
        draws.append(layer(x).view(6, 200))
    assert torch.equal(draws[0], draws[1]) and not torch.equal(draws[0], draws[2])
    assert not torch.equal(layer(x).view(6, 200), draws[2])
    torch.testing.assert_close(draws[0].mean(1) / 4096, levels.clamp(-1, 1), rtol=0, atol=0.005)
    assert draws[0][3].std().item() == pytest.approx(64, rel=0.2)  # as for independent signs


@pytest.mark.parametrize("kind", [optim.Adam, optim.ShiftAdaMax, optim.Bop])
def test_optimisers(kind):
    def trained():
        torch.manual_seed(0)
        net = nn.BinaryBlock(nn.BinaryLinear(37, 21), tnn.BatchNorm1d(21))
        optimizer = kind(net.parameters(), lr=0.01)
        for _ in range(5):
            for parameter in net.parameters():
                parameter.grad = torch.randn_like(parameter) * (torch.rand_like(parameter) < 0.7)
            net[0].weight.grad[0, 0] = torch.nan
            optimizer.step()
        return list(net.parameters())

    found = trained()
    with nn.plain_pytorch():
        torch.testing.assert_close(found, trained(), equal_nan=True)


def test_a_sixth_of_the_bytes_are_saved_for_backward():
    net, x = models.convnet(32, hidden=128), torch.randint(256, (20, 3, 32, 32)).float()
    parameters = {parameter.data_ptr() for parameter in net.parameters()}

    def saved_bytes():
        sizes = {}

        def note(tensor):
            sizes[tensor.data_ptr()] = tensor.nbytes
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            assert net(x).requires_grad
        return sum(size for address, size in sizes.items() if address not in parameters)

    ours = saved_bytes()
    with nn.plain_pytorch():
        assert saved_bytes() > 6 * ours


def test_memory_is_lent_again_only_when_nothing_refers_to_it():
    view = memory.empty((3_000_017,))[5:].detach().numpy()
    address = view.ctypes.data - 20
    other = memory.empty((3_000_017,))
    assert other.data_ptr() != address
    del view
    assert memory.empty((3_000_017,)).data_ptr() == address


@pytest.mark.parametrize("padding_value", [0, 1])
@pytest.mark.parametrize("padding", [(2, 2), 2, "same"])
def test_a_layer_that_is_dilated_after_it_is_made(padding, padding_value):
    layer = nn.BinaryConv2d(4, 8, 3, 2, 1, padding_value=padding_value)
    layer.stride, layer.dilation, layer.padding = 1, (2, 2), padding
    x = torch.randn(3, 4, 6, 6)
    assert layer(x).shape == (3, 8, 6, 6)
    assert_as_plain(layer, x, exact=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("momentum", torch.tensor(0.25)),
        ("eps", torch.tensor(0.5)),
        ("num_batches_tracked", None),
        ("num_batches_tracked", torch.tensor(3.0)),  # as `net.type(torch.float32)` leaves it
        ("running_var", torch.ones(16)[::2]),
    ],
)
def test_a_batch_norm_in_an_unusual_state(name, value):
    norm = tnn.BatchNorm2d(8)
    setattr(norm, name, value)
    assert_as_plain(nn.BinaryBlock(nn.BinaryConv2d(4, 8, 3), norm), torch.randn(3, 4, 6, 6))


def test_a_convolution_of_ones_own_is_not_bypassed():
    class Centred(tnn.Conv2d):
        def _conv_forward(self, x, weight, bias):
            return super()._conv_forward(x, weight - weight.mean(1, keepdim=True), bias)

    block = nn.BinaryBlock(Centred(4, 8, 3, bias=False), tnn.BatchNorm2d(8))
    x = torch.randn(3, 4, 6, 6)
    torch.testing.assert_close(block(x), block[1](block[0](x)))
