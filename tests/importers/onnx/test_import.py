"""Plain ONNX, against ONNX Runtime with its optimiser off."""

import itertools

import numpy as np
import onnx
import pytest
from onnx_models import Sketch, layers, run_onnxruntime
from random_graphs import random_input

from signbit import SignbitError
from signbit.graph import reference
from signbit.graph.fold import exact_nodes

RNG = np.random.default_rng


def signs(*shape):
    return RNG(shape).choice([-1.0, 1.0], shape)


def fractions(*shape):
    return RNG(shape).integers(-8, 9, shape) / 4


def bits(s, x):
    return s.Where(s.GreaterOrEqual(x, 0.0), 1.0, -1.0)


def larq_sign(s, x):
    return s.Sign(s.Add(s.Sign(x), 0.1))


@pytest.fixture
def agreed(imported):
    """Import a sketch, and check it against ONNX Runtime on inputs with many ties."""

    def check(sketch, atol=0):
        model = sketch.model()
        graph = imported(model)
        x = random_input(graph, 32)
        expected = run_onnxruntime(model, x, optimize=False)
        np.testing.assert_allclose(reference.run(graph, x), expected, 0, atol, strict=True)
        return graph

    return check


SIGNS = {
    "where": bits,
    "larq": larq_sign,
    "ties down": lambda s, x: s.Sign(s.Sub(s.Sign(x), 0.5)),
    "less": lambda s, x: s.Where(s.Less(x, fractions(6)), -1.0, 1.0),
    "constant first": lambda s, x: s.Where(s.LessOrEqual(0.5, x), signs(6), -signs(6)),
    "cast": lambda s, x: s.Sub(s.Mul(s.Cast(s.Greater(x, 0.0), to=1), 2.0), 1.0),
    "not": lambda s, x: s.Where(s.Not(s.Less(x, 0.0)), 1.0, -1.0),
    "zero patched": lambda s, x: s.Where(s.Equal(sign := s.Sign(x), 0.0), 1.0, sign),
    "0 and 1": lambda s, x: s.Sign(s.Relu(s.Sign(x))),
    "straight through": lambda s, x: s.Add(x, s.Sub(bits(s, x), x)),
    "scaled": lambda s, x: s.Mul(s.Sub(s.Min(s.Max(s.Floor(x), -1.0), 0.0), -0.5), 0.25),
    "twice": lambda s, x: s.Sign(larq_sign(s, x)),
    "moved while open": lambda s, x: s.Sign(s.Add(s.Flatten(s.Unsqueeze(s.Sign(x), [1])), 0.1)),
}


@pytest.mark.parametrize("name", SIGNS)
def test_each_way_to_write_a_sign(name, agreed):
    s = Sketch(6)
    s.MatMul(SIGNS[name](s, "x"), signs(6, 4))
    assert layers(agreed(s)) == ["bit x bits"]


@pytest.mark.parametrize(
    ("fan_in", "offset", "is_bit"),
    [(7, 0, True), (6, 0, False), (6, 1, True), (7, 1, False), (6, 0.5, True), (6, 8, True)],
)
def test_onnx_sign_is_ternary_only_if_a_sum_is_a_tie(fan_in, offset, is_bit, agreed):
    s = Sketch(fan_in)
    sums = s.MatMul(bits(s, "x"), signs(fan_in, 5))
    s.MatMul(s.Sign(s.Add(sums, float(offset))), signs(5, 3))
    assert layers(agreed(s)) == ["bit x bits", "bit x bits" if is_bit else "ternary x bits"]


