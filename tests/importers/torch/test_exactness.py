"""A frozen network's bits are the trained network's, with no tolerance."""

import numpy as np
import pytest
import torch
from torch import nn
from torch_networks import Apply, pixels, random_binary_network, scores, unsettle

import signbit
from signbit import nn as bnn
from signbit.graph import file, ops, reference
from signbit.graph.fold import exact_nodes
from signbit.importers.torch import to_graph


def op_names(graph):
    return [type(node.op).__name__ for node in graph.nodes]


def structure(graph):
    return graph.structure()


def frozen_scores(net, x):
    return signbit.freeze(net, x)(x)


def norm(grid=nn.BatchNorm1d, mean=0.0, variance=1.0, gamma=1.0, beta=0.0):
    layer = grid(1, eps=1e-30)
    for tensor, value in zip(
        layer.state_dict().values(), (gamma, beta, mean, variance, 0), strict=True
    ):
        tensor.fill_(value)
    return layer


def ones(layer):
    nn.init.ones_(layer.weight)
    return layer


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(45))
def test_random_networks_freeze_exactly_and_keep_their_structure(seed):
    net, shape = random_binary_network(seed)
    x = pixels(shape, seed=seed)
    graph = to_graph(net, x[:1])
    np.testing.assert_array_equal(reference.run(graph, x), scores(net, x))
    assert all(exact_nodes(graph).values())
    assert structure(to_graph(unsettle(net, x, seed + 1), x)) == structure(graph)
    if seed % 5 == 0:
        np.testing.assert_array_equal(frozen_scores(net, x), scores(net, x))


@pytest.mark.parametrize(
    "options",
    [{}, {"shift_norm": True, "stochastic": True}, {"offsets": True, "channel_scale": True}],
)
def test_ready_networks_fold_alike_before_and_after_training(options):
    x = pixels((3, 8, 8))
    net = signbit.models.convnet(4, hidden=16, input_shape=(3, 8, 8), **options)
    model = signbit.freeze(net, x)
    model.update(unsettle(net, x))
    np.testing.assert_allclose(model(x), scores(net, x), atol=1e-5)
    assert list(exact_nodes(model.graph).values()).count(False) == 1  # the last batch norm


def test_the_papers_network_is_sums_pools_and_whole_thresholds():
    x = pixels((3, 8, 8))
    net = signbit.models.convnet((4,), hidden=(16,), input_shape=(3, 8, 8))
    graph = to_graph(unsettle(net, x), x)
    assert " ".join(op_names(graph)) == (
        "Conv Threshold Conv MaxPool Threshold Reshape Conv Threshold Conv Affine"
    )
    first = graph.nodes[0]
    assert (first.name, first.op.byte_scale, first.op.byte_offset) == ("conv1.0", 2, -255)
    for node in graph.nodes:
        if isinstance(node.op, ops.Threshold):
            assert graph.tensors[node.inputs[0]].is_whole
            np.testing.assert_array_equal(node.op.thresholds, np.rint(node.op.thresholds))


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "channels_last"])
def test_every_possible_sum_lands_where_batch_norm_puts_it(layout):
    channels = 300
    arrange = {
        "contiguous": lambda _, x: x.transpose(1, 3).contiguous(),
        "transposed": lambda _, x: x.transpose(1, 3),
        "channels_last": lambda _, x: x.permute(0, 3, 1, 2),
    }[layout]
    x = np.broadcast_to(np.arange(256, dtype=np.uint8).reshape(4, 8, 8, 1), (4, 8, 8, channels))
    x = x.copy()
    net = unsettle(nn.Sequential(Apply(arrange), nn.BatchNorm2d(channels), bnn.Sign()), x)
    np.testing.assert_array_equal(reference.run(to_graph(net, x), x), scores(net, x))


