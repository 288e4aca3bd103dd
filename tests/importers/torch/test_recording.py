"""Ordinary torch code freezes to what it computes, or is refused by name."""

import contextlib
import copy
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_networks import Apply, pixels, scores, unsettle

import signbit
from signbit import SignbitError
from signbit import nn as bnn
from signbit.graph import file, reference
from signbit.importers.torch import to_graph

IMAGE, SERIES, VECTOR = (4, 7, 6), (4, 9), (6,)


def floats(shape, batch=5):
    return np.random.default_rng(1).normal(size=(batch, *shape)).astype(np.float32)


def assert_freezes(net, x):
    graph = to_graph(net, x[:1])
    np.testing.assert_allclose(reference.run(graph, x), scores(net, x), rtol=1e-4, atol=1e-5)
    return graph


def in_place(m, x):
    y = x * 1.5
    y += x
    y -= 0.25
    y.mul_(m.channel).div_(3).relu_()
    F.hardtanh(y, 0.1, 0.5, inplace=True)
    return y


def by_shape(m, x):
    if x.dim() == 4 and x.shape[-1] > 2 and x.is_floating_point():
        x = x.reshape(len(x), x.size(1), -1)
    return x.to(m.channel.dtype).to(x.device) + x.new_tensor(2.0)


def changes_a_view(m, x):
    y = x + 1
    y.view(len(y), -1).relu_()
    return y


def assigns_a_part(m, x):
    x[:, 0] = 0
    return x


def swallows_errors(m, x):
    with contextlib.suppress(Exception):
        x = x / x.max().item()
    return x


def remembers(m, x):
    y = x if not hasattr(m, "last") else x + m.last
    m.last = x[:1]
    return y


def module_of(function):
    torch.manual_seed(0)
    net = Apply(function, channel=nn.Parameter(torch.randn(4, 1, 1)))
    net.register_buffer("table", torch.randn(7, 6))
    return net