@pytest.mark.parametrize(
    "before_sign",
    [
        lambda s: s.Conv(bits(s, "x"), signs(1, 1, 3, 3), pads=[1] * 4),
        lambda s: s.Conv(s.Mul(bits(s, "x"), 0.5), signs(1, 1, 2, 2), [1.0]),
        lambda s: s.Pad(s.Add("x", 0.1), [0, 0, 1, 1] * 2),
        lambda s: s.Relu("x"),
        lambda s: s.Sub(s.Clip("x", -0.5, 0.5), 0.5),
        lambda s: s.MaxPool(s.Relu("x"), kernel_shape=[2, 1]),
        lambda s: s.AveragePool(bits(s, "x"), kernel_shape=[2, 1]),
        lambda s: s.Add(s.Relu("x"), s.Relu(s.Transpose("x", perm=[0, 1, 3, 2]))),
    ],
    ids=["padded sum", "scaled sum", "border", "relu", "clip", "max", "average", "two relus"],
)
def test_onnx_sign_keeps_the_zeros_that_can_reach_it(before_sign, agreed):
    s = Sketch(1, 4, 4)
    s.Conv(s.Sign(before_sign(s)), signs(2, 1, 2, 2))
    assert "float" not in layers(agreed(s))[-1]


def test_onnx_sign_of_real_values_is_a_bit(imported):
    s = Sketch(3)
    s.MatMul(s.Sign("x"), np.ones((3, 1)))
    graph = imported(s.model())
    assert layers(graph) == ["bit x bits"] and not any(exact_nodes(graph).values())
    assert reference.run(graph, np.float32([[-1e-30, 1e-30, 5]])).item() == 1


def test_every_sum_lands_where_float32_batch_norm_puts_it(imported):
    gamma, beta, variance = RNG(0).normal(size=(3, 500)).astype(np.float32)
    variance, sums = np.abs(variance), np.arange(256, dtype=np.float32)[:, None]
    deviation = np.sqrt(variance + np.float32(1e-5))
    mean = RNG(1).integers(256, size=500).astype(np.float32) + beta * deviation / gamma
    s = Sketch(500, dtype=onnx.TensorProto.UINT8)
    bits(s, s.BatchNormalization(s.Cast("x", to=1), gamma, beta, mean, variance))
    expected = np.where(gamma * (sums - mean) / deviation + beta >= 0, 1, -1)
    assert (reference.run(imported(s.model()), np.tile(sums, 500)) == expected).all()


def test_a_channels_last_model_keeps_one_permute(agreed):
    def conv(x, weights, *bias):
        first = s.Conv(s.Transpose(x, perm=[0, 3, 1, 2]), weights, *bias)
        return s.Transpose(first, perm=[0, 2, 3, 1])

    s, border = Sketch(6, 5, 3, dtype=onnx.TensorProto.UINT8), [0, 1, 1, 0] * 2
    x = conv(s.Sub(s.Div(s.Cast("x", to=1), 128.0), 1.0), signs(4, 3, 2, 2))
    scaled_weights = signs(4, 4, 3, 3) * np.array([0.5, -2, 0, 4]).reshape(4, 1, 1, 1)
    branch = conv(s.Pad(larq_sign(s, x), border, 1.0), scaled_weights, fractions(4))
    x = s.Concat(s.Add(s.Mul(branch, fractions(4)), x), x, axis=-1)
    x = s.Add(s.Reshape(x, [-1, 160]), fractions(160))
    s.MatMul(larq_sign(s, x), signs(160, 7))
    graph = agreed(s)
    assert layers(graph) == ["byte x bits", "bit x bits", "bit x bits"]
    kinds = [type(node.op).__name__ for node in graph.nodes]
    assert kinds[0] == "Permute" and "Permute" not in kinds[1:] and "Pad" not in kinds


def test_a_keras_series_model_keeps_one_permute(agreed):
    s, x = Sketch(9, 3), "x"
    for channels, filters in [(3, 4), (4, 5)]:
        x = s.Transpose(s.Unsqueeze(larq_sign(s, x), [1]), perm=[0, 3, 1, 2])
        x = s.Transpose(s.Conv(x, signs(filters, channels, 1, 2)), perm=[0, 2, 3, 1])
        x = s.Add(s.Squeeze(x, [1]), fractions(filters))
    s.ReduceMax(x, axes=[1], keepdims=0)
    graph = agreed(s)
    assert layers(graph) == ["bit x bits"] * 2
    assert sum(type(node.op).__name__ == "Permute" for node in graph.nodes) == 1


