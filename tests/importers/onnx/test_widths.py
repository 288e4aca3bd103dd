"""Quantisers of every width and rounding, against the qonnx package and ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import Sketch, layers, run_onnxruntime, run_qonnx
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.custom_op.general.intquant import int_quant
from qonnx.custom_op.general.trunc import trunc_v1, trunc_v2
from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
from qonnx.transformation.lower_convs_to_matmul import LowerConvsToMatMul
from qonnx.util.cleanup import cleanup_model
from random_graphs import random_input

import signbit
from signbit.graph import ops, reference

RNG, F = np.random.default_rng, np.float32
MODES = ["ROUND", "half_even", "CEIL", "FLOOR", "UP", "DOWN", "HALF_UP", "HALF_DOWN"]
SIGNED, UNSIGNED = {"signed": 1, "narrow": 0}, {"signed": 0, "narrow": 0}
# Every level and tie of eight bits, and the floats on either side of them.
TIES = np.arange(-600, 600, dtype=F) / 2
PROBES = np.concatenate([TIES, np.nextafter(TIES, F(999)), np.nextafter(TIES, F(-999))])[:, None]


def convs(graph):
    return [node for node in graph.nodes if isinstance(node.op, ops.Conv)]


def widths(graph):
    """The bits of each layer's weights and input."""
    return [(node.op.grid.bits, graph.tensors[node.inputs[0]].grid.bits) for node in convs(graph)]


def assert_agrees(model, graph, run=lambda model, x: run_qonnx(model, x, infer_shapes=True)):
    x = random_input(graph, 4)
    np.testing.assert_array_equal(signbit.Model(graph, threads=1)(x), run(model, x))


def unoptimized(model, x):
    return run_onnxruntime(model, x, optimize=False)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("bits", range(1, 9))
def test_each_width_rounds_as_qonnx_does(bits, mode, imported):
    for signed, narrow, zero_point in [(1, 0, 0), (1, 1, 1), (0, 0, 3), (0, 1, 0), (1, 0, 0.5)]:
        how = {"signed": signed, "narrow": narrow, "rounding_mode": mode}
        expected = int_quant(PROBES * 4, F(4), F(zero_point), np.array(bits, F), *how.values())
        s = Sketch(1)
        s.Quant("x", 4.0, F(zero_point), float(bits), **how)
        np.testing.assert_array_equal(reference.run(imported(s.model()), PROBES * 4), expected)
        s = Sketch(len(PROBES))
        s.Add("x", s.IntQuant(PROBES.T * 4, 4.0, F(zero_point), float(bits), **how))
        zeros = np.zeros_like(PROBES.T)
        np.testing.assert_array_equal(reference.run(imported(s.model()), zeros), expected.T)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("signed", [0, 1])
def test_both_versions_of_trunc(signed, mode, imported):
    quantized = int_quant(PROBES, F(0.5), F(0), np.array(8, F), signed, 0, "ROUND")
    for version in (1, 2):
        s = Sketch(1)
        x = s.Quant("x", 0.5, 0.0, 8.0, signed=signed, narrow=0)
        if version == 1:
            s.Trunc(x, 0.5, 2.0, 8.0, 5.0, rounding_mode=mode)
            expected = trunc_v1(quantized, 0.5, 2, 8, 5, mode)
        else:
            s.Trunc(x, 0.5, 2.0, 8.0, 4.0, 4.0, rounding_mode=mode, signed=signed, narrow=1)
            expected = trunc_v2(quantized, 0.5, 2, 8, 1, signed, 4, np.array(4, F), mode)
        np.testing.assert_array_equal(reference.run(imported(s.model()), PROBES), expected)


def test_a_truncated_average_gives_codes(imported):
    s = Sketch(3, 4, 4, batch=1)
    x = s.AveragePool(s.Quant("x", 0.125, 0.0, 4.0, **UNSIGNED), kernel_shape=[2, 2])
    x = s.Trunc(s.Mul(x, 4.0), 0.125, 0.0, 6.0, 4.0, rounding_mode="FLOOR")
    s.Conv(x, s.Quant(RNG(0).normal(size=(5, 3, 2, 2)), 0.25, 0.0, 3.0, **SIGNED))
    graph = imported(s.model())
    assert widths(graph) == [(3, 4)]
    assert_agrees(s.model(), graph)