FUNCTIONS = {
    "arithmetic": lambda m, x: (3 - x) / 7 + -x * 2 - (x + 1),
    "named arithmetic": lambda m, x: torch.sub(torch.add(x, x.neg(), alpha=3), other=2, alpha=2),
    "constants first": lambda m, x: m.channel - m.channel.exp() * x + (m.table + x),
    "constants by position": lambda m, x: (x - m.table) / m.table[0],
    "sum of branches": lambda m, x: sum([x, x.relu(), F.relu6(x * 9)]),
    "clamps": lambda m, x: x.clamp(-1, 1) + x.clamp(max=0.2) + torch.clamp_min(x, -0.5),
    "comparisons": lambda m, x: (x.relu() > 0).float() + 2 * (x.relu() <= 0).float(),
    "in place": in_place,
    "by shape": by_shape,
    "identities": lambda m, x: F.dropout(x.clone().detach().float().contiguous(), 0.5, m.training),
    "nothing": lambda m, x: x,
    "reshapes": lambda m, x: (
        x.view(-1, 28, 6).unsqueeze(1).flatten(2).squeeze().unflatten(1, (2, -1))
    ),
    "new axes": lambda m, x: x[:, None, ..., None][..., 0][:, 0],
    "permutations": lambda m, x: x.permute(0, 2, 3, 1).transpose(1, -1).mT.movedim(1, 2),
    "channel shuffle": lambda m, x: x.view(-1, 2, 2, 7, 6).transpose(1, 2).reshape_as(x),
    "strided shortcut": lambda m, x: F.pad(x[:, :, ::2, ::3], (0, 0, 0, 0, 1, 2)),
    "strided series": lambda m, x: x.flatten(2)[..., ::5],
    "border": lambda m, x: F.pad(x, (1, 2, 3, 0), value=0.5),
    "border of a vector": lambda m, x: F.pad(x.flatten(1), (1, 2)),
    "joins": lambda m, x: torch.cat([torch.cat((x, -x), dim=1)] * 2, -1),
    "global mean": lambda m, x: x.mean((2, 3)),
    "other means": lambda m, x: x.mean(-1).mean(1, keepdim=True) + torch.mean(x, [1, 3])[:, None],
    "sum and max": lambda m, x: x.sum((2, 3)) + x.amax(dim=(-1, -2)) + x.flatten(2).max(2)[0],
    "softmax": lambda m, x: x.softmax(1) + F.log_softmax(x, dim=-1) + torch.softmax(x, 2),
    "matrix product": lambda m, x: x @ m.table.T,
    "unused work": lambda m, x: (x.sin().mean(0), x + 1)[1],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functional_code(name):
    assert_freezes(module_of(FUNCTIONS[name]), floats(IMAGE))


LAYERS = [
    (lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), groups=2), IMAGE),
    (lambda: nn.Conv2d(4, 3, (2, 4), padding="same"), IMAGE),
    (lambda: nn.Conv1d(4, 4, 3, padding="valid", groups=4, bias=False), SERIES),
    (lambda: nn.Linear(6, 3), VECTOR),
    (lambda: nn.Linear(9, 3), SERIES),
    (lambda: nn.Linear(6, 3), IMAGE),
    (lambda: bnn.BinaryLinear(9, 3, bias=True, channel_scale=True), SERIES),
    (lambda: bnn.BinaryLinear(9, 3, binarize_input=bnn.Sign(offsets=4)), SERIES),
    (lambda: bnn.BinaryConv2d(4, 3, 3, binarize_input=False), IMAGE),
    (lambda: bnn.BinaryConv2d(4, 3, 3, binarize_weight=False, padding=1, padding_value=1), IMAGE),
    (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 3, 3)), SERIES),
    (lambda: nn.BatchNorm2d(4, affine=False), IMAGE),
    (lambda: nn.SyncBatchNorm(4), IMAGE),
    (lambda: bnn.ShiftBatchNorm1d(4), SERIES),
    (lambda: nn.PReLU(), IMAGE),
    (lambda: nn.MaxPool2d(2, ceil_mode=True), IMAGE),
    (lambda: nn.MaxPool2d((3, 2), (2, 1), (1, 0), dilation=(1, 2)), IMAGE),
    (lambda: nn.MaxPool1d(4, 3, 1, ceil_mode=True), SERIES),
    (lambda: nn.AvgPool2d(2, ceil_mode=True), IMAGE),
    (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True), IMAGE),
    (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), IMAGE),
    (lambda: nn.AvgPool1d(3, 1, 1), SERIES),
    (lambda: nn.AdaptiveAvgPool2d(1), IMAGE),
    (lambda: nn.AdaptiveAvgPool2d((3, None)), IMAGE),
    (lambda: nn.AdaptiveMaxPool2d((2, 3)), IMAGE),
    (lambda: nn.AdaptiveMaxPool1d(3), SERIES),
    (lambda: nn.AdaptiveAvgPool1d(1), SERIES),
    (lambda: nn.Sequential(nn.Dropout2d(), nn.Identity(), nn.AlphaDropout()), IMAGE),
    (lambda: nn.LogSoftmax(1), VECTOR),
    (lambda: nn.Sigmoid(), IMAGE),
    (lambda: bnn.BinaryConv1d(4, 4, 3, padding=2, padding_mode="circular"), SERIES),
    (lambda: nn.Conv2d(4, 4, 3, padding=(1, 2), padding_mode="reflect"), IMAGE),
    (lambda: nn.ConvTranspose2d(4, 6, 3, 2, groups=2), IMAGE),
    (lambda: nn.ChannelShuffle(2), IMAGE),
    (lambda: nn.RMSNorm(9), SERIES),
    (lambda: nn.Upsample(scale_factor=2.5, mode="nearest-exact"), SERIES),
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("make", "shape"), LAYERS)
def test_a_bare_layer(make, shape):
    torch.manual_seed(0)
    assert_freezes(unsettle(make(), floats(shape)), floats(shape))


@pytest.mark.parametrize("size", [32, 70])
def test_birealnet(size):
    torch.manual_seed(0)
    x = pixels((3, size, size), 2)
    net = signbit.models.birealnet(width=4, input_shape=x.shape[1:], classes=5)
    for _ in range(3):
        net(torch.from_numpy(x).float())
    np.testing.assert_allclose(signbit.freeze(net, x)(x), scores(net, x), rtol=1e-3, atol=1e-4)


def test_a_shared_layer_is_frozen_at_each_use():
    layer = bnn.BinaryLinear(6, 6)
    graph = assert_freezes(nn.Sequential(layer, layer), floats(VECTOR))
    assert [node.name for node in graph.nodes[1::2]] == ["0", "0#2"]


