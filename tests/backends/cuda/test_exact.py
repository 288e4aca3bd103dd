"""Scores equal the reference's, in the interpreter and on a GPU, with both instructions."""

from dataclasses import astuple

import numpy as np
import pytest
from device_graphs import chain
from mixed_graphs import mixed_graph
from modern_graphs import modern_graph
from random_graphs import Grower, random_graph, random_input

from signbit.backends.cuda import tiles
from signbit.graph import BYTE, INPUT, Window, ops

SAME = Window((3, 3), before=(1, 1), after=(1, 1))
HALVE = Window((2, 2), (2, 2))


def ones(filters, channels, window=SAME, **options):
    return ops.Conv(np.ones((filters, channels, *window.size), np.bool_), window, **options)


def check_grown(checked, grower, output, batch=3):
    graph = grower.draft.finish(output)
    checked(graph, random_input(graph, batch))


@pytest.mark.parametrize("seed", range(36))
def test_random_networks(checked, seed):
    graph = random_graph(seed, modern=seed < 30)
    checked(graph, random_input(graph, 1 + seed % 3, seed))


@pytest.mark.parametrize("seed", range(9))
def test_every_mix_of_widths(checked, seed):
    graph = mixed_graph(seed)
    checked(graph, random_input(graph, 2, seed))


@pytest.mark.parametrize("seed", range(5))
def test_modern_networks(checked, seed):
    graph = modern_graph(seed)
    checked(graph, random_input(graph, 2, seed))


def test_zero_is_positive(checked):
    identity = ops.Conv(np.ones((4, 1, 1, 1), np.bool_), groups=4)
    graph = chain((4,), ops.Threshold.sign(4), identity)
    assert checked(graph, np.float32([[-1, 0.0, -0.0, 1e-30]])).tolist() == [[-1, 1, 1, 1]]


def test_the_smallest_negative_float_is_negative(checked):
    graph = chain((1,), ops.Threshold.sign(1), ones(1, 1, Window()))
    assert checked(graph, np.float32([[-1e-45]])).item() == -1


@pytest.mark.parametrize(("pad", "sums"), [(0, [4, 6, 9]), (1, [9, 9, 9]), (-1, [-1, 3, 9])])
@pytest.mark.parametrize("grid", [BYTE, None])
def test_padding(checked, pad, sums, grid):
    signs = [ops.Threshold.sign(1)] * (grid is None)
    graph = chain((1, 3, 3), *signs, ones(1, 1, pad_value=pad), grid=grid)
    x = np.ones((1, 1, 3, 3), np.uint8 if grid is BYTE else np.float32)
    assert checked(graph, x).ravel()[[0, 1, 4]].tolist() == sums


@pytest.mark.parametrize("channels", [1, 33, 65, 129])
def test_channels_need_not_fill_a_word(checked, channels):
    graph = chain((channels, 3, 3), ops.Threshold.sign(channels), ones(1, channels, Window((3, 3))))
    assert checked(graph, np.ones((1, channels, 3, 3), np.float32)).item() == 9 * channels


def test_long_sums_do_not_overflow(checked):
    graph = chain((250, 280), ops.Threshold.sign(250), ones(1, 250, Window((1, 280))))
    x = np.ones((2, 250, 280), np.float32) * np.float32([[[1]], [[-1]]])
    assert checked(graph, x).ravel().tolist() == [70_000, -70_000]


def test_pooling_stays_on_its_side_of_a_flipped_threshold(checked):
    value = ones(1, 1, Window(), byte_offset=-3)
    negative = ops.Threshold(np.float32([0]), np.array([True]))
    x = np.uint8([[[[0, 4], [4, 4]]]])
    for layers, sign in [([ops.MaxPool(HALVE), negative], -1), ([negative, ops.MaxPool(HALVE)], 1)]:
        assert checked(chain((1, 2, 2), value, *layers, grid=BYTE), x).item() == sign


def test_every_sum_meets_thresholds_of_every_size(checked):
    limits = np.float32([-np.inf, -1e30, -255, -0.5, 0, 1, 1.5, 255, 255.5, 1e30, np.inf]).repeat(2)
    sums = ones(len(limits), 1, Window(), byte_scale=2, byte_offset=-255)
    threshold = ops.Threshold(limits, np.arange(len(limits)) % 2 == 1)
    x = np.arange(256, dtype=np.uint8).reshape(1, 1, 256)
    for pool in [], [ops.MaxPool(Window((1, 2), (1, 2)))]:
        checked(chain((1, 256), sums, threshold, *pool, grid=BYTE), x)


@pytest.mark.parametrize(
    "pool",
    [
        Window((3, 3), (2, 2), before=(1, 1), after=(1, 1)),
        Window((1, 3), (1, 3)),
        Window((2, 2), (2, 1), dilation=(2, 2), before=(1, 0)),
        Window((3, 3)),  # overlaps too much to be fused
    ],
)
def test_pools(checked, pool):
    grower = Grower(0, (2, 7, 7), BYTE)
    x = grower.add(ops.MaxPool(pool), grower.threshold(grower.conv(INPUT, 5, SAME)))
    check_grown(checked, grower, grower.conv(x, 3, Window()))


@pytest.mark.parametrize(("groups", "channels", "filters"), [(130, 1, 1), (3, 64, 64), (5, 32, 96)])
def test_many_groups(checked, groups, channels, filters):
    grower = Grower(0, (groups * channels, 3, 3), BYTE)
    x = grower.threshold(grower.conv(INPUT, groups * channels, SAME, groups))
    check_grown(checked, grower, grower.conv(x, groups * filters, SAME, groups), batch=1)


@pytest.mark.parametrize("tile", tiles.ALL, ids=lambda tile: "-".join(map(str, astuple(tile))))
def test_every_tile(checked, tile, monkeypatch):
    monkeypatch.setattr(tiles, "choose", lambda shape, positions: tile)
    grower = Grower(0, (4, 6, 8), BYTE)
    x = grower.threshold(grower.conv(INPUT, 128, SAME, pad_value=1))
    x = grower.add(ops.MaxPool(HALVE), grower.conv(x, 128, SAME, pad_value=0))
    check_grown(checked, grower, grower.conv(grower.threshold(x), 128, Window((2, 2))))


def test_scores_round_after_the_scale_and_again_after_the_offset(checked):
    rng = np.random.default_rng(0)
    grower = Grower(0, (100,), BYTE)
    affine = ops.Affine(*rng.standard_normal((2, 50), np.float32))
    check_grown(checked, grower, grower.add(affine, grower.conv(INPUT, 50, Window())))


def test_real_sums_keep_all_of_float32s_precision(checked):
    rng = np.random.default_rng(0)
    graph = chain((16, 8, 8), ops.Conv(rng.standard_normal((32, 16, 3, 3), np.float32), SAME))
    checked(graph, rng.standard_normal((4, 16, 8, 8), np.float32), rtol=2e-7)


@pytest.mark.parametrize(
    "op",
    [
        ops.Softmax(),
        ops.Sigmoid(),
        ops.Softmax(log=True),
        ops.AvgPool(SAME, count_padding=False),
        ops.AvgPool(Window((2, 2), dilation=(2, 1), after=(1, 1))),
        ops.Clamp(high=0.5),
        ops.Clamp(),
        ops.Reshape((5, 2, 3, 2)),
    ],
)
@pytest.mark.parametrize("grid", [BYTE, None])
def test_ops_that_random_networks_lack(checked, op, grid):
    graph = chain((3, 4, 5), op, grid=grid)
    checked(graph, random_input(graph, 2), rtol=2e-7)
