"""The transposed layers are torch's own on their levels, and freeze to the bit kernels."""

import inspect

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import signbit
from signbit import SignbitError, nn
from signbit.graph import ops

GEOMETRY = {"stride": (2, 3), "padding": 1, "output_padding": (1, 0), "groups": 2}


def batch():
    torch.manual_seed(0)
    return torch.randn(4, 8, 3, 5)


@pytest.mark.parametrize("kind", [nn.BinaryConvTranspose2d, nn.QuantConvTranspose2d])
def test_it_has_its_twins_arguments(kind):
    names = list(inspect.signature(torch.nn.ConvTranspose2d).parameters)
    assert list(inspect.signature(kind).parameters)[: len(names)] == names


def test_each_output_channel_has_its_own_scale_and_every_weight_a_gradient():
    x, layer = batch(), nn.BinaryConvTranspose2d(8, 6, 3, **GEOMETRY, channel_scale=True)
    scales = [layer.weight[f // 3 * 4 :][:4, f % 3].abs().mean() for f in range(6)]
    sums = F.conv_transpose2d(x.sign(), layer.weight.sign(), **GEOMETRY)
    torch.testing.assert_close(layer(x), sums * torch.stack(scales).view(6, 1, 1))
    layer(x).square().sum().backward()
    assert layer.weight.grad.count_nonzero() == layer.weight.numel()


def test_wide_weights_come_close_to_the_real_ones():
    x, layer = batch(), nn.QuantConvTranspose2d(8, 6, 3, **GEOMETRY, weight_bits=8, input_bits=None)
    layer.weight.data[:4, 0] *= 100  # which must not coarsen the other filters
    expected = F.conv_transpose2d(x, layer.weight, **GEOMETRY)
    torch.testing.assert_close(layer(x)[:, 1:], expected[:, 1:], atol=0.02, rtol=0)


@pytest.mark.parametrize(("weight_bits", "input_bits"), [(1, 1), (1, 2), ("ternary", 4), (8, 8)])
@pytest.mark.parametrize("size", [1, 3, 4])
def test_it_freezes_to_whole_sums(weight_bits, input_bits, size):
    x, widths = batch(), {"weight_bits": weight_bits, "input_bits": input_bits}
    layer = nn.QuantConvTranspose2d(8, 6, size, **GEOMETRY, **widths, rescale=False)
    layer(x)
    model = signbit.freeze(layer, x)
    np.testing.assert_array_equal(model(x.numpy()), layer.eval()(x).detach())
    sums = [node.name for node in model.graph.nodes if isinstance(node.op, ops.Conv)]
    assert all(model.graph.tensors[name].is_whole for name in sums)


def test_its_float_twin_and_a_wrong_output_size():
    x, layer = batch(), nn.BinaryConvTranspose2d(8, 6, 3, **GEOMETRY)
    assert nn.float_twin(layer)(x).shape == layer(x, [6, 13]).shape
    with pytest.raises(SignbitError, match="Set output_padding"):
        layer(x, [5, 13])
