import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from device_graphs import convnet
from mixed_graphs import BITS, mixed_graph
from modern_graphs import modern_graph
from onnx_models import layers, run_onnxruntime, run_qonnx
from random_graphs import Grower, random_graph, random_input

import signbit
from signbit.export.onnx import finn
from signbit.graph import BYTE, INPUT, INT8, Draft, Grid, Tensor, Window, file, ops, reference
from signbit.onnx import read, to_proto, write

DIALECTS = {"onnx": run_onnxruntime, "qonnx": run_qonnx}
SAME = Window((3, 3), before=(1, 1), after=(1, 1))
WIDE = Window((2, 2), dilation=(3, 3), before=(2, 2), after=(2, 2))
ONES = np.ones(3, np.float32)

CHAINS = {
    "prelu": [ops.PRelu(np.array([0.1, -2, 0], np.float32))],
    "relu": [ops.Clamp(0.0)],
    "clamp above": [ops.Clamp(None, 0.3)],
    "affine": [ops.Affine(ONES / 3, ONES / 7)],
    **{
        f"quantize {zero}": [ops.Affine(ONES * 82, ONES), ops.Quantize(zero)]
        for zero in (0, 7, 128)
    },
    "clamp, quantize": [ops.Clamp(0.0), ops.Quantize(128)],
    **{
        f"quantize {zero} to {top}": [ops.Quantize(zero, top)]
        for zero, top in [(0, 1), (1, 1), (0, 2), (1, 2), (1, 3), (2, 3), (3, 6), (0, 4), (9, 5)]
    },
    "thresholds": [ops.Threshold(np.float32([[1, 0, -np.inf], [0, 1, np.inf]] * 2)[:3], ONES < 0)],
    "flipped thresholds": [ops.Threshold(np.float32([[0, 1, np.inf, -np.inf]] * 3), ONES > 0)],
    "max pool": [ops.MaxPool(SAME)],
    "wide max pool": [ops.MaxPool(WIDE)],
    "average": [ops.AvgPool(SAME)],
    "average of the inside": [ops.AvgPool(SAME, count_padding=False)],
    "global average": [ops.AvgPool(Window((5, 7)))],
    "dilated average": [ops.AvgPool(Window((2, 3), dilation=(2, 1)))],
    "zeros, max pool": [ops.Pad((1, 1), (1, 1)), ops.MaxPool(Window((2, 2)))],
    "zeros, average": [ops.Pad((1, 1), (0, 0)), ops.AvgPool(SAME, count_padding=False)],
    "permute": [ops.Permute((1, 2, 0)), ops.Reshape((5, 21))],
    "sign of a series": [ops.Reshape((3, 35)), ops.Threshold(np.float32([0, 1, -1]), ONES < 0)],
    "sign of five axes": [ops.Reshape((3, 1, 5, 1, 7)), ops.Threshold.sign(3)],
    "series padded above": [
        ops.Reshape((3, 35)),
        ops.Conv(np.eye(9, dtype=bool).reshape(3, 3, 3, 3), SAME, pad_value=1),
    ],
}

NETWORKS = {
    "mlp": lambda: (signbit.models.mlp(hidden=33), (1, 28, 28)),
    "convnet": lambda: (signbit.models.convnet(width=8), (3, 32, 32)),
    "series": lambda: (
        torch.nn.Sequential(
            signbit.nn.BinaryConv1d(3, 5, 3, padding=1, binarize_input=False),
            torch.nn.BatchNorm1d(5),
            torch.nn.MaxPool1d(2),
            signbit.nn.BinaryConv1d(5, 6, 3, stride=2, padding=1, padding_value=1),
            torch.nn.BatchNorm1d(6),
            torch.nn.Flatten(),
            signbit.nn.BinaryLinear(24, 4),
        ),
        (3, 16),
    ),
}


def chain(shape, *steps, grid=None):
    draft, x = Draft(Tensor(shape, grid)), INPUT
    for op in steps:
        x = draft.add("layer", op, x)
    return draft.finish(x)


def assert_exports_exactly(graph, x, dialect, imported):
    model, expected = to_proto(graph, dialect), reference.run(graph, x)
    onnx.checker.check_model(model, full_check=True)
    np.testing.assert_array_equal(DIALECTS[dialect](model, x), expected, strict=True)
    again = imported(model)
    np.testing.assert_array_equal(reference.run(again, x), expected, strict=True)
    return again


def widths(graph):
    """The bits of each layer's weights and input."""
    convs = [node for node in graph.nodes if isinstance(node.op, ops.Conv)]
    return [(node.op.grid.bits, graph.tensors[node.inputs[0]].grid.bits) for node in convs]


