"""Folding changes a graph's form and never its meaning."""

from dataclasses import replace

import numpy as np
import pytest
from modern_graphs import modern_graph
from random_graphs import random_graph, random_input

from signbit import SignbitError
from signbit.graph import BYTE, INPUT, Draft, Tensor, Window, file, ops, reference
from signbit.graph.fold import exact_nodes, fold

PADDED = Window((3, 3), before=(1, 1), after=(1, 1))
UNPADDED = Window((3, 3))
C = 2


def chain(*steps, grid=BYTE, shape=(C, 6, 6)):
    draft, x = Draft(Tensor(shape, grid)), INPUT
    for op in steps:
        x = draft.add(type(op).__name__.lower(), op, x)
    return draft.finish(x)


def affine(scale, offset=0.0):
    return ops.Affine(*(np.broadcast_to(v, C).astype(np.float32) for v in (scale, offset)))


def conv(window=PADDED, **fields):
    weights = np.random.default_rng(0).random((C, C // fields.get("groups", 1), *window.size))
    return ops.Conv(weights < 0.5, window, **fields)


def sign():
    return ops.Threshold.sign(C)


def folded(graph):
    """The folded graph and its ops' names, once its results are checked."""
    result, x = fold(graph), random_input(graph, 8)
    np.testing.assert_allclose(reference.run(result, x), reference.run(graph, x), 1e-5, 1e-4)
    return result, " ".join(type(node.op).__name__ for node in result.nodes)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("make", [random_graph, modern_graph])
def test_random_graphs_keep_their_results(make, seed):
    graph = make(seed)
    x = random_input(graph, 3, seed)
    for learned in (False, True):
        nodes = tuple(
            replace(node, op=replace(node.op, learned=learned and bool(node.op.parameters())))
            for node in graph.nodes
        )
        result = fold(replace(graph, nodes=nodes))
        np.testing.assert_array_equal(reference.run(result, x), reference.run(graph, x))
    once = fold(graph)
    assert file.to_bytes(fold(once)) == file.to_bytes(once)


def test_the_oracle_decides_and_not_the_ops_numbers():
    shift = affine(1, -10)
    result = fold(chain(shift, sign()), {shift: lambda x: x - np.float32([10.5, 200])})
    assert result.nodes[0].op.thresholds.tolist() == [[11], [200]]


def test_an_oracle_may_overflow_at_the_ends_of_float32():
    graph = chain(op := affine([0, 1], [1, -3]), sign(), grid=None)
    result = fold(graph, {op: lambda x: x * 300 * np.float32([0, 1]) + np.float32([1, -300])})
    assert result.nodes[0].op.thresholds.tolist() == [[-np.inf], [1]]


def test_a_threshold_past_every_sum_is_infinite():
    result, _ = folded(chain(conv(), affine(1, [1e6, -1e6]), sign()))
    assert result.nodes[-1].op.thresholds.tolist() == [[-np.inf], [np.inf]]


@pytest.mark.parametrize(
    ("scalings", "expected"),
    [
        ([(2, -255)], (2, -255)),
        ([(1 / 255, 0)], (1, 0)),
        ([(2 / 255, -1)], (2, -255)),
        ([(1, -128), (1 / 128, 0)], (1, -128)),
        ([(1 / 255, 0), (1, -0.5), (2, 0)], (2, -255)),
        ([(-1, 255)], (1, -255)),
    ],
)
def test_input_scaling_joins_a_padded_convolution(scalings, expected):
    result, names = folded(chain(*(affine(*each) for each in scalings), conv()))
    assert names in ("Conv", "Conv Affine")
    assert (result.nodes[0].op.byte_scale, result.nodes[0].op.byte_offset) == expected


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        # Padding is 0 after the scaling, which no whole number stands for.
        ([affine(0.0127, -0.4242), conv()], "Affine Conv"),
        ([affine(0.0127, -0.4242), conv(UNPADDED)], "Conv Affine"),
        ([affine(0.01, [-0.4, 0.3]), conv(UNPADDED, groups=2)], "Conv Affine"),
        ([affine([0.01, 0.02]), conv(UNPADDED)], "Affine Conv"),
        ([affine(0), conv()], "Affine Conv"),
        ([affine(0.5), conv(pad_value=1)], "Affine Conv"),
        ([affine(2, -255), conv(pad_value=1)], "Conv"),
        ([affine(2, -255), ops.Pad((1, 1), (0, 2)), conv()], "Conv"),
        ([affine(0.5, -9), ops.Permute((0, 2, 1)), conv()], "Permute Conv Affine"),
    ],
)
def test_other_input_scalings(steps, expected):
    assert folded(chain(*steps))[1] == expected