@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize("mode", ["ROUND", "FLOOR"])
def test_layers_get_codes_and_a_scale_for_each_filter(bits, mode, imported):
    def weights(*shape):
        scales = 2.0 ** RNG(0).integers(-bits - 1, -bits + 2, (shape[0], *[1] * (len(shape) - 1)))
        return s.Quant(RNG(shape).normal(size=shape), scales, 0.0, float(bits), signed=1, narrow=1)

    s = Sketch(3, 6, 6, batch=1)
    x = s.Quant("x", 2.0 ** (2 - bits), 0.0, float(bits), rounding_mode=mode, **SIGNED)
    bias = s.Quant(RNG(1).normal(size=8), 2.0**-9, 0.0, 16.0, **SIGNED)
    x = s.Relu(s.Conv(x, weights(8, 3, 3, 3), bias, pads=[1] * 4))
    x = s.Quant(x, 2.0 ** (2 - bits), 1.0, float(bits), rounding_mode=mode, **UNSIGNED)
    x = s.Flatten(s.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]))
    s.MatMul(x, s.Transpose(weights(5, 72)))
    graph = imported(s.model())
    assert widths(graph) == [(bits, bits)] * 2
    assert_agrees(s.model(), graph)


@pytest.mark.parametrize("count", [2, 3, 15, 255])
@pytest.mark.parametrize("channels", [1, 4])
def test_many_thresholds(count, channels, imported):
    s = Sketch(3, 4, batch=1)
    thresholds = RNG(count).integers(-8, 9, (channels, count)) / 4
    thresholds[:, 0] = 3
    x = s.MultiThreshold("x", thresholds, out_dtype="INT8", out_scale=0.5, out_bias=-1.0)
    s.MatMul(x, F(RNG(0).integers(-4, 4, (4, 9))))
    graph = imported(s.model())
    assert widths(graph) == [(3, count.bit_length())]
    assert_agrees(s.model(), graph)


def test_a_depthwise_layer_takes_codes_with_a_scale_for_each_channel(imported):
    s = Sketch(3, 5, 5, batch=1)
    x = s.Quant("x", np.reshape([0.25, 0.5, 0.125], (3, 1, 1)), 0.0, 4.0, **SIGNED)
    weights = s.Quant(RNG(0).normal(size=(6, 1, 3, 3)), 0.25, 0.0, 4.0, **SIGNED)
    s.Conv(x, weights, group=3, pads=[1] * 4)
    graph = imported(s.model())
    assert widths(graph) == [(4, 4)]
    assert_agrees(s.model(), graph)


@pytest.mark.parametrize("comparison", ["GreaterOrEqual", "Greater"])
def test_a_sign_with_a_dead_zone(comparison, imported):
    s = Sketch(40)
    s.Mul(s.Cast(getattr(s, comparison)(s.Abs("x"), 0.5), to=1), s.Sign("x"))
    assert_agrees(s.model(), imported(s.model()), unoptimized)


def integers(name, values):
    return np.array(values).astype(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name)))


@pytest.mark.parametrize("name", ["INT2", "UINT2", "INT4", "UINT4", "INT8", "UINT8"])
def test_quantise_pairs_of_each_type(name, imported, tmp_path):
    if not hasattr(TensorProto, name) or integers(name, 0).dtype.name != name.lower():
        pytest.skip(f"this release of onnx lacks {name}")
    bits, s = int(name[-1]), Sketch(40, opset=25)
    middle, step = 2 ** (bits - 1) * name.startswith("U"), 2.0 ** (2 - bits)
    zero_point = integers(name, middle + 1)
    x = s.DequantizeLinear(s.QuantizeLinear("x", step, zero_point), step, zero_point)
    per_filter = step * np.array([1, 0.5, 0.25]), integers(name, [middle] * 3)
    weights = s.QuantizeLinear(RNG(0).normal(size=(40, 3)), *per_filter, axis=1)
    s.MatMul(x, s.DequantizeLinear(weights, *per_filter, axis=1))
    graph = imported(s.model())
    assert widths(graph) == [(bits, bits)]
    assert_agrees(s.model(), graph, unoptimized)
    path = tmp_path / "external.onnx"
    onnx.save(s.model(), path, save_as_external_data=True, size_threshold=0)
    assert signbit.onnx.read(path).first_difference(graph) is None


