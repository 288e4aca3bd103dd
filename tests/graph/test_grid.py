"""Arithmetic on grids, against the sets of numbers that they stand for."""

import itertools
import operator

import numpy as np
import pytest
from modern_graphs import modern_graph
from random_graphs import random_graph, random_input

from signbit.graph import Grid, reference
from signbit.graph.packing import pack_codes, unpack_codes

GRIDS = [
    Grid(low, low + step * count, step if count else 1)
    for low, step, count in itertools.product((-3, -1, 0, 2), (1, 2, 3), (0, 1, 3))
]


def levels(grid):
    return set(range(grid.low, grid.high + 1, grid.step))


@pytest.mark.parametrize("combine", [operator.add, operator.mul])
def test_arithmetic_gives_the_smallest_grid_of_the_results(combine):
    for a, b in itertools.product(GRIDS, GRIDS):
        results = [combine(x, y) for x in levels(a) for y in levels(b)]
        assert combine(a, b) == Grid.of(np.array(results))


def test_joins_and_containment():
    for a, b in itertools.product(GRIDS, GRIDS):
        assert a | b == Grid.of(np.array([*levels(a), *levels(b)]))
        assert a.is_within(b) == (levels(a) <= levels(b))


def test_a_rounded_threshold_divides_the_levels_as_before():
    thresholds = np.arange(-8, 14, 0.5, np.float32)
    for grid in GRIDS:
        rounded, x = grid.rounded_up(thresholds), np.array([*levels(grid)])[:, None]
        assert set(rounded.tolist()) <= levels(grid) | {-np.inf, np.inf}
        np.testing.assert_array_equal(x >= rounded, x >= thresholds)


@pytest.mark.parametrize("seed", range(60))
def test_every_activation_lies_on_its_grid(seed):
    graph = random_graph(seed) if seed % 3 else modern_graph(seed)
    for name, values in reference.trace(graph, random_input(graph, 4, seed)).items():
        grid = graph.tensors[name].grid
        assert grid is None or Grid.of(values).is_within(grid), name


@pytest.mark.parametrize("bits", range(1, 9))
def test_codes_lie_end_to_end_lowest_bit_first(bits):
    codes = np.random.default_rng(bits).integers(2**bits, size=37, dtype=np.uint8)
    packed = pack_codes(codes, bits)
    number = sum(int(code) << index * bits for index, code in enumerate(codes))
    assert packed.tobytes() == number.to_bytes(-(-37 * bits // 8), "little")
    np.testing.assert_array_equal(unpack_codes(packed, 37, bits), codes)


def test_a_single_level_has_one_grid():
    assert Grid(0, 0).is_within(Grid(0, 0, 2))