def test_hooks_and_subclasses_take_effect():
    class Doubled(bnn.BinaryLinear):
        def forward(self, x):
            return 2 * super().forward(x)

    net = nn.Sequential(bnn.BinaryLinear(6, 6), Doubled(6, 3))
    net[0].register_forward_pre_hook(lambda module, args: args[0] - 0.5)
    net[0].register_forward_hook(lambda module, args, output: output - 1)
    net[1].input_sign.register_forward_hook(lambda module, args, output: -output)
    net[1].weight_sign.register_forward_hook(lambda module, args, output: output / 2)
    assert_freezes(net, floats(VECTOR))


def test_freezing_leaves_the_network_as_it_was():
    def forward(m, x):
        m.calls += 1
        m.body[0].weight.data.clamp_(-0.1, 0.1)
        torch.rand(1)
        return m.body(x)

    body = nn.Sequential(bnn.BinaryLinear(6, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 2))
    net = Apply(forward, body=body, calls=0, lock=threading.Lock())
    body[3].eval()

    def state():
        members = [
            (module.training, len(module._forward_hooks), sorted(vars(module)))
            for module in net.modules()
        ]
        values = [tensor.tolist() for tensor in net.state_dict().values()]
        parameters = [(id(parameter), parameter.requires_grad) for parameter in net.parameters()]
        return members, values, parameters, net.calls, torch.get_rng_state().tolist()

    before = state()
    to_graph(net, floats(VECTOR))
    assert state() == before
    with pytest.raises(SignbitError):
        to_graph(net, floats(SERIES))
    assert state() == before


def test_the_graph_shares_no_memory_with_the_network():
    net = nn.Linear(6, 2)
    graph = to_graph(net, floats(VECTOR))
    before = file.to_bytes(graph)
    net.weight.data.zero_(), net.bias.data.zero_()
    assert file.to_bytes(graph) == before


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_another_type_freezes_as_its_float32_copy(dtype):
    x = pixels(IMAGE)
    net = unsettle(signbit.models.convnet((4,), hidden=(), input_shape=IMAGE), x).to(dtype)
    expected = to_graph(copy.deepcopy(net).float(), x)
    with torch.autocast("cpu"), torch.inference_mode():
        assert file.to_bytes(to_graph(net, torch.from_numpy(x))) == file.to_bytes(expected)
    assert next(net.parameters()).dtype == dtype


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="a CUDA device is missing")
def test_a_network_on_a_gpu_freezes_as_on_the_cpu():
    x = pixels(IMAGE)
    net = unsettle(signbit.models.convnet((4,), hidden=(), input_shape=IMAGE), x)
    expected = file.to_bytes(to_graph(net, x))
    assert file.to_bytes(to_graph(net.cuda(), torch.from_numpy(x).cuda())) == expected
    assert next(net.parameters()).is_cuda


def test_wrapped_and_compiled_networks_freeze_as_the_network_itself():
    x = floats(VECTOR)
    net = unsettle(nn.Sequential(bnn.BinaryLinear(6, 3), nn.BatchNorm1d(3)), x)
    expected = file.to_bytes(to_graph(net, x))
    net[0].compile(backend="eager")
    wrapped = torch.compile(nn.DataParallel(net), backend="eager")
    assert file.to_bytes(to_graph(wrapped.cpu(), x)) == expected


def test_buffers_scale_an_8_bit_input_like_numbers():
    net = Apply(
        lambda m, x: m.conv((x - m.mean) / m.mean),
        conv=bnn.BinaryConv2d(4, 2, 3, 1, 1, binarize_input=False),
    )
    net.register_buffer("mean", torch.full((4, 1, 1), 127.5))
    graph = assert_freezes(net, pixels(IMAGE))
    assert graph.tensors["conv"].is_whole