@pytest.mark.parametrize(("low", "high"), [(-4, 3), (-1, 1), (0, 1), (3, 9), (-31, 31)])
def test_a_clip_between_the_pair_sets_the_width(low, high, imported):
    def qcdq(x, zero_point):
        codes = s.Clip(s.QuantizeLinear(x, 2.0**-4, zero_point), np.int8(low), np.int8(high))
        return s.DequantizeLinear(codes, 2.0**-4, zero_point)

    s = Sketch(40)
    s.MatMul(qcdq("x", np.int8(1)), qcdq(RNG(0).normal(size=(40, 3)), np.int8(0)))
    graph = imported(s.model())
    assert widths(graph) == [((high - low).bit_length(),) * 2]
    assert_agrees(s.model(), graph, unoptimized)


def test_byte_weights_about_any_zero_point_stay_whole(imported):
    s = Sketch(3, 5, 5)
    x = s.DequantizeLinear(s.QuantizeLinear("x", 0.25, np.uint8(9)), 0.25, np.uint8(9))
    codes = RNG(0).integers(256, size=(2, 3, 3, 3), dtype=np.uint8)
    s.Conv(x, s.DequantizeLinear(codes, [0.5, 2], np.uint8([3, 200]), axis=0), pads=[1] * 4)
    graph = imported(s.model())
    assert sorted(layers(graph)) == ["byte x bits", "byte x bytes", "float x floats"]
    assert_agrees(s.model(), graph, unoptimized)


def test_what_older_exporters_write(imported):
    s = Sketch(2)
    x = s.Quant("x", 0.5, np.int64(1), s.Ceil(2.1), domain="", **SIGNED)
    x = s.QuantizeLinear(x, 0.5, np.int8(0), domain="com.microsoft")
    s.DequantizeLinear(x, 0.5, domain="com.microsoft")
    assert reference.run(imported(s.model()), F([[9, -0.7]])).tolist() == [[1, -0.5]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("transformation", "expected"),
    [(ConvertToChannelsLastAndClean, "channels_last"), (LowerConvsToMatMul, "Im2Col")],
)
def test_what_qonnx_makes_of_convolutions(transformation, expected, imported):
    s, x = Sketch(2, 9, 8, batch=1, opset=11), "x"
    for channels, pads in [(2, [1, 0, 2, 1]), (4, [0] * 4)]:
        latent = RNG(channels).normal(size=(4, channels, 3, 2))
        x = s.Conv(
            s.Quant(x, 0.25, 0.0, 4.0, **SIGNED),
            s.Quant(latent, np.reshape([0.25, 0.5] * 2, (4, 1, 1, 1)), 0.0, 3.0, **SIGNED),
            kernel_shape=[3, 2],
            pads=pads,
            strides=[1, 1],
            dilations=[1, 2],
            group=1,
        )
        x = s.BatchNormalization(x, [1.0, -1, 2, 0.5], [0.5] * 4, [1.0] * 4, [4.0] * 4, epsilon=0.0)
        x = s.MaxPool(x, kernel_shape=[2, 2], strides=[1, 1], pads=[0] * 4)
    model = cleanup_model(ModelWrapper(s.model())).transform(transformation()).model
    assert expected in str(model)
    graph = imported(model)
    assert widths(graph) == [(3, 4)] * 2
    assert_agrees(s.model(), graph)
