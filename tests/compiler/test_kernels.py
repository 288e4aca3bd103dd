"""Single ops on the kernels, against known answers and at the edges of their tiles."""

import ctypes
import mmap

import numpy as np
import pytest
import scipy.special
from device_graphs import chain
from random_graphs import Grower, random_graph, random_input

from signbit import Model
from signbit.graph import BYTE, INPUT, Grid, Window, ops, reference


def sums_of_ones(channels, filters, side, window, pad_value=0):
    conv = ops.Conv(np.ones((filters, channels, 3, 3), bool), window, pad_value=pad_value)
    graph = chain((channels, side, side), ops.Threshold.sign(channels), conv)
    return Model(graph)(np.ones((1, channels, side, side), np.float32))[0]


def assert_matches_reference(graph, batch=3, **tolerance):
    x = random_input(graph, batch)
    scores, expected = Model(graph)(x), reference.run(graph, x)
    np.testing.assert_allclose(scores, expected, **(tolerance or {"rtol": 0}))


@pytest.mark.parametrize("grid", [BYTE, None])
@pytest.mark.parametrize("shape", [(5, 7, 3), (2, 2, 3), (3, 6, 37), (9, 4)])
def test_an_input_with_its_channels_last_is_read_in_one_pass(grid, shape):
    first = ops.Permute((len(shape) - 1, *range(len(shape) - 1)))
    weights = np.random.default_rng(0).integers(-3, 4, (2, shape[-1], 1, 3)).astype(np.float32)
    conv = ops.Conv(weights, Window((1, 3), before=(0, 1)))
    for rest in ([], [conv], [ops.Threshold.sign(shape[-1]), conv]):
        graph = chain(shape, first, *rest, grid=grid)
        assert_matches_reference(graph, atol=1e-5)
        assert "from planes" not in Model(graph).kernels().values()


def test_zero_is_positive():
    model = Model(chain((4,), ops.Threshold.sign(4)))
    assert model(np.float32([[-1, 0.0, -0.0, 1e-30]])).tolist() == [[-1, 1, 1, 1]]


@pytest.mark.parametrize(
    ("pad_value", "expected"), [(0, [4, 6, 9]), (1, [9, 9, 9]), (-1, [-1, 3, 9])]
)
@pytest.mark.parametrize(("side", "step"), [(3, 1), (5, 2)])
def test_padding_counts_as_its_value(pad_value, expected, side, step):
    pair = (step, step)
    (sums,) = sums_of_ones(1, 1, side, Window((3, 3), pair, pair, pair, pair), pad_value)
    assert [sums[0, 0], sums[0, 1], sums[1, 1]] == expected


@pytest.mark.parametrize("channels", [*range(1, 10), 31, 33, 48, 65, 129])
def test_channels_need_not_fill_a_word(channels):
    assert (sums_of_ones(channels, channels, 4, Window((3, 3))) == 9 * channels).all()


def test_a_padded_pool_of_minus_ones_stays_so():
    pool = ops.MaxPool(Window((3, 3), before=(1, 1), after=(1, 1)))
    model = Model(chain((2, 3, 3), ops.Threshold.sign(2), pool))
    assert (model(-np.ones((1, 2, 3, 3), np.float32)) == -1).all()


@pytest.mark.parametrize("count_padding", [True, False])
@pytest.mark.parametrize("shape", [(5, 7, 6), (70, 4, 4)])
def test_average_pools(shape, count_padding):
    window = Window((3, 3), (2, 1), before=(1, 1), after=(1, 0))
    assert_matches_reference(chain(shape, ops.AvgPool(window, count_padding)), rtol=1e-6)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("shape", [(1,), (10,), (1000,), (17, 3, 2)])