@pytest.mark.parametrize("seed", range(120))
def test_random_layouts(seed, agreed):
    rng, shape = RNG(seed), (2, 3, 4)
    s, x = Sketch(*shape), "x"
    for _ in range(7):
        rank, size = len(shape), int(np.prod(shape))
        axis = int(rng.integers(rank))
        constant = fractions(*(n if rng.random() < 0.4 else 1 for n in shape))
        match rng.integers(10):
            case 0 | 1 | 2:
                order = rng.permutation(rank).tolist()
                x = s.Transpose(x, perm=[0, *(a + 1 for a in order)])
                shape = tuple(shape[a] for a in order)
            case 3:
                options = [(size,), shape[::-1], (shape[0], 1, size // shape[0]), (size, 1)]
                shape = options[rng.integers(4)]
                x = s.Reshape(x, [-1, *shape])
            case 4:
                x = s.Sub(constant, s.Mul(fractions(shape[-1]), x))
            case 5:
                x = s.Where(s.Greater(x, constant), 2.0, -constant)
            case 6:
                x = s.Concat(x, s.PRelu(x, constant), axis=axis + 1)
                shape = tuple(n * (1 + (a == axis)) for a, n in enumerate(shape))
            case 7:
                x = s.Sub(x, s.Add(x, constant))
                x = s.Add(x, s.Reshape(s.Flatten(x), [-1, *shape]))
            case 8:
                x, shape = s.MatMul(x, fractions(shape[-1], 3)), (*shape[:-1], 3)
            case 9 if rank > 1:
                pads = [0] + [int(a != (rank - 1) * (axis % 2)) for a in range(rank)]
                x = s.Pad(x, pads + [0] * (rank + 1), 0.5)
                shape = tuple(n + more for n, more in zip(shape, pads[1:], strict=True))
    agreed(s)


@pytest.mark.parametrize("op", ["Conv", "MaxPool", "AveragePool"])
@pytest.mark.parametrize("seed", range(24))
def test_random_windows(op, seed, agreed):
    rng, spatial = RNG(seed), 1 + seed % 2
    s = Sketch(4, *rng.integers(5, 9, spatial).tolist(), opset=19)
    size = rng.integers(2, 4, spatial).tolist()
    window = {"kernel_shape": size, "strides": rng.integers(1, 3, spatial).tolist()}
    if seed % 3:
        window |= {"pads": rng.integers(0, 2, 2 * spatial).tolist()}
        window |= {"dilations": rng.integers(1, 3, spatial).tolist()}
    else:
        window |= {"auto_pad": ["SAME_UPPER", "SAME_LOWER", "VALID"][seed // 3 % 3]}
    if op == "Conv":
        s.Conv("x", fractions(6, 2, *size), fractions(6), group=2, **window)
    elif op == "MaxPool" or seed % 4 < 2:
        getattr(s, op)("x", ceil_mode=int(seed % 3 > 0), **window)
    else:
        s.AveragePool("x", count_include_pad=1, **window)
    agreed(s)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER", "SAME_LOWER"])
def test_a_pool_with_auto_pad_agrees_or_is_refused(op, auto_pad, agreed):
    windows = [(6, 3, 2), (7, 2, 2), (5, 3, 1), (8, 2, 4), (8, 2, 5)]
    for (length, size, stride), dilation, ceil_mode in itertools.product(windows, [1, 2], [0, 1]):
        s = Sketch(2, length, opset=19)
        window = {"kernel_shape": [size], "strides": [stride], "dilations": [dilation]}
        getattr(s, op)("x", auto_pad=auto_pad, ceil_mode=ceil_mode, **window)
        if auto_pad != "VALID" and (dilation > 1 or stride == 4):
            with pytest.raises(SignbitError, match="explicit pads"):
                agreed(s)
        elif auto_pad == "VALID" or stride < 4:
            agreed(s, atol=1e-6)


OTHERS = {
    "gemm": lambda s: s.Gemm(s.Flatten("x"), signs(2, 24), [0.5, 1], alpha=2.0, beta=4.0, transB=1),
    "leaky": lambda s: s.LeakyRelu(s.Neg(s.Sum("x", "x")), alpha=0.3),
    "clip": lambda s: s.Clip(s.Dropout(s.Identity("x")), "", 0.5),
    "global average": lambda s: s.GlobalAveragePool("x"),
    "global max": lambda s: s.GlobalMaxPool("x"),
    "channels-last mean": lambda s: s.ReduceMean("x", axes=[1, -2]),
    "sigmoid": lambda s: s.Sigmoid("x"),
    "softmax": lambda s: s.Softmax("x"),
    "log softmax": lambda s: s.LogSoftmax("x", axis=2),
    "int8": lambda s: s.DequantizeLinear(
        s.QuantizeLinear("x", 2.0**-7, np.int8(3)), 0.25, np.int8(3)
    ),
    "int8 weights": lambda s: s.MatMul(
        "x", s.DequantizeLinear(np.int8([[1, -7]] * 4), [0.5, 2], np.int8([1, 2]), axis=1)
    ),
    "computed flatten": lambda s: s.Reshape(
        "x", s.Concat(s.Slice(s.Shape("x"), [0], [1]), s.Constant(value_ints=[-1]), axis=0)
    ),
    "computed padding": lambda s: s.Pad(
        "x", s.Concat(s.Cast(s.ConstantOfShape([6]), to=7), s.Expand([1], [2]), axis=0)
    ),
    "scaled latent weights": lambda s: s.MatMul(
        bits(s, "x"),
        s.Mul(bits(s, w := fractions(4, 5)), s.ReduceMean(s.Abs(w), axes=[0])),
    ),
}


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize("name", OTHERS)
def test_other_ops(name, opset, agreed):
    s = Sketch(2, 3, 4, opset=opset)
    OTHERS[name](s)
    agreed(s, atol=1e-6)


@pytest.mark.parametrize("name", [*OTHERS, *SIGNS])
def test_no_node_can_have_an_attribute_or_input_that_is_ignored(name, imported):
    s = Sketch(2, 3, 4 if name in OTHERS else 6)
    OTHERS[name](s) if name in OTHERS else SIGNS[name](s, "x")
    for index, node in enumerate(s.graph.node):
        model = s.model()
        model.graph.node[index].attribute.append(onnx.helper.make_attribute("novelty", 1))
        with pytest.raises(SignbitError, match=f"'{node.name}'.*attribute 'novelty'"):
            imported(model)
        model = s.model()
        model.graph.node[index].input.extend([""] * 5 + ["x"])
        with pytest.raises(SignbitError, match=f"'{node.name}'"):
            imported(model)


def test_attributes_that_change_nothing_are_accepted(agreed):
    s = Sketch(2, 4, opset=23)
    x = s.QuantizeLinear("x", 0.25, axis=2, saturate=0, block_size=0)
    x = s.DequantizeLinear(x, 0.5, axis=2, block_size=0, output_dtype=onnx.TensorProto.FLOAT)
    x = s.BatchNormalization(x, *np.ones((4, 2)), momentum=0.5, epsilon=0.0)
    x = s.MaxPool(s.Pad(x, [0] * 6, 1.0), kernel_shape=[2], storage_order=1)
    x = s.ReduceMax(s.Dropout(x, 0.5, seed=1), [2], keepdims=0, noop_with_empty_axes=1)
    s.Gemm(x, signs(2, 3), beta=2.0)
    agreed(s)


def test_old_opsets_keep_their_meaning(agreed):
    s = Sketch(2, 3, 4, opset=9)
    s.Softmax(s.Pad(s.Clip("x", min=-1.0), pads=[0, 0, 1, 0] * 2, value=1.0))
    agreed(s, atol=1e-6)


def test_unneeded_nodes_and_a_last_argmax_are_dropped(imported):
    s = Sketch(4)
    s.Sin("x")
    s.Identity(s.ArgMax(s.MatMul("x", signs(4, 3)), axis=1))
    assert imported(s.model()).output.shape == (3,)


REFUSALS = {
    "cannot run this op": lambda s: s.Erf("x", name="culprit"),
    "its domain": lambda s: s.Relu("x", domain="com.example", name="culprit"),
    "must be a constant": lambda s: s.PRelu("x", "x", name="culprit"),
    "must be an activation": lambda s: s.Conv(signs(1, 2, 3, 4), "x", name="culprit"),
    "256 values or fewer": lambda s: s.Floor("x", name="culprit"),
    "keep the batch": lambda s: s.Transpose("x", perm=[1, 0, 2, 3], name="culprit"),
    "as the first axis": lambda s: s.Reshape("x", [2, 12], name="culprit"),
    "mixes the samples": lambda s: s.Softmax("x", axis=0, name="culprit"),
    "does not fit one sample": lambda s: s.Add(s.Sign("x"), fractions(3, 1, 1, 1), name="culprit"),
    "leave the batch": lambda s: s.Pad("x", [1, 1, 1, 1] * 2, name="culprit"),
    "float32": lambda s: s.Cast("x", to=onnx.TensorProto.FLOAT16, name="culprit"),
    "integer type": lambda s: s.Add(q := s.QuantizeLinear("x", 1.0), q, name="culprit"),
    "rounds real numbers": lambda s: s.Round("x", name="culprit"),
    "training mode": lambda s: s.BatchNormalization("x", training_mode=1, name="culprit"),
    "only a Reshape": lambda s: s.Mul("x", s.Cast(s.Shape("x"), to=1), name="culprit"),
    "only end the model": lambda s: s.Neg(s.ArgMax("x", axis=1), name="culprit"),
    "highest": lambda s: s.TopK("x", [1], axis=1, largest=0, name="culprit"),
    "finite": lambda s: s.Conv("x", np.full((1, 2, 1, 1), np.nan), name="culprit"),
    "wrong type": lambda s: s.Softmax("x", axis="1", name="culprit"),
    "'block_size'": lambda s: s.MatMul(
        "x",
        s.DequantizeLinear(np.ones((4, 4), np.int8), fractions(4, 1), block_size=4, name="culprit"),
    ),
    "'output_dtype'": lambda s: s.DequantizeLinear(
        s.QuantizeLinear("x", 1.0), 1.0, output_dtype=onnx.TensorProto.FLOAT16, name="culprit"
    ),
    "not float16": lambda s: s.DequantizeLinear(
        s.QuantizeLinear("x", 1.0), np.float16(0.1), name="culprit"
    ),
    "'precision'": lambda s: s.QuantizeLinear(
        "x", 1.0, precision=onnx.TensorProto.FLOAT16, name="culprit"
    ),
    "'select_last_index'": lambda s: s.ArgMax("x", axis=1, select_last_index=1, name="culprit"),
    "kernel_shape": lambda s: s.Conv("x", signs(1, 2, 2, 2), kernel_shape=[1, 1], name="culprit"),
    "both pads and auto_pad": lambda s: s.MaxPool(
        "x", kernel_shape=[2, 2], pads=[1] * 4, auto_pad="VALID", name="culprit"
    ),
    "not computed before": lambda s: s.Relu("nothing", name="culprit"),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusals_name_the_node(reason, imported):
    s = Sketch(2, 3, 4, batch=1)
    REFUSALS[reason](s)
    with pytest.raises(SignbitError, match=f"node 'culprit'.*{reason}"):
        imported(s.model())
