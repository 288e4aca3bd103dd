"""`binarize` with widths, on networks written as people write them."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_networks import Apply, pixels, scores

import signbit
from signbit import nn as bnn
from signbit.graph import ops
from signbit.nn.convert.averages import SummedAverage


class BasicBlock(nn.Module):
    def __init__(self, channels, filters, stride=1):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(filters), nn.BatchNorm2d(filters)
        self.relu, self.downsample = nn.ReLU(inplace=True), None
        if stride > 1:
            projection = nn.Conv2d(channels, filters, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(filters))

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 8, 7, 2, 3, bias=False), nn.BatchNorm2d(8)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        self.layer1 = nn.Sequential(BasicBlock(8, 8))
        self.layer2 = nn.Sequential(BasicBlock(8, 16, 2), BasicBlock(16, 16))
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(16, 5)

    def forward(self, x):
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        return self.fc(torch.flatten(self.avgpool(self.layer2(self.layer1(x))), 1))


def conv_norm(channels, filters, size, stride=1, groups=1):
    conv = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(filters), nn.ReLU6(inplace=True)]


class InvertedResidual(nn.Module):
    def __init__(self, channels, filters, stride):
        super().__init__()
        wide, self.has_shortcut = 3 * channels, stride == 1
        expand, depthwise = conv_norm(channels, wide, 1), conv_norm(wide, wide, 3, stride, wide)
        self.conv = nn.Sequential(*expand, *depthwise, *conv_norm(wide, filters, 1)[:2])

    def forward(self, x):
        return x + self.conv(x) if self.has_shortcut else self.conv(x)


class MobileNet(nn.Module):
    def __init__(self):
        super().__init__()
        blocks = [InvertedResidual(*sizes) for sizes in [(6, 8, 2), (8, 8, 1), (8, 8, 1)]]
        self.features = nn.Sequential(*conv_norm(3, 6, 3, 2), *blocks, *conv_norm(8, 24, 1))
        self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(24, 5))

    def forward(self, x):
        return self.classifier(F.adaptive_avg_pool2d(self.features(x), (1, 1)).flatten(1))


def batch(seed, shape=(3, 20, 20)):
    random = torch.Generator().manual_seed(seed)
    tints = torch.randn(32, shape[0], *[1] * (len(shape) - 1), generator=random)
    return tints + torch.randn(32, *shape, generator=random)


def trained(net, steps=4, shape=(3, 20, 20)):
    optimizer = signbit.optim.Adam(net.train().parameters(), lr=1e-2, scale=1)
    for step in range(steps):
        x = batch(step, shape)
        optimizer.zero_grad()
        F.cross_entropy(net(x), x.flatten(2).mean(2).argmax(1)).backward()
        optimizer.step()
    return net


def widths(net):
    """Each layer's weights' levels and its input's."""
    return {
        name: (layer.weight_grid.levels, levels_of(layer))
        for name, layer in net.named_modules()
        if isinstance(layer, bnn.BinaryLayer)
    }


def levels_of(layer):
    if quantizer := getattr(layer, "input_quantizer", None):
        return quantizer.grid.low, quantizer.grid.high
    return "sign" if layer.input_sign else None


def assert_whole_and_exact(net, x):
    model = signbit.freeze(net, x)
    for node in model.graph.nodes:
        assert not isinstance(node.op, ops.AvgPool)
        if isinstance(node.op, ops.Conv):
            assert node.op.is_exact(model.graph.tensors[node.inputs[0]]), node.name
    np.testing.assert_array_equal(model(x.numpy()), scores(net, x))


@pytest.mark.parametrize("bits", [(1, 1), (1, 2), ("ternary", 4), (8, 8)], ids=str)
@pytest.mark.parametrize(("build", "skip"), [(ResNet, ["layer2.0.downsample"]), (MobileNet, [])])
def test_with_end_bits_it_trains_and_freezes_whole(build, skip, bits):
    torch.manual_seed(0)
    net = signbit.binarize(build(), weight_bits=bits[0], input_bits=bits[1], end_bits=8, skip=skip)
    trained(net)
    assert all(parameter.grad.any() for parameter in net.parameters())
    assert_whole_and_exact(net, batch(9))


