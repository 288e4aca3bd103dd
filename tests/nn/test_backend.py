"""What back ends are offered, and what they are spared."""

import os
import subprocess
import sys

import pytest
import torch
from torch.nn import BatchNorm1d, BatchNorm2d, MaxPool1d, MaxPool2d

from signbit import models, nn, optim
from signbit.nn import BinaryBlock, BinaryConv1d, BinaryConv2d, BinaryLinear, Sign, backend


class Declining(backend.Backend):
    def __init__(self):
        self.products, self.blocks, self.updates = [], [], []

    def product(self, product):
        self.products.append(product)

    def block(self, block):
        self.blocks.append(block)

    def step(self, step, updates):
        self.updates += updates
        return False


@pytest.fixture
def offered(monkeypatch):
    declining = Declining()
    monkeypatch.setitem(backend.BACKENDS, "cpu", ("", ""))
    monkeypatch.setattr(backend, "_load", lambda *names: declining)
    return declining


def block(pool=None, norm=None, **options):
    return BinaryBlock(
        BinaryConv2d(2, 3, 3, **options), pool or MaxPool2d(2), norm or BatchNorm2d(3)
    )


X = torch.randn(4, 2, 8, 8, generator=torch.Generator().manual_seed(0))


def test_declined_work_runs_in_plain_pytorch(offered):
    net = block()
    y = net(X)
    assert offered.blocks[0].pool == (2, 2) and len(offered.products) == 1
    with nn.plain_pytorch():
        assert torch.equal(net(X), y)
    net.eval()(X)
    assert len(offered.blocks) == len(offered.products) == 1


def test_every_layer_comes_as_a_2d_convolution(offered):
    BinaryLinear(8, 5, binarize_input=False, input_dropout=0.5)(X)
    layer = BinaryConv1d(2, 3, 3, padding=1, binarize_input=Sign(stochastic=True))
    BinaryBlock(layer, MaxPool1d(4), BatchNorm1d(3))(X[:, :, 0])
    dense, series = offered.products
    assert (dense.x.shape, dense.weight.shape) == ((64, 8, 1, 1), (5, 8, 1, 1))
    assert (dense.input_rounding, dense.gain) == (None, 2)
    assert (series.x.shape, series.window.before) == ((4, 2, 1, 8), (0, 1))
    assert (series.input_rounding, offered.blocks[0].pool) == ("stochastic", (1, 4))


@pytest.mark.parametrize(
    "net",
    [
        block(MaxPool2d(3, 2)),
        block(MaxPool2d(2, padding=1)),
        block(MaxPool2d(2, dilation=2)),
        block(MaxPool2d(2, ceil_mode=True)),
        block(torch.nn.AvgPool2d(2)),
        block(norm=BatchNorm2d(3, affine=False)),
        block(norm=BatchNorm2d(3, momentum=None)),
        block(norm=BatchNorm2d(3).eval()),
        block(norm=torch.nn.GroupNorm(1, 3)),
        block(bias=True),
        block(channel_scale=True),
        block()[:2],
    ],
)
def test_an_unusual_block_offers_only_its_product(offered, net):
    net(X)
    assert not offered.blocks and len(offered.products) == 1


@pytest.mark.parametrize("child", ["0", "0.input_sign", "0.weight_sign", "1", "2"])
@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward"])
def test_a_hook_on_a_child_is_called(offered, child, kind):
    net, calls = block(), []
    getattr(net.get_submodule(child), f"register_{kind}_hook")(lambda *args: calls.append(1))
    net(X.clone().requires_grad_()).sum().backward()
    assert calls == [1] and not offered.blocks


def test_a_global_hook_sees_every_module(offered):
    net, seen = block(), set()
    with torch.nn.modules.module.register_module_forward_hook(lambda module, *_: seen.add(module)):
        net(X)
    assert seen == set(net.modules())


def test_another_gradient_is_applied_before_the_back_end(offered):
    class Gentle(nn.Sign):
        def surrogate(self, x):
            return 1 - x.tanh() ** 2

    block(binarize_input=Gentle())(X)
    product = offered.blocks[0].product
    assert torch.equal(product.x, nn.sign(X)) and product.input_rounding == "sign"


def test_a_sign_with_its_own_forward_is_neither_offered_nor_rounded(offered):
    class Quarter(Sign):
        def forward(self, x):
            return super().forward(x) / 4

    assert BinaryConv2d(1, 1, 1, binarize_input=Quarter())(torch.ones(1, 1, 1, 1)).abs() == 0.25
    assert not offered.products


def test_wrong_shapes_get_torchs_errors(offered):
    for x in (X[:, :1], X[:, :, :2, :2], X[:, :, :3, :3], X[:1, :, :4, :4], X[0, 0]):
        with pytest.raises((RuntimeError, ValueError)):
            block()(x)
    assert not offered.blocks


def test_a_network_compiles_as_one_graph(offered):
    net = models.convnet((3,), hidden=(4,), input_shape=(2, 8, 8), shift_norm=True)
    results = []
    for module in (torch.compile(net, fullgraph=True, backend="aot_eager"), net):
        assert not offered.blocks and not offered.products
        y = module(X.round())
        results.append([y, *torch.autograd.grad(y.square()[0].sum(), list(net.parameters()))])
    torch.testing.assert_close(*results)


def test_fx_traces_through_a_block(offered):
    class Tracer(torch.fx.Tracer):
        def is_leaf_module(self, module, path):
            return not isinstance(module, BinaryBlock)

    assert [node.target for node in Tracer().trace(block()).nodes][1:-1] == ["0", "1", "2"]


def test_only_dense_float32_updates_are_offered(offered):
    parameters = [torch.ones(4), torch.ones(4).double(), torch.ones(8)[::2]]
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    optim.Adam(parameters, 0.5).step()
    assert [update.parameter is parameters[0] for update in offered.updates] == [True]
    assert [parameter.mean().item() for parameter in parameters] == pytest.approx([0.5] * 3)


def test_the_environment_forces_plain_pytorch():
    code = (
        "import torch; from signbit.nn import backend as b; b.BACKENDS['cpu'] = 'absent', 'torch';"
        "assert b.backend_for(torch.ones(1)) is None"
    )
    environment = os.environ | {"SIGNBIT_PLAIN_PYTORCH": "1"}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0