def test_a_threshold_on_floats_is_right_to_the_last_place():
    x = np.random.default_rng(0).normal(size=(8, 200)).astype(np.float32)
    net = unsettle(nn.Sequential(nn.BatchNorm1d(200), bnn.Sign()), x)
    graph = to_graph(net, x)
    assert op_names(graph) == ["Threshold"]
    edges = np.nan_to_num(graph.nodes[0].op.thresholds[:, 0], posinf=1, neginf=-1)
    near = np.stack([np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf), *x])
    np.testing.assert_array_equal(reference.run(graph, near), scores(net, near))


def test_zero_is_positive():
    x = np.array([[-1, 0.0, -0.0, 1e-30]], np.float32)
    assert frozen_scores(bnn.Sign(), x).tolist() == [[-1, 1, 1, 1]]


@pytest.mark.parametrize(
    ("statistics", "expected"),
    [
        ({"mean": 2, "variance": 4, "beta": -1}, [-1, 1, 1]),
        ({"mean": 2}, [1, 1, 1]),
        ({"mean": 2, "gamma": -1}, [1, -1, -1]),
        ({"beta": 1e6}, [1, 1, 1]),
        ({"beta": -1e6}, [-1, -1, -1]),
        ({"gamma": 0, "beta": -1}, [-1, -1, -1]),
        ({"gamma": 0}, [1, 1, 1]),
        ({"gamma": 1e-30, "beta": -1}, [-1, -1, -1]),
        ({"gamma": 1e-30, "mean": 4}, [-1, 1, 1]),
    ],
)
def test_batch_norm_at_its_edges(statistics, expected):
    layer = ones(bnn.BinaryLinear(1, 1, binarize_input=False))
    net = nn.Sequential(layer, norm(**statistics), bnn.Sign())
    assert frozen_scores(net, np.array([[2], [4], [6]], np.uint8)).ravel().tolist() == expected