def test_softmax(shape, log):
    spread = ops.Affine(
        np.linspace(1, 40, shape[0], dtype=np.float32), np.zeros(shape[0], np.float32)
    )
    assert_matches_reference(chain(shape, spread, ops.Softmax(log)), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("grid", [BYTE, None])
@pytest.mark.parametrize(
    "steps",
    [
        [ops.Reshape((30,))],
        [ops.Permute((2, 0, 1))],
        [ops.Permute((1, 0, 2)), ops.Reshape((6, 5)), ops.Clamp(1.0)],
        [ops.Clamp(1.0), ops.Reshape((2, 15)), ops.Reshape((2, 1, 15))],
        [ops.Threshold.sign(2), ops.Reshape((30,)), ops.Reshape((5, 6))],
        [ops.Quantize(3), ops.Permute((2, 1, 0))],
    ],
)
def test_rearrangements(steps, grid):
    assert_matches_reference(chain((2, 3, 5), *steps, grid=grid))


def test_a_long_run_of_pointwise_ops():
    negate = ops.Affine(-np.ones(5, np.float32), np.arange(5, dtype=np.float32))
    assert_matches_reference(chain((5, 3), *[negate, ops.Clamp(-3.0)] * 15))


@pytest.mark.parametrize("then", ["nothing", "real weights"])
def test_joined_bits(then):
    grower = Grower(0, (3, 5, 4), BYTE)
    parts = [grower.threshold(grower.conv(INPUT, width, Window())) for width in (7, 25, 40, 64, 3)]
    x = grower.add(ops.Concat(), *parts)
    assert_matches_reference(
        grower.draft.finish(x if then == "nothing" else grower.conv(x, 5, binary=False))
    )


@pytest.mark.parametrize("grid", [BYTE, None])
def test_many_binary_weights_on_real_inputs_stay_bits(grid):
    grower = Grower(0, (301,), grid)
    graph = grower.draft.finish(grower.conv(grower.add(ops.Clamp(-4.0, 4.5), INPUT), 333))
    assert Model(graph).kernels()["conv"] == "signed add"
    assert_matches_reference(graph)


@pytest.mark.parametrize("seed", range(6))
def test_nothing_is_read_outside_the_input(seed):
    graph = random_graph(seed, modern=False)
    x, model, page = random_input(graph, 3), Model(graph), mmap.PAGESIZE
    size = -(-x.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for guard in (0, page + size):
        address = ctypes.c_void_p(memory.ctypes.data + guard)
        assert ctypes.CDLL(None).mprotect(address, page, 0) == 0
    for start in (page, page + size - x.nbytes):
        guarded = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
        guarded[...] = x
        np.testing.assert_array_equal(model(guarded), reference.run(graph, x))


def test_sigmoid_is_right_far_into_both_tails():
    x = np.float32([[-1e30, -200, -80, -9, -1e-3, 0, 0.5, 9, 200, 1e30]])
    graph = chain((10,), ops.Sigmoid())
    for scores in (Model(graph)(x), reference.run(graph, x)):
        np.testing.assert_allclose(scores, scipy.special.expit(x), rtol=1e-6)


@pytest.mark.parametrize("level", [-1, 0, 1])
def test_a_constant_activation_is_not_taken_for_bits(level):
    constant = ops.Affine(np.zeros(4, np.float32), np.full(4, level, np.float32))
    conv = ops.Conv(np.random.default_rng(0).random((3, 4, 3, 3)) < 0.7, Window((3, 3)))
    assert_matches_reference(chain((4, 5, 5), constant, conv, grid=BYTE))


def test_centred_bytes_times_wide_weights_stay_exact():
    codes = np.full((2, 1000, 1, 1), 255, np.uint8)
    conv = ops.Conv(codes, byte_offset=-128, grid=Grid(-128, 127))
    model = Model(chain((1000,), conv, grid=BYTE))
    assert model(np.full((1, 1000), 255, np.uint8)).tolist() == [[127 * 127 * 1000] * 2]


@pytest.mark.parametrize("seed", range(20))
def test_whole_values_stay_on_their_grids(seed):
    random = np.random.default_rng(seed)

    def vector():
        return np.float32(random.integers(-2, 3, 4 if random.random() < 0.3 else 1) + np.zeros(4))

    def conv():
        grid = Grid(*[(-1, 1, 2), (-1, 1, 1), (0, 3, 1), (-3, 3, 2)][random.integers(4)])
        groups, pad = int(random.choice([1, 2, 4])), (1, 1)
        codes = random.integers(grid.levels, size=(4, 4 // groups, 3, 3), dtype=np.uint8)
        window = Window((3, 3), before=pad, after=pad)
        return ops.Conv(codes, window, groups, int(random.integers(-1, 2)), grid=grid)

    makers = [
        conv,
        lambda: ops.Affine(vector(), vector()),
        lambda: ops.Clamp(*np.sort(random.integers(-3, 4, 2)).astype(float).tolist()),
        lambda: ops.Threshold(vector(), vector() > 0),
        lambda: ops.Threshold(np.stack([vector(), vector()], axis=1), vector() > 0),
        lambda: ops.Pad((1, 0), (0, 1), float(random.integers(-2, 3))),
        lambda: ops.MaxPool(Window((2, 2), after=(1, 1))),
    ]
    steps = [makers[index]() for index in random.integers(len(makers), size=4)]
    graph = chain((4, 3, 3), *steps, conv(), grid=BYTE)
    for name, values in reference.trace(graph, random_input(graph, 3)).items():
        grid = graph.tensors[name].grid
        assert grid is None or Grid.of(values).is_within(grid)
    assert_matches_reference(graph)


@pytest.mark.parametrize("shape", [(1, 3, 16), (2, 40), (3, 5, 37), (4, 2, 17), (5, 2, 17)])
def test_pixels_reach_the_first_layer_in_order(shape):
    grower = Grower(0, shape, BYTE)
    first = grower.conv(INPUT, 20, grower.same_window(INPUT))
    assert_matches_reference(grower.draft.finish(first))


@pytest.mark.parametrize("grid", [BYTE, None])
@pytest.mark.parametrize("shape", [(1, 10, 7), (3, 11), (5,)])
def test_an_input_that_is_scaled_and_then_flattened(shape, grid):
    grower = Grower(0, shape, grid)
    for finish in (grower.threshold, grower.quantized):
        x = grower.flatten(finish(grower.clamped(grower.affine(INPUT))))
        graph = grower.draft.finish(grower.conv(x, 9))
        assert_matches_reference(graph)
        assert Model(graph).kernels()[graph.nodes[0].name] == "from planes"
