"""What back ends are offered, and what they are spared."""

import os
import subprocess
import sys

import pytest
import torch
from torch.nn import BatchNorm1d, BatchNorm2d, MaxPool1d, MaxPool2d

from signbit import models, nn, optim
from signbit.nn import BinaryBlock, BinaryConv1d, BinaryConv2d, BinaryLinear, Sign, backend
from signbit.nn.fusion import output_plane


class Recording(backend.Backend):
    """Notes what it is offered, and answers with zeros."""

    def __init__(self):
        self.products, self.blocks, self.updates, self.is_willing = [], [], [], True

    def accepts(self, x, weight, window, groups):
        return self.is_willing

    def product(self, product):
        self.products.append(product)
        return self._zeros(product, (1, 1))

    def block(self, block):
        self.blocks.append(block)
        return self._zeros(block.product, block.pool)

    def _zeros(self, product, pool):
        x, weight = product.x, product.weight
        plane = [a // b for a, b in zip(output_plane(product.window, x.shape), pool, strict=True)]
        return (x.sum() * 0).expand(len(x), len(weight), *plane[4 - x.dim() :])

    def step(self, step, updates):
        self.updates += updates
        return False


@pytest.fixture
def offered(monkeypatch):
    recording = Recording()
    monkeypatch.setitem(backend.BACKENDS, "cpu", ("", ""))
    monkeypatch.setattr(backend, "_load", lambda *names: recording)
    return recording


def block(pool=None, norm=None, **options):
    return BinaryBlock(
        BinaryConv2d(2, 3, 3, **options), pool or MaxPool2d(2), norm or BatchNorm2d(3)
    )


X = torch.randn(4, 2, 8, 8, generator=torch.Generator().manual_seed(0))


def test_declined_work_and_evaluation_run_in_plain_pytorch(offered):
    net, offered.is_willing = block(), False
    y = net(X)
    offered.is_willing = True
    with nn.plain_pytorch():
        assert torch.equal(net(X), y)
    net.eval()(X)
    assert not offered.blocks and not offered.products


def test_every_layer_comes_with_one_batch_axis_and_a_2d_window(offered):
    assert BinaryLinear(8, 5, binarize_input=False, input_dropout=0.5)(X).shape == (4, 2, 8, 5)
    layer = BinaryConv1d(2, 3, 3, padding=1, binarize_input=Sign(stochastic=True))
    BinaryBlock(layer, MaxPool1d(4), BatchNorm1d(3))(X[:, :, 0])
    (dense,), (series,) = offered.products, offered.blocks
    assert (dense.x.shape, dense.input_rounding, dense.gain) == ((64, 8), None, 2)
    assert (series.product.window.before, series.pool) == ((0, 1), (1, 4))
    assert series.product.input_rounding.rule == "stochastic"


@pytest.mark.parametrize("fuses_all", [False, True])
def test_only_a_back_end_that_fuses_all_meets_quantisers_and_shortcuts(offered, fuses_all):
    offered.fuses_all = fuses_all
    nn.ResidualUnit(2, 2, input_bits=2)(X)
    (block,) = offered.blocks
    extras = block.shortcut, block.slopes, block.fixed_point, block.product.scale
    assert [extra is not None for extra in extras] == [fuses_all] * 4
    assert (block.product.x is X) == fuses_all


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
    assert torch.equal(product.x, nn.sign(X)) and product.input_rounding.rule == "sign"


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
        offered.is_willing = module is not net
        y = module(X.round())
        assert not offered.blocks and not offered.products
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
