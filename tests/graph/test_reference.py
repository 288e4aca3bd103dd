"""The reference, which is every back end's oracle, has torch as its own."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from random_graphs import random_graph, random_input

from signbit.graph import BIT, INPUT, Draft, Tensor, Window, ops, reference


def in_torch(op, x, *others):
    def per_channel(vector):
        return torch.from_numpy(vector).view(-1, *[1] * (x.dim() - 2))

    def padded(planes, window, value):
        while planes.dim() < 4:
            planes = planes.unsqueeze(2)
        (top, left), (bottom, right) = window.before, window.after
        return F.pad(planes, (left, right, top, bottom), value=value)

    match op:
        case ops.Conv(weights, window, groups, pad_value, scale, offset):
            weight = torch.from_numpy(weights).double()
            weight = 2 * weight - 1 if op.grid == BIT else weight
            planes = padded(x.double() * scale + offset, window, pad_value)
            return F.conv2d(planes, weight, None, window.stride, 0, window.dilation, groups)
        case ops.Threshold(thresholds, flips):
            return torch.where(x < per_channel(thresholds), -1, 1) * (1 - 2 * per_channel(flips))
        case ops.Affine(scales, offsets):
            return x.mul(per_channel(scales)).add(per_channel(offsets))
        case ops.PRelu(slopes):
            return F.prelu(x, torch.from_numpy(slopes))
        case ops.Clamp(low, high):
            return x.clamp(low, high)
        case ops.Quantize(zero_point):
            return torch.fake_quantize_per_tensor_affine(x, 1, zero_point, 0, 255) + zero_point
        case ops.MaxPool(window):
            planes = padded(x, window, -torch.inf)
            return F.max_pool2d(planes, window.size, window.stride, 0, window.dilation)
        case ops.AvgPool(window):
            return F.avg_pool2d(padded(x, window, 0), window.size, window.stride)
        case ops.Pad():
            return padded(x, op, op.value)
        case ops.Add():
            return x + others[0]
        case ops.Concat():
            return torch.cat([x, *others], 1)
        case ops.Reshape():
            return x
        case ops.Permute(axes):
            return torch.stack([sample.permute(axes) for sample in x])


def run(op, x):
    draft = Draft(Tensor(x.shape[1:]))
    return reference.run(draft.finish(draft.add("op", op, INPUT)), x)


@pytest.mark.parametrize("seed", range(60))
def test_each_op_of_a_random_graph_equals_torch(seed):
    graph = random_graph(seed)
    values = reference.trace(graph, random_input(graph, 2, seed))
    for node in graph.nodes:
        expected = in_torch(node.op, *(torch.tensor(values[name]) for name in node.inputs))
        actual, tensor = values[node.name], graph.tensors[node.name]
        assert (actual.shape, actual.dtype) == ((2, *tensor.shape), np.float32)
        np.testing.assert_array_equal(actual, expected.float().reshape(actual.shape), node.name)


@pytest.mark.parametrize("count_padding", [True, False])
def test_a_padded_average(count_padding):
    x = torch.randn(2, 3, 7, 6, generator=torch.Generator().manual_seed(0))
    op = ops.AvgPool(Window((3, 2), (2, 1), before=(1, 1), after=(1, 1)), count_padding)
    expected = F.avg_pool2d(x, (3, 2), (2, 1), 1, count_include_pad=count_padding)
    np.testing.assert_allclose(run(op, x.numpy()), expected, atol=1e-6)


@pytest.mark.parametrize(("log", "function"), [(False, F.softmax), (True, F.log_softmax)])
def test_softmax_survives_large_scores(log, function):
    x = torch.tensor([[[1.0, 1000], [2, 1001], [-3, -1000]]])
    np.testing.assert_allclose(run(ops.Softmax(log), x.numpy()), function(x, 1), 1e-6, 1e-7)


def test_a_sum_of_70000_bits_is_exact():
    weights = np.random.default_rng(0).random((1, 70_000, 1, 1)) < 0.5
    x = np.where(weights.reshape(1, -1), 1, -1)
    assert run(ops.Conv(weights), np.concatenate([x, -x])).tolist() == [[70_000], [-70_000]]


@pytest.mark.parametrize("seed", range(10))
def test_an_empty_batch(seed):
    graph = random_graph(seed)
    assert reference.run(graph, random_input(graph, 0)).shape == (0, *graph.output.shape)