@pytest.mark.parametrize(("order", "expected"), [("pns", -1), ("nsp", 1), ("nps", 1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_pooling_stays_on_its_side_of_a_negative_scale(order, expected, dtype):
    layers = {"p": nn.MaxPool2d(2), "n": norm(nn.BatchNorm2d, gamma=-1), "s": bnn.Sign()}
    net = nn.Sequential(Apply(lambda _, x: x - 3), *(layers[letter] for letter in order))
    assert frozen_scores(net, np.array([[[[0, 4], [4, 4]]]], dtype)).item() == expected


def test_a_padded_pool_of_minus_ones_stays_minus_one():
    net = nn.Sequential(bnn.Sign(), nn.MaxPool2d(3, 1, 1))
    assert (frozen_scores(net, np.full((1, 1, 3, 3), -1, np.float32)) == -1).all()


@pytest.mark.parametrize(("value", "expected"), [(0, [4, 6, 9]), (1, [9, 9, 9]), (-1, [-1, 3, 9])])
@pytest.mark.parametrize("where", ["inside", "after the sign"])
def test_padding_keeps_its_value(value, expected, where):
    net = ones(bnn.BinaryConv2d(1, 1, 3, padding=1, padding_value=value))
    if where != "inside":
        conv = ones(bnn.BinaryConv2d(1, 1, 3, binarize_input=False))
        net = nn.Sequential(bnn.Sign(), nn.ConstantPad2d(1, value), conv)
    x = np.ones((1, 1, 3, 3), np.float32)
    model = signbit.freeze(net, x)
    assert model(x)[0, 0, [0, 0, 1], [0, 1, 1]].tolist() == expected
    assert op_names(model.graph) == ["Threshold", "Conv"]


def test_zero_padding_before_a_sign_is_plus_one():
    net = nn.Sequential(nn.ZeroPad2d(1), ones(bnn.BinaryConv2d(1, 1, 3)))
    graph = to_graph(net, np.ones((1, 1, 3, 3), np.float32))
    assert op_names(graph) == ["Threshold", "Conv"]
    assert (reference.run(graph, np.ones((1, 1, 3, 3))) == 9).all()


def test_a_reshape_keeps_a_layer_binary():
    net = nn.Sequential(bnn.Sign(), nn.Flatten(), bnn.BinaryLinear(12, 3))
    graph = to_graph(net, np.ones((1, 3, 2, 2), np.float32))
    assert op_names(graph) == ["Threshold", "Reshape", "Conv"]
    assert graph.output.is_whole


def test_the_batch_size_is_not_frozen_in():
    x = pixels((1, 4, 4), 257)
    net = unsettle(signbit.models.mlp(16, input_shape=(1, 4, 4)), x)
    model = signbit.freeze(net, x[:1])
    rows = np.concatenate([model(sample[None]) for sample in x])
    for batch in (0, 1, 3, 257):
        np.testing.assert_array_equal(model(x[:batch]), rows[:batch])


def test_a_residual_branch_compares_its_own_sums():
    def forward(m, x):
        x = m.norm(m.first(x))
        return m.second(x) + x

    first = bnn.BinaryLinear(8, 8, binarize_input=False)
    net = Apply(forward, first=first, norm=nn.BatchNorm1d(8), second=bnn.BinaryLinear(8, 8))
    x = pixels((8,))
    graph = to_graph(unsettle(net, x), x)
    assert exact_nodes(graph) == {
        "first": True,
        "norm": False,
        "second.input_sign": True,
        "second": True,
        "add": False,
    }
    np.testing.assert_allclose(reference.run(graph, x), scores(net, x), atol=1e-5)


def test_quantized_features_freeze_exactly():
    x = np.random.default_rng(0).normal(50, 20, (500, 13)).astype(np.float32)
    body = signbit.models.mlp(32, input_shape=(13,))
    body.output = bnn.BinaryLinear(32, 4)
    net = unsettle(nn.Sequential(bnn.Quantize.fit(x), body), x)
    model = signbit.freeze(net, x)
    assert op_names(model.graph)[:3] == ["Affine", "Quantize", "Conv"]
    assert all(exact_nodes(model.graph).values())
    np.testing.assert_array_equal(model(x), scores(net, x))


@pytest.mark.parametrize(
    "sign",
    [bnn.sign, lambda x: torch.where(x >= 0, 1.0, -1.0), lambda x: 1 - 2 * (x < 0).float()],
)
def test_a_users_own_binary_layer_runs_on_bits(sign):
    weight = nn.Parameter(torch.randn(5, 9))
    net = Apply(lambda m, x: nn.functional.linear(sign(x - 128), sign(m.weight)), weight=weight)
    x = pixels((9,), 100)
    graph = to_graph(net, x)
    assert op_names(graph) == ["Threshold", "Conv"]
    assert graph.output.is_whole
    np.testing.assert_array_equal(reference.run(graph, x), scores(net, x))


def test_weights_take_one_bit_each_on_disk(tmp_path):
    def file_size(net, shape):
        file.save(to_graph(net, pixels(shape, 1)), tmp_path / "net.safetensors")
        return (tmp_path / "net.safetensors").stat().st_size

    assert 62_500 < file_size(bnn.BinaryLinear(500, 1000, binarize_input=False), (500,)) < 63_500
    assert file_size(signbit.models.convnet(128), (3, 32, 32)) < 1_900_000


def test_the_frozen_weights_are_the_layers_signs():
    net = signbit.models.convnet((4,), hidden=(), input_shape=(2, 9))
    weights = signbit.freeze(net, pixels((2, 9))).weights()
    assert list(weights) == ["conv1.0", "conv2.0", "output.0"]
    for name, values in weights.items():
        np.testing.assert_array_equal(values, np.where(net.get_submodule(name).weight >= 0, 1, -1))


@pytest.mark.parametrize(("divisor", "is_exact"), [(255, False), (256, True)])
def test_input_scaling_that_rounds_is_not_marked_exact(divisor, is_exact):
    class Scaled(bnn.BinaryLinear):
        def forward(self, x):
            return super().forward(x / divisor)

    graph = to_graph(Scaled(5, 3, binarize_input=False), np.zeros((1, 5), np.uint8))
    assert exact_nodes(graph)[graph.nodes[0].name] == is_exact
