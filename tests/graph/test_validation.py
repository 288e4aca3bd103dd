"""An invalid graph cannot be made, and a wrong batch cannot be run."""

import numpy as np
import pytest

from signbit import SignbitError
from signbit.graph import (
    BYTE,
    INPUT,
    Draft,
    Graph,
    Grid,
    Input,
    Node,
    Output,
    Tensor,
    Window,
    inputs,
    limits,
    ops,
)

IMAGE = Tensor((2, 4, 4))
BYTES = Tensor((2, 4, 3), BYTE)
ONES, NAN = np.ones(2, np.float32), np.float32([1, np.nan])


def bits(*shape):
    return np.broadcast_to(True, shape)  # of any size, in no memory


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (ops.Conv(bits(1, 3, 1, 1)), "do not fit input shape"),
        (ops.Conv(bits(3, 1, 1, 1), groups=2), "do not fit input shape"),
        (ops.Conv(bits(1, 2, 1, 1), groups=0), "do not fit input shape"),
        (ops.Conv(bits(1, 2, 3, 3)), "do not match a window"),
        (ops.Conv(bits(1, 2, 5, 1), Window((5, 1))), "does not fit an input"),
        (ops.Conv(bits(0, 2, 1, 1)), "none empty"),
        (ops.Conv(np.ones((1, 2, 1, 1))), "finite float32"),
        (ops.Conv(NAN.reshape(1, 2, 1, 1)), "finite float32"),
        (ops.Conv(bits(1, 2, 1, 1), pad_value=2), "padding must be"),
        (ops.Conv(bits(1, 2, 1, 1), byte_scale=2), "only an 8-bit input"),
        (ops.Threshold.sign(3), "has 2 channels"),
        (ops.Threshold(NAN, bits(2)), "not NaN"),
        (ops.Threshold(ONES, ONES), "flips must be bits"),
        (ops.Affine(ONES, NAN), "finite float32"),
        (ops.PRelu(bits(2)), "finite float32"),
        (ops.Clamp(1.0, 0.0), "cannot clamp"),
        (ops.Clamp(np.nan), "cannot clamp"),
        (ops.Quantize(256), "zero point"),
        (ops.MaxPool(Window(before=(1, 0))), "wholly in the padding"),
        (ops.AvgPool(Window((2, 1), dilation=(5, 1), before=(1, 0), after=(1, 0))), "wholly"),
        (ops.Pad((1, 1), (1, 1), np.inf), "cannot pad"),
        (ops.Pad((-1, 0), (0, 0)), "padding from 0"),
        (ops.Pad((60_000, 60_000), (0, 0)), "past the limit"),
        (ops.Add(), "cannot take 1 inputs"),
        (ops.Reshape((31,)), "cannot reshape"),
        (ops.Reshape((-4, -8)), "none empty"),
        (ops.Reshape((32, 1, 1, 1, 1, 1, 1)), "1 to 6 axes"),
        (ops.Permute((0, 1, 1)), "no order"),
    ],
)
def test_an_invalid_op_is_refused_by_name(op, message):
    with pytest.raises(SignbitError, match=rf"layer 'mine' \({type(op).__name__}\): .*{message}"):
        Draft(IMAGE).add("mine", op, INPUT)


@pytest.mark.parametrize(
    ("nodes", "names", "message"),
    [
        ([], (), "no layers"),
        ([("a", INPUT), ("a", INPUT)], (), "used twice"),
        ([("a", "b"), ("b", "a")], (), "not computed before it"),
        ([("a", INPUT)], ("x",), "expected 2 distinct class names"),
        ([("a", INPUT)], ("x", "x"), "expected 2 distinct class names"),
        ([(str(n), INPUT) for n in range(limits.MAX_NODES + 1)], (), "limit of 10,000 ops"),
    ],
)
def test_an_invalid_network(nodes, names, message):
    nodes = tuple(Node(name, ops.Softmax(), (x,)) for name, x in nodes)
    with pytest.raises(SignbitError, match=message):
        Graph((Input(INPUT, Tensor((2,))),), nodes, (Output("scores", "a", labels=names),))


@pytest.mark.parametrize(
    ("shape", "weights", "message"),
    [
        ((2**14, 2**14), (1, 2**14), "elements a sample"),
        ((2**16,), (2**16, 2**16), "weights"),
        ((2**15, 2**12), (2**15, 2**15), "operations"),
    ],
)
def test_limits_hold_before_anything_is_allocated(shape, weights, message):
    with pytest.raises(SignbitError, match=f"past the limit of .* {message}"):
        draft = Draft(Tensor(shape, BYTE))
        draft.add(
            "b",
            ops.Conv(bits(*weights, 1, 1)),
            draft.add("a", ops.Conv(bits(*weights, 1, 1)), INPUT),
        )


def test_sums_are_whole_only_while_float32_can_hold_them():
    def grid(fan_in):
        return ops.Conv(bits(1, fan_in, 1, 1)).infer(Tensor((fan_in,), BYTE)).grid

    assert (grid(2**24 // 255), grid(2**24 // 255 + 1)) == (Grid(-(2**24) + 1, 2**24 - 1), None)


def test_a_draft_renames_repeats_and_drops_what_is_unused():
    draft = Draft(IMAGE)
    assert [draft.add("a", ops.Softmax(), INPUT) for _ in range(3)] == ["a", "a#2", "a#3"]
    assert [node.name for node in draft.finish("a#2").nodes] == ["a#2"]


def checked(x, input):
    return inputs.converted(inputs.as_batch(x, input), input)


@pytest.mark.parametrize("dtype", ["u1", "i2", ">u2", "i8", "f2", "f4", "f8"])
def test_whole_numbers_of_any_type_and_layout_are_bytes(dtype):
    x = np.arange(232, 256).reshape(3, 4, 2, 1).astype(dtype).T
    x.flags.writeable = False
    result = checked(x, BYTES)
    assert result.dtype == np.uint8 and result.flags.c_contiguous
    np.testing.assert_array_equal(result, x)


@pytest.mark.parametrize(
    ("value", "input", "message"),
    [
        *[(value, BYTES, "whole numbers from 0 to 255") for value in (0.5, -1, 256, np.nan, 1e300)],
        *[(value, IMAGE, "NaN or infinity") for value in (np.nan, -np.inf, 1e300)],
        (1j, IMAGE, "real numbers"),
        ("1", IMAGE, "real numbers"),
        (None, IMAGE, "real numbers"),
    ],
)
def test_a_value_that_the_model_cannot_take(value, input, message):
    with pytest.raises(SignbitError, match=message):
        checked(np.full((1, *input.shape), value), input)


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ((2, 4, 3), "Pass x[None] for a single sample."),
        ((8, 4, 3, 2), "Pass x.transpose(0, 3, 1, 2)."),
        ((8, 24), "Pass x.reshape(-1, 2, 4, 3)."),
        ((8, 5), "the model takes (N, 2, 4, 3)."),
        ((), "the model takes (N, 2, 4, 3)."),
    ],
)
def test_a_wrong_shape_gets_advice(shape, advice):
    with pytest.raises(SignbitError) as refusal:
        checked(np.zeros(shape), BYTES)
    assert str(refusal.value).endswith(advice)


def test_ragged_rows():
    with pytest.raises(SignbitError, match="not an array of numbers"):
        checked([[1, 2], [3]], IMAGE)