@pytest.mark.parametrize("build", [ResNet, MobileNet])
def test_at_eight_bits_it_starts_close_to_the_float_network(build):
    torch.manual_seed(0)
    net = trained(build(), 20)
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 0  # so that the copy's first batches change nothing but its steps
    bnn.calibrate_batch_norm(net, batch(0))
    whole = signbit.binarize(net, weight_bits=8, input_bits=8, end_bits=8)
    for seed in range(3):
        whole.train()(batch(seed))
    expected, found = scores(net, batch(9)), scores(whole, batch(9))
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


def test_each_layer_gets_its_width_and_shortcuts_get_bytes():
    net = signbit.binarize(ResNet(), input_bits=2, end_bits=8, skip=["layer2.0.downsample"])
    found = widths(net)
    assert found.pop("conv1") == (255, (-127, 127))
    assert found.pop("fc") == found.pop("layer2.0.downsample.0") == (255, (0, 255))
    assert list(found.values()) == [(2, (0, 3))] * 6
    calls = [node for node in net.graph.nodes if node.op == "call_module"]
    rounded = [
        x.args[0].target for x in calls if type(net.get_submodule(x.target)) is bnn.FixedPoint
    ]
    assert rounded == ["maxpool", "layer1.0.relu", "layer2.0.relu", "layer2.1.relu"]
    assert net.state_dict().keys() >= ResNet().state_dict().keys()


def test_an_input_is_unsigned_only_if_it_cannot_be_negative():
    found = widths(signbit.binarize(MobileNet(), input_bits=4, end_bits=8))
    assert [found[f"features.4.conv.{n}"][1] for n in (0, 3, 6)] == [(-7, 7), (0, 15), (0, 15)]
    # The ReLU gives way for the sign of the layer beside it.
    beside_a_sign = signbit.binarize(ResNet(), end_bits=8, skip="layer2.0.downsample")
    assert widths(beside_a_sign)["layer2.0.downsample.0"] == (255, (-127, 127))


@pytest.mark.parametrize(
    "between",
    [
        lambda _, x: x.relu() + -1,
        lambda _, x: x.relu() * -1,
        lambda _, x: x.relu() / -2,
        lambda _, x: x.relu() + x,
        lambda _, x: torch.cat([x.relu()[:, :2], x[:, 2:]], 1),
    ],
)
def test_a_relu_that_is_undone_leaves_the_input_signed(between):
    net = nn.Sequential(nn.Linear(4, 4), Apply(between), nn.Linear(4, 4), nn.Linear(4, 2))
    assert widths(signbit.binarize(net, input_bits=3)) == {"2": (2, (-3, 3))}


def test_without_end_bits_the_ends_and_what_is_skipped_stay_real():
    net = signbit.binarize(ResNet(), weight_bits=4, input_bits=4, skip=["layer2", "layer1.0.conv1"])
    assert type(net) is ResNet and type(net.bn1) is nn.BatchNorm2d
    assert widths(net) == {"layer1.0.conv2": (15, (0, 15))}