POOL = ops.MaxPool(Window((2, 2), (2, 2)))
FALLING = affine([1, -1], 0.5)
CAUSAL = conv(Window((1, 3)))
V_SHAPED = ops.PRelu(np.float32([0.5, -0.5]))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([sign(), sign(), conv()], "Threshold Conv"),
        ([sign(), affine(0.5, 0.5), affine(2, -1), conv()], "Threshold Conv"),
        ([sign(), affine(0.25), conv()], "Threshold Conv Affine"),
        ([sign(), affine(0.25), POOL, conv()], "Threshold MaxPool Conv Affine"),
        ([sign(), affine(-0.25), POOL, conv()], "Threshold Affine MaxPool Conv"),
        ([sign(), affine(0.5, 0.5), conv(UNPADDED)], "Threshold Conv Affine"),
        ([sign(), affine(0.5, 0.5), conv()], "Threshold Conv Affine"),
        ([sign(), affine(0.3, [0.1, 0.7]), conv()], "Threshold Conv Affine Conv Affine Conv Add"),
        ([sign(), affine(0.3, 0.2), conv(groups=2)], "Threshold Conv Affine Conv Affine Conv Add"),
        (
            [
                sign(),
                ops.Reshape((C, 36)),
                ops.Pad((0, 2), (0, 0)),
                ops.Reshape((C, 1, 38)),
                CAUSAL,
            ],
            "Threshold Reshape Conv",
        ),
        ([sign(), ops.Pad((1, 1), (1, 1), -1), conv(UNPADDED)], "Threshold Conv"),
        ([sign(), ops.Pad((1, 1), (1, 1), -1), conv()], "Threshold Pad Conv"),
        ([ops.Pad((1, 0), (1, 2), -7), sign(), conv(UNPADDED)], "Threshold Conv"),
        ([ops.Pad((1, 0), (1, 2), 0.5), conv(UNPADDED)], "Pad Conv"),
        ([sign(), conv(), POOL, FALLING, sign()], "Threshold Conv MaxPool Threshold"),
        ([sign(), conv(), FALLING, POOL, sign()], "Threshold Conv Threshold MaxPool"),
        (
            [sign(), conv(), FALLING, POOL, FALLING, sign()],
            "Threshold Conv Threshold MaxPool Threshold",
        ),
        ([sign(), conv(), V_SHAPED, affine(1, -1), sign()], "Threshold Conv PRelu Threshold"),
        (
            [sign(), conv(), FALLING, V_SHAPED, affine(1, -1), sign()],
            "Threshold Conv Threshold Threshold Add Threshold",
        ),
        ([FALLING, ops.Reshape((72,)), ops.Threshold.sign(72)], "Threshold Reshape"),
        ([FALLING, ops.Permute((1, 0, 2)), ops.Threshold.sign(6)], "Threshold Permute"),
        ([FALLING, FALLING, ops.Reshape((72,)), ops.Reshape((8, 9))], "Affine Reshape"),
        ([FALLING, FALLING, ops.Quantize()], "Affine Affine Quantize"),
        ([ops.Permute((1, 2, 0)), ops.Permute((1, 0, 2))], "Permute"),
        ([affine(1)], "Reshape"),
    ],
)
def test_what_a_chain_folds_to(steps, expected):
    assert folded(chain(*steps, grid=None))[1] == expected


def test_learned_values_decide_nothing():
    graph = chain(replace(affine(2, -255), learned=True), conv())
    assert folded(graph)[1] == "Affine Conv"


def test_exactness_ends_at_the_first_rounding():
    real = ops.Conv(np.ones((C, C, 1, 1), np.float32))
    for rounding in (real, affine(0.1), ops.AvgPool(UNPADDED), ops.Softmax()):
        graph = chain(conv(), ops.Clamp(0.0), rounding, sign(), conv())
        assert list(exact_nodes(graph).values()) == [True, True, False, False, False]


def test_an_endless_stack_of_pools_is_refused():
    with pytest.raises(SignbitError, match="too many"):
        fold(chain(affine(-0.3), *[ops.MaxPool(Window())] * 1000, sign(), shape=(C, 1, 1)))