@pytest.mark.parametrize(
    ("dialect", "seed"), [("onnx", n) for n in range(60)] + [("qonnx", n) for n in range(18)]
)
def test_random_graphs(dialect, seed, imported):
    graph = random_graph(seed)
    assert_exports_exactly(graph, random_input(graph, 3, seed), dialect, imported)


@pytest.mark.parametrize(
    ("dialect", "seed"), [("onnx", n) for n in range(20)] + [("qonnx", n) for n in range(5)]
)
def test_modern_graphs(dialect, seed, imported):
    graph = modern_graph(seed)
    assert_exports_exactly(graph, random_input(graph, 3, seed), dialect, imported)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("seed", range(9))
def test_every_mix_of_widths(dialect, seed, imported):
    graph = mixed_graph(seed)
    again = assert_exports_exactly(graph, random_input(graph, 2, seed), dialect, imported)
    assert widths(again) == widths(graph)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_residual_network_with_whole_shortcuts(dialect, imported):
    torch.manual_seed(0)
    net = signbit.models.resnet(8, input_bits=2, end_bits=8)
    x = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), dtype=np.uint8)
    net(torch.tensor(x).float())  # which sets its steps
    graph = signbit.freeze(net, x).graph
    assert layers(assert_exports_exactly(graph, x[:2], dialect, imported)) == layers(graph)


@pytest.mark.parametrize("bits", BITS)
def test_files_state_each_width(bits):
    weights, inputs = Grid.of_width(bits), Grid.of_width(bits, signed=False)
    codes = np.random.default_rng(0).integers(weights.levels, size=(99, 99, 1, 1), dtype=np.uint8)
    layer = ops.Conv(codes, grid=weights)
    graph = chain((99,), layer, ops.Quantize(0, inputs.high), layer)
    assert to_proto(graph).ByteSize() < 2 * codes.size + 2000
    proto = to_proto(graph, "qonnx").graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.initializer}
    found = [stored[node.input[3]] for node in proto.node if node.op_type == "Quant"]
    assert found == [weights.bits] * 3