REFUSED = [
    (lambda m, x: F.gelu(x), "uses gelu, which has no frozen form"),
    (lambda m, x: x.round(), "a quantiser of up to 8 bits"),
    (lambda m, x: x + 1 if x.sum() > 0 else x, "cannot branch on its data"),
    (lambda m, x: x / x.max().item(), "uses item"),
    (lambda m, x: torch.from_numpy(x.numpy()), "uses numpy"),
    (lambda m, x: torch.tensor(x.tolist()), "uses tolist"),
    (swallows_errors, "uses item"),
    (assigns_a_part, "uses setitem"),
    (lambda m, x: x - x.mean(0, keepdim=True), "batch as the first"),
    (lambda m, x: x / x.max(), "batch as the first"),
    (lambda m, x: x.softmax(0), "mixes the samples"),
    (lambda m, x: x.flip(0), "mixes the samples"),
    (lambda m, x: x[list(range(len(x)))[::-1]], "mixes the samples"),
    (lambda m, x: x[:, [0, 1], [2, 3]], "each axis by itself"),
    (lambda m, x: F.interpolate(x, 9, mode="bicubic"), "the modes are"),
    (lambda m, x: x.view(-1, 3, 56).transpose(0, 1), "batch as the first"),
    (lambda m, x: x.view(-1, 42), "batch as the first"),
    (lambda m, x: torch.cat([x, x]), "batch as the first"),
    (lambda m, x: x.view(1, 168), "takes a batch of any size"),
    (lambda m, x: x + torch.arange(len(x)).view(-1, 1, 1, 1), "does not fit one sample"),
    (lambda m, x: x**x, "only one operand"),
    (lambda m, x: x**5, "The powers are"),
    (lambda m, x: x.to(torch.float64), "not float32"),
    (lambda m, x: torch.div(x, 2, rounding_mode="floor"), "rounding"),
    (lambda m, x: F.dropout(x), "training=self.training"),
    (lambda m, x: F.adaptive_avg_pool2d(x, 4), "uneven windows"),
    (lambda m, x: x / 0, "finite"),
]


@pytest.mark.parametrize(("function", "reason"), REFUSED)
def test_a_refusal_names_the_layer_and_the_cause(function, reason):
    net = nn.Sequential(nn.Sequential(nn.ReLU(), module_of(function)), nn.ReLU())
    with pytest.raises(SignbitError, match=r"layer '0\.1' \(Apply\)") as refusal:
        to_graph(net, floats(IMAGE))
    assert reason in str(refusal.value)


def with_nan(layer):
    next(layer.parameters()).data.view(-1)[0] = torch.nan
    return layer


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: module_of(changes_a_view), "'0' is changed in place"),
        (lambda: module_of(lambda m, x: x / len(x)), "'0' changes from one batch to the next"),
        (lambda: module_of(lambda m, x: x.relu() if len(x) > 2 else x), "changes from one batch"),
        (lambda: module_of(lambda m, x: x + torch.rand(1)), "changes from one batch"),
        (lambda: module_of(remembers), "changes from one batch"),
        (lambda: module_of(lambda m, x: "x"), "is a str"),
        (lambda: module_of(lambda m, x: m.table), "does not follow from its input"),
        (lambda: nn.BatchNorm2d(4, track_running_stats=False), "'0'.*batch's own statistics"),
        (lambda: bnn.ShiftBatchNorm2d(4, track_running_stats=False), "batch's own statistics"),
        (lambda: with_nan(bnn.BinaryConv2d(4, 4, 3)), "'0'.*NaN"),
        (lambda: with_nan(nn.BatchNorm2d(4)), "'0'.*finite"),
        (lambda: nn.Linear(5, 5), r"'0' \(Linear\) fails on a batch of shape"),
        (lambda: nn.LazyLinear(5), "'0'.*has no weights yet"),
        (lambda: nn.Linear(6, 5, device="meta"), "has no weights yet"),
        pytest.param(
            lambda: torch.jit.script(nn.ReLU()),
            "'0'.*TorchScript",
            marks=pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="torch dropped it"),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_refusals(make, message):
    with pytest.raises(SignbitError, match=message):
        to_graph(nn.Sequential(make()), floats(IMAGE))


@pytest.mark.parametrize(
    ("net", "example", "message"),
    [
        (nn.ReLU(), np.zeros((1, 3), np.int64), "holds int64"),
        (nn.ReLU(), np.zeros(3, np.float32), "must be a batch"),
        (nn.ReLU(), [[1.0], [1.0, 2.0]], "one array or tensor"),
        (torch.relu, np.zeros((1, 3), np.float32), "expected a torch module"),
    ],
)
def test_bad_arguments(net, example, message):
    with pytest.raises(SignbitError, match=message):
        signbit.freeze(net, example)
