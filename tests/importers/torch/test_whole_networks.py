"""A U-Net and a detector freeze exactly, and pass their self-tests as C."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from modern_networks import shuffled
from toolchains import TOOLCHAINS
from torch import nn
from torch.utils._pytree import tree_leaves
from torch_networks import Apply, pixels, unsettle

import signbit
from signbit import nn as bnn
from signbit.graph import BIT, ops
from signbit.graph.fold import exact_nodes

IMAGE = (3, 12, 16)


def block(layer, *args, **options):
    layer = layer(*args, **options)
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels))


class UNet(nn.Module):
    def __init__(self, input_bits):
        super().__init__()
        widths = {"input_bits": input_bits}
        self.first = block(bnn.BinaryConv2d, 3, 16, 3, padding=1, binarize_input=False)
        self.down = block(bnn.QuantConv2d, 16, 32, 3, padding=1, padding_mode="reflect", **widths)
        self.bottom = block(bnn.QuantConv2d, 32, 40, 3, 2, 1, **widths)
        self.up = block(bnn.QuantConvTranspose2d, 40, 24, 3, 2, 1, 1, **widths)
        self.middle = block(bnn.QuantConv2d, 56, 32, 3, padding=1, **widths)
        self.up_again = block(bnn.QuantConvTranspose2d, 32, 16, 2, 2, **widths)
        self.last = bnn.QuantConv2d(32, 2, 3, rescale=False, **widths)

    def forward(self, x):
        fine = self.first(x)
        coarse = self.down(F.max_pool2d(fine, 2))
        x = self.middle(torch.cat([self.up(self.bottom(coarse)), coarse], 1))
        return self.last(torch.cat([self.up_again(x), fine], 1)[:, :, 1:-1, 2:])


class Detector(nn.Module):
    """Two heads on a pyramid, whose trunk splits and shuffles its channels."""

    def __init__(self):
        super().__init__()
        self.first = block(bnn.BinaryConv2d, 3, 40, 3, padding=1, binarize_input=False)
        self.branch = block(bnn.BinaryConv2d, 20, 20, 3, padding=1)
        self.down = block(bnn.BinaryConv2d, 40, 32, 3, 2, 1)
        self.norm = nn.BatchNorm2d(8 + 32 + 80)
        self.boxes, self.classes = bnn.BinaryConv2d(120, 4, 3), bnn.BinaryConv2d(32, 5, 1)

    def forward(self, image):
        kept, changed = self.first(image).chunk(2, 1)
        fine = shuffled(torch.cat([kept, self.branch(changed)], 1), 2)
        coarse = self.down(fine)
        levels = F.pixel_shuffle(coarse, 2), F.interpolate(coarse, scale_factor=2)
        merged = self.norm(torch.cat([*levels, fine.repeat(1, 2, 1, 1)], 1))
        return {"boxes": self.boxes(merged), "classes": self.classes(coarse)}


def unsettled(net, x, seed=0):
    def one_output(wrapper, x):
        return tree_leaves(wrapper.net(x))[0]

    return unsettle(Apply(one_output, net=net), x, seed).net.eval()


def frozen(net, x):
    """The model and the network's outputs, once its batch norms put many sums on a knife edge."""
    with torch.no_grad():
        net(torch.from_numpy(x).float())  # sets the quantisers' steps
        expected = unsettled(net, x)(torch.from_numpy(x).float())
    return signbit.freeze(net, x), expected


def assert_whole(model, folder, missing):
    graph = model.graph
    assert all(exact_nodes(graph).values())
    # Only bits and codes move, and never one by one.
    assert not any(isinstance(node.op, ops.Permute) for node in graph.nodes)
    moves = [x for x in graph.nodes if isinstance(x.op, ops.Concat | ops.Gather | ops.DepthToSpace)]
    assert all(graph.tensors[node.name].grid.bits <= 2 for node in moves)
    assert all(node.op.grid == BIT for node in graph.nodes if isinstance(node.op, ops.Conv))
    tools = TOOLCHAINS["c"].require(missing)
    assert "passed" in tools.self_test(folder, tools.export(graph, folder))


@pytest.mark.parametrize("input_bits", [1, 2])
def test_a_u_net(input_bits, tmp_path, missing):
    torch.manual_seed(0)
    x = pixels(IMAGE)
    model, expected = frozen(UNet(input_bits), x)
    np.testing.assert_array_equal(model(x), expected)
    assert len(np.unique(expected)) > 20
    assert_whole(model, tmp_path, missing)


def test_a_two_headed_detector(tmp_path, missing):
    torch.manual_seed(0)
    x, net = pixels(IMAGE), Detector()
    model, expected = frozen(net, x)
    np.testing.assert_equal(model(x), {name: head.numpy() for name, head in expected.items()})
    assert_whole(model, tmp_path, missing)

    structure = model.graph.structure()
    model.update(unsettled(net, x, seed=1))
    assert model.graph.structure() == structure
    np.testing.assert_array_equal(model(x)["boxes"], net(torch.tensor(x).float())["boxes"].detach())