@pytest.mark.parametrize(("shape", "window"), [((4000,), Window()), ((450, 3, 3), SAME)])
@pytest.mark.parametrize("offset", [0, -7])
def test_sums_that_float32_cannot_hold_round_once(shape, window, offset, imported):
    rng = np.random.default_rng(0)
    codes = rng.integers(200, 256, (8, shape[0], *window.size), np.uint8)
    codes[0] = 255 - codes[0]
    graph = chain(shape, ops.Conv(codes, window, byte_offset=offset, grid=INT8), grid=BYTE)
    x = rng.integers(200, 256, (4, *shape), np.uint8)
    assert reference.run(graph, x).max() > 2**26
    assert layers(assert_exports_exactly(graph, x, "onnx", imported)) == ["byte x bytes"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_input_keeps_how_it_is_read(dialect, imported):
    graph = chain((3,), ops.Sigmoid())
    port = replace(graph.inputs[0], pixels=(-1.0, 0.1), decimal="comma", layout="NHWC", bits=12)
    model = to_proto(replace(graph, inputs=(port,)), dialect)
    assert imported(model).inputs == (port,)
    for damaged in ["[]", "{", '{"pixels": [1, 1]}', '{"bits": "many"}']:
        model.metadata_props[0].value = damaged
        with pytest.raises(signbit.SignbitError, match=r"metadata .*input' is damaged"):
            imported(model)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", CHAINS)
def test_each_op(name, dialect, imported):
    graph = chain((3, 5, 7), *CHAINS[name])
    assert_exports_exactly(graph, random_input(graph, 2), dialect, imported)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("op", [ops.Softmax(), ops.Softmax(log=True), ops.Sigmoid()])
def test_ops_that_round(op, dialect, imported):
    graph = chain((3, 4), op)
    x, model = random_input(graph, 2), to_proto(graph, dialect)
    np.testing.assert_allclose(DIALECTS[dialect](model, x), reference.run(graph, x), atol=1e-6)
    assert file.to_bytes(imported(model)) == file.to_bytes(graph)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_zero_is_positive(dialect):
    model = to_proto(chain((4,), ops.Threshold.sign(4)), dialect)
    x = np.array([[-1, 0.0, -0.0, 1e-30]], np.float32)
    assert DIALECTS[dialect](model, x).tolist() == [[-1, 1, 1, 1]]


@pytest.mark.parametrize("shape", [(32, 6, 6), (64,)])
def test_the_optimiser_cannot_change_the_rounding_after_a_sum(shape, imported):
    grower = Grower(0, shape, None)
    window, channels = grower.same_window(INPUT), shape[0]
    scales, offsets = grower.rng.normal(size=(2, channels)).astype(np.float32)
    x = grower.conv(grower.threshold(INPUT), channels, window)
    x = grower.add(ops.Affine(scales, offsets), x)
    x = grower.add(ops.Add(), grower.conv(grower.threshold(x), channels, window), x)
    graph = grower.draft.finish(x)
    assert_exports_exactly(graph, random_input(graph, 8), "onnx", imported)


@pytest.mark.parametrize("batch", [0, 1, 3, 257])
def test_standard_ops_at_any_batch_size(batch):
    graph = random_graph(1, modern=False)
    model, x = to_proto(graph), random_input(graph, batch)
    assert {node.domain for node in model.graph.node} == {""}
    np.testing.assert_array_equal(run_onnxruntime(model, x), reference.run(graph, x), strict=True)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", NETWORKS)
def test_importing_an_export_gives_the_same_model_file(name, dialect, tmp_path, imported):
    torch.manual_seed(0)
    net, shape = NETWORKS[name]()
    x = np.random.default_rng(0).integers(0, 256, (2, *shape), dtype=np.uint8)
    with torch.no_grad():
        for key, value in net.state_dict().items():
            if value.ndim == 1 and not key.endswith("running_var"):
                value.normal_()
    graph = signbit.freeze(net, x).graph
    assert_exports_exactly(graph, x, dialect, imported)
    write(graph, tmp_path / "net.onnx", dialect)
    again = read(tmp_path / "net.onnx")
    if dialect == "qonnx":  # whose weights take over the thresholds' flips
        graph, again = finn.rearranged(graph), finn.rearranged(again)
    assert file.to_bytes(again) == file.to_bytes(graph)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("zero_point", [0, 9, 128])
def test_a_table_model_keeps_its_names_and_quantiser(zero_point, dialect, imported):
    dense = ops.Conv(np.eye(2, 3, dtype=bool)[:, :, None, None], byte_scale=2, byte_offset=-255)
    graph = chain((3,), ops.Affine(ONES / 3, ONES / 7), ops.Quantize(zero_point), dense)
    graph = graph.labelled(classes=("größer", 'a,"b"\n'), columns=("=x", "", "温度"))
    assert file.to_bytes(imported(to_proto(graph, dialect))) == file.to_bytes(graph)


def test_qonnx_has_the_form_that_finn_turns_into_hardware(imported):
    graph = convnet((4, 4), (8,), (3, 8, 8))
    assert_exports_exactly(graph, random_input(graph, 2), "qonnx", imported)
    nodes = to_proto(graph, "qonnx").graph.node
    conv, dense = "Quant Conv MultiThreshold", "Quant MatMul"
    block = f"{conv} {conv} MaxPool"
    expected = f"Mul Add {block} {block} Reshape {dense} MultiThreshold {dense} Mul Add"
    assert [node.op_type for node in nodes] == expected.split()

    def of_signs(attribute):
        signs = [node for node in nodes if node.op_type == "MultiThreshold"]
        return [onnx.helper.get_node_attr_value(node, attribute) for node in signs]

    assert of_signs("out_dtype") == [b"INT2"] * 3 + [b"BIPOLAR"] * 2
    assert set(of_signs("data_layout")) == {b"NCHW"}


def test_layer_names_cannot_collide_with_the_exporters_own(imported):
    draft, x = Draft(Tensor((3,), BYTE)), INPUT
    for name in ["a", "a/Relu", "a/constant", "scores", "input/Cast", ""]:
        x = draft.add(name, ops.Clamp(1.0, 200.0), x)
    graph = draft.finish(x)
    assert_exports_exactly(graph, random_input(graph, 2), "onnx", imported)


@pytest.mark.parametrize("dialect", ["onnx", "qonnx"])
def test_an_output_keeps_a_name_that_a_layer_has_too(dialect, imported):
    draft = Draft(Tensor((3,), BYTE))
    graph = draft.finish(draft.add("scores", ops.Clamp(1.0, 200.0), INPUT))
    assert [each.name for each in to_proto(graph, dialect).graph.output] == ["scores"]
    assert_exports_exactly(graph, random_input(graph, 2), dialect, imported)


def test_a_refused_export_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "net.onnx"
    path.write_bytes(b"earlier")
    with pytest.raises(signbit.SignbitError, match="'onnx' or 'qonnx'"):
        write(random_graph(0), path, "tflite")
    with pytest.raises(signbit.SignbitError, match=r"'layer' \(AvgPool\)"):
        write(chain((3, 5, 7), ops.AvgPool(WIDE)), path)
    huge = np.broadcast_to(True, (2**15, 2**14, 1, 1))
    with pytest.raises(signbit.SignbitError, match="2 GiB"):
        write(chain((2**14,), ops.Conv(huge)), path, "qonnx")
    assert path.read_bytes() == b"earlier"


def test_onnx_needs_no_torch():
    code = "import sys, signbit.onnx; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
