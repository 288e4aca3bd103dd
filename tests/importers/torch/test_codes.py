"""Networks of any width freeze to their own codes, with no tolerance."""

import random

import numpy as np
import pytest
import torch
from mixed_graphs import BITS
from torch import nn
from torch_networks import Apply, pixels, scores, unsettle

import signbit
from signbit import nn as bnn
from signbit.graph import file, ops, reference
from signbit.graph.fold import exact_nodes
from signbit.importers.torch import to_graph


def settled(net, x, seed=0):
    """`net` with steps and ranges from `x`, and with slopes and scales of either sign."""
    for module in net.modules():
        if isinstance(module, bnn.Quantizer) and module.offset is not None:
            module.offset.data.normal_(0, 0.3)
    with torch.no_grad():
        for _ in range(3):
            net.train()(torch.as_tensor(x).float())
    return unsettle(net, x, seed)


def random_network(seed):
    torch.manual_seed(seed)
    pick = random.Random(seed).choice
    net, channels = nn.Sequential(Apply(lambda _, x: x - 128)), 2

    def options(input_bits):
        flags = ("bias", "input_signed", "input_offsets", "rescale")
        widths = {"weight_bits": pick(BITS), "input_bits": input_bits}
        return widths | {flag: pick([False, True]) for flag in flags}

    for depth in range(3):
        filters = pick([3, 8, 17])
        input_bits = BITS[(seed + 3 * depth) % 9] if depth else None
        net.append(bnn.QuantConv2d(channels, filters, 3, padding=1, **options(input_bits)))
        norm = pick([nn.BatchNorm2d, nn.BatchNorm2d, bnn.ExactBatchNorm2d])(filters)
        pool = pick([nn.MaxPool2d(2, ceil_mode=True), nn.MaxPool2d(3, 2, 1)])
        tails = [[norm], [pool, norm], [norm, nn.ReLU(), pool], [norm, nn.PReLU(filters)]]
        tails += [[norm, nn.ReLU6()], [norm, pool, nn.BatchNorm2d(filters)], [nn.PReLU(), norm]]
        joined = Apply(lambda m, x: torch.cat([m.norm(x), x / 300], 1), norm=norm)
        net.extend(tail := pick([*tails, [joined]]))
        channels = filters * (2 if joined in tail else 1)
    features = scores(net.append(nn.Flatten()), pixels((2, 9, 8), 2)).shape[1]
    net.append(bnn.QuantLinear(features, 9, **options(BITS[seed % 9]) | {"rescale": False}))
    return settled(net, pixels((2, 9, 8), seed=seed), seed)


def op_names(graph):
    return " ".join(type(node.op).__name__ for node in graph.nodes)


@pytest.mark.parametrize("seed", range(45))
def test_random_networks_freeze_exactly(seed):
    net, x = random_network(seed), pixels((2, 9, 8), 64, seed)
    graph = to_graph(net, x)
    np.testing.assert_array_equal(reference.run(graph, x), scores(net, x))
    if seed % 9 == 0:
        np.testing.assert_array_equal(signbit.Model(graph)(x), scores(net, x))


@pytest.mark.parametrize("between", [nn.Identity(), nn.ReLU6(), nn.PReLU(1, -0.5)])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_every_possible_sum_gets_the_code_that_batch_norm_gives_it(bits, between):
    channels = 40
    x = np.arange(2**16, dtype=">u2").view(np.uint8).reshape(4, 128, 128, 2).transpose(0, 3, 1, 2)
    conv = bnn.QuantConv2d(2, channels, 1, weight_bits=8, input_bits=None)
    net = nn.Sequential(conv, nn.BatchNorm2d(channels), between, bnn.Quantizer(bits))
    graph = to_graph(settled(net, x.copy()), x[:1].copy())
    np.testing.assert_array_equal(signbit.Model(graph)(x), scores(net, x.copy()))
    assert all(exact_nodes(graph).values())


def test_a_line_and_a_few_corrections_stand_for_many_thresholds():
    conv = bnn.QuantConv2d(8, 32, 3, weight_bits=8, input_bits=None)
    net, x = nn.Sequential(conv, nn.BatchNorm2d(32), nn.ReLU(), bnn.Quantizer(8)), pixels((8, 6, 6))
    graph = to_graph(settled(net, x), x)
    rows = [
        node.op.thresholds.shape[1] for node in graph.nodes if isinstance(node.op, ops.Threshold)
    ]
    assert "Quantize" in op_names(graph)
    assert 0 < sum(rows) < 40


@pytest.mark.parametrize(
    ("widths", "expected"),
    [
        ({"input_bits": 2}, "Conv Threshold Conv MaxPool Threshold Reshape Conv Affine"),
        (
            {"weight_bits": 8, "input_bits": 8, "end_bits": 8},
            "Conv Affine Affine Quantize Conv MaxPool Affine Affine Quantize Reshape Conv Affine",
        ),
    ],
)
def test_ready_networks_fold_to_sums_and_codes(widths, expected):
    x = pixels((3, 4, 4))
    net = signbit.models.convnet((4,), hidden=(), input_shape=(3, 4, 4), **widths)
    model = signbit.freeze(net, x)
    structure = model.graph.structure()
    model.update(settled(net, x))
    assert op_names(model.graph) == expected
    assert model.graph.structure() == structure
    np.testing.assert_array_equal(model(x), scores(net, x))


@pytest.mark.parametrize("input_bits", [1, 2, 8])
@pytest.mark.parametrize(
    "build",
    [
        lambda **widths: signbit.models.resnet(8, units=(1, 2, 1), **widths),
        lambda **widths: signbit.models.birealnet(width=4, classes=5, **widths),
    ],
)
def test_residual_networks_are_exact_from_end_to_end(build, input_bits, tmp_path):
    shape = (3, 70, 67)
    net, x = build(input_shape=shape, input_bits=input_bits, end_bits=8), pixels(shape)
    signbit.freeze(settled(net, x), x).save(tmp_path / "net.safetensors")
    model = signbit.load(tmp_path / "net.safetensors")
    np.testing.assert_array_equal(model(x), scores(net, x))
    assert all(exact_nodes(model.graph).values())


def test_sums_past_float32_are_rounded_once():
    layer = bnn.QuantLinear(9000, 3, weight_bits=8, input_bits=None, rescale=False)
    layer.weight.data.abs_()
    x = pixels((9000,))
    levels = layer.evaluation_weight().numpy().astype(np.int64)
    expected = (x.astype(np.int64) @ levels.T).astype(np.float32)
    assert expected.min() > 2**24
    np.testing.assert_array_equal(scores(layer, x), expected)
    np.testing.assert_array_equal(signbit.freeze(layer, x)(x), expected)


@pytest.mark.parametrize(("bits", "stored"), [(2, 2), ("ternary", 2), (3, 3), (5, 5), (8, 8)])
def test_a_weight_takes_its_width_on_disk(bits, stored):
    layer = bnn.QuantLinear(500, 160, weight_bits=bits, input_bits=None, rescale=False)
    size = len(file.to_bytes(to_graph(layer, pixels((500,)))))
    assert 0 < size - 10_000 * stored < 1000
