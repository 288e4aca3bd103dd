"""What both front ends get from the builder."""

import numpy as np
import pytest

from signbit.graph import BIT, BYTE, INPUT, Grid, Tensor, Window, ops, reference
from signbit.importers import builder
from signbit.importers.builder import Activation, Builder

RANDOM = np.random.default_rng(0)
PADDED = Window((3, 3), before=(1, 1), after=(1, 1))


def start(shape, grid=None):
    return Activation.of(Builder(Tensor(shape, grid)), INPUT)


def folded(x):
    return x.builder.folded(x.in_order().tensor)


def names(graph):
    return " ".join(type(node.op).__name__ for node in graph.nodes)


def test_scaled_signs_are_found_to_be_binary_with_a_zero_filter():
    weights = RANDOM.choice(np.float32([-1, 1]), (2, 2, 3, 3)) * np.float32([[[[0]]], [[[0.375]]]])
    x = RANDOM.normal(size=(8, 2, 6, 6))
    bits = start(x.shape[1:]).pointwise(ops.Threshold.sign(2))
    real = folded(bits.apply(ops.Conv(weights, PADDED)))
    binary = folded(builder.convolve(bits, weights, PADDED))
    assert (names(binary), binary.nodes[1].op.grid) == ("Threshold Conv Affine", BIT)
    np.testing.assert_array_equal(reference.run(binary, x), reference.run(real, x))


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize("width", [1, "ternary", 2, 3, 5, 8])
def test_weights_are_found_on_their_grid_within_rounding(width, has_offsets, groups):
    grid, random = Grid.of_width(width), np.random.default_rng(0)
    levels = grid.low + grid.step * random.integers(grid.levels, size=(6, 4, 3, 3))
    scales, offsets = random.uniform(0.01, 0.1, (2, 6, 1, 1, 1))
    latent = (0.1 * random.normal(size=levels.shape)).astype(np.float32)
    weights = (levels * scales + has_offsets * offsets).astype(np.float32) - latent + latent
    x, values = start((4 * groups, 5, 5), BYTE), random.integers(256, size=(3, 4 * groups, 5, 5))
    real = folded(x.apply(ops.Conv(weights, PADDED, groups)))
    graph = folded(builder.convolve(x, weights, PADDED, groups))
    assert graph.nodes[0].op.grid.bits == grid.bits and graph.nodes[0].op.rounded
    np.testing.assert_allclose(reference.run(graph, values), reference.run(real, values), atol=0.01)


@pytest.mark.parametrize("fan_in", [1, 2, 3, 4, 9])
def test_real_weights_are_not_taken_for_a_grids(fan_in):
    for filters in (1, 1, 1, 2, 2, 3, 64):
        weights = RANDOM.normal(size=(filters, fan_in)).astype(np.float32)
        assert folded(builder.dense(start((fan_in,), BYTE), weights)).nodes[0].op.grid is None


@pytest.mark.parametrize("seed", range(60))
def test_any_chain_of_views_and_ops_equals_numpy(seed):
    random = np.random.default_rng(seed)
    values = first = random.integers(-9, 9, (2, 2, 3, 4)).astype(np.float32)
    x = start(values.shape[1:])
    for step in random.integers(5, size=6):
        rank, axis = len(x.shape), int(random.integers(len(x.shape)))
        if step == 0:
            order = random.permutation(rank)
            x, values = x.transposed(order.tolist()), values.transpose(0, *order + 1)
        elif step == 1:
            shape = [x.shape[::-1], (values[0].size,), (x.shape[0], 1, values[0, 0].size)][axis]
            x, values = x.reshaped(shape), values.reshape(2, *shape)
        elif step == 2:
            factor = random.integers(1, 4, np.where(random.random(rank) < 0.5, x.shape, 1))
            x, values = builder.affine(x, factor, 1), values * factor + 1
        elif step == 3:
            widths = random.integers(2, size=(rank, 2))
            x = builder.pad(x, *widths.T.tolist(), 2.0)
            values = np.pad(values, [(0, 0), *widths], constant_values=2)
        else:
            x, values = builder.reduce(x, "sum", [axis], True), values.sum(axis + 1, keepdims=True)
    np.testing.assert_array_equal(reference.run(folded(x), first), values)