@pytest.mark.parametrize(
    ("shape", "average", "is_exact"),
    [
        ((7, 6), nn.AvgPool2d(3), True),
        ((7, 6), nn.AvgPool2d((3, 2), 2, (1, 0)), True),
        ((6, 6), nn.AvgPool2d(3, ceil_mode=True, count_include_pad=False), True),
        ((7, 6), nn.AvgPool2d(3, divisor_override=5), True),
        ((9, 6), nn.AdaptiveAvgPool2d((3, None)), True),
        ((7, 7), Apply(lambda _, x: F.avg_pool2d(x, x.size(3))), True),
        ((7, 6), Apply(lambda _, x: x.mean([2, 3])), True),
        ((7, 6), Apply(lambda _, x: torch.mean(x, dim=-1, keepdim=True)), True),
        ((11,), nn.AvgPool1d(3, 2, 1), True),
        ((11,), nn.AdaptiveAvgPool1d(1), True),
        ((7, 6), nn.AvgPool2d(3, ceil_mode=True), True),
        ((7, 6), nn.AvgPool2d(3, 1, 1, count_include_pad=False), True),
        ((7, 6), nn.AdaptiveAvgPool2d(4), False),
    ],
)
def test_every_average_keeps_its_meaning(shape, average, is_exact):
    torch.manual_seed(0)
    x, conv = batch(9, (3, *shape)), nn.Conv2d if len(shape) == 2 else nn.Conv1d
    head = nn.Linear(average(x)[0].numel(), 3)
    net = signbit.binarize(nn.Sequential(conv(3, 3, 1), average, nn.Flatten(), head), end_bits=8)
    (twin,), seen = [each for each in net.modules() if isinstance(each, SummedAverage)], []
    with twin.register_forward_hook(lambda _, args, result: seen.extend([args[0], result])):
        net(x)
    torch.testing.assert_close(seen[1], average(seen[0]))
    if is_exact:
        assert_whole_and_exact(net, x)


def test_sizes_and_scores_are_not_rounded():
    def forward(self, x):
        x = self.first(x).view(x.size(0), x.size(1) + x.shape[1])
        return self.left(x) + self.right(x)

    layers = {"first": nn.Linear(2, 4), "left": nn.Linear(4, 3), "right": nn.Linear(4, 3)}
    net = signbit.binarize(Apply(forward, **layers), end_bits=8)
    assert sum(isinstance(module, bnn.FixedPoint) for module in net.modules()) == 1
    assert_whole_and_exact(net, batch(0, (2,)))


def test_pixels_that_the_network_scales_itself_stay_exact():
    torch.manual_seed(0)
    scaled = nn.Sequential(Apply(lambda _, x: (x / 255 - 0.45) / 0.23), ResNet())
    net, x = signbit.binarize(scaled, input_bits=2, end_bits=8), pixels((3, 20, 20))
    net(torch.tensor(x).float())
    assert_whole_and_exact(net, torch.tensor(x))


@pytest.mark.parametrize("name", ["convnet", "birealnet", "resnet"])
def test_the_float_twin_of_a_ready_network_converts(name):
    torch.manual_seed(0)
    ready = getattr(signbit.models, name)(width=4, input_shape=(3, 12, 12), classes=3)
    net = signbit.binarize(bnn.float_twin(ready, nn.ReLU), input_bits=2, end_bits=8)
    x = torch.tensor(pixels((3, 12, 12)))
    net(x.float())
    assert_whole_and_exact(net, x)


def test_it_survives_saving_in_either_form():
    net, file = trained(signbit.binarize(ResNet(), input_bits=2, end_bits=8)), io.BytesIO()
    torch.save(net, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    rebuilt = signbit.binarize(ResNet(), input_bits=2, end_bits=8)
    rebuilt.load_state_dict(net.state_dict())
    for other in (loaded, rebuilt):
        np.testing.assert_array_equal(scores(other, batch(9)), scores(net, batch(9)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": ["layer2.0.downsampel"]}, "nearest name is 'layer2.0.downsample'"),
        ({"skip": ["bn1"]}, "'bn1', which is no Linear"),
        ({"skip": [nn.ReLU()]}, "names, not a ReLU"),
        ({"weight_bits": 9}, "weight_bits: a width is 1 to 8"),
        ({"input_bits": None}, "input_bits: a width is 1 to 8"),
        ({"end_bits": 0}, "end_bits: a width is 1 to 8"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(signbit.SignbitError, match=message):
        signbit.binarize(ResNet(), **options)


def test_steps_follow_activations_that_no_batch_norm_holds():
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)), torch.randn(64, 8)
    wide = signbit.binarize(net, weight_bits=8, input_bits=8, end_bits=8)
    for growth in [1] * 5 + [20] * 60:
        found = wide(x * growth)
    assert (found - net(x * 20)).abs().max() < 0.05 * net(x * 20).abs().max()
