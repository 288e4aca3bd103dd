"""Files that Larq Compute Engine converted, against what its interpreter gave for them."""

from pathlib import Path

import numpy as np
import pytest
import tflite

import signbit
from signbit.api import read_graph
from signbit.graph import BIT, ops

MODELS = Path(__file__).parent / "models"
BINARY_LAYERS = {"thresholds": 3, "paddings": 4, "groups": 2, "dense": 2, "floats": 0}
BINARY_LAYERS |= {"functions": 0, "moves": 1, "ports": 1}


def binary_layers(graph):
    return [
        node.name
        for node in graph.nodes
        if isinstance(node.op, ops.Conv)
        and node.op.grid == graph.tensors[node.inputs[0]].grid == BIT
    ]


@pytest.mark.parametrize("name", BINARY_LAYERS)
def test_a_model_gives_what_the_engine_gives(name):
    model, arrays = signbit.load(MODELS / f"{name}.tflite", 1), np.load(MODELS / f"{name}.npz")
    results = model(*(arrays[key] for key in arrays if key[0] == "x"))
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        np.testing.assert_allclose(result, arrays[f"y{index}"], rtol=1e-5, atol=1e-5)
    assert len(binary_layers(model.graph)) == BINARY_LAYERS[name]


def test_ports_have_the_names_of_the_signature():
    model = signbit.load(MODELS / "ports.tflite", 1)
    shapes = {name: port.shape for name, port in (model.inputs | model.outputs).items()}
    assert shapes == {"hint": (4,), "image": (5, 5, 8), "scores": (3,), "boxes": (5, 5, 2)}


def test_a_convolution_of_the_old_form_takes_its_own_sign(tmp_path):
    content = bytearray((MODELS / "groups.tflite").read_bytes())
    graph, arrays = tflite.Model.GetRootAs(content).Subgraphs(0), np.load(MODELS / "groups.npz")
    graph.Operators(1).InputsAsNumpy()[0] = graph.Inputs(0)
    (tmp_path / "old.tflite").write_bytes(content)
    scores = signbit.load(tmp_path / "old.tflite", 1)(arrays["x0"])
    np.testing.assert_allclose(scores, arrays["y0"], atol=1e-6)


def test_quicknet_runs_on_bits_and_knows_a_spiral(shared):
    model = signbit.load(shared / "models/quicknet.tflite", 1)
    assert len(binary_layers(model.graph)) == 13
    y, x = np.mgrid[-112:112, -112:112]
    spiral = 2 * np.sin(np.hypot(x, y) / 3 + np.arctan2(y, x))
    assert model.predict(spiral[None, :, :, None].repeat(3, 3))[0] in (506, 646)  # coil, maze


def test_commands_take_it(run, tmp_path):
    path, arrays = MODELS / "dense.tflite", np.load(MODELS / "dense.npz")
    np.savez(tmp_path / "data.npz", x=arrays["x0"], y=arrays["y0"].argmax(1))
    assert "accuracy 100.00%" in run("eval --data data.npz", path)[1]
    assert "bit x bit" in run("summary", path)[1]
    assert run("export --target safetensors --out out", path)[0] == 0
    scores = signbit.load(tmp_path / "out/net.safetensors")(arrays["x0"])
    np.testing.assert_allclose(scores, arrays["y0"], atol=1e-5)


def rename(content, graph):
    content[:] = content.replace(b"LceBMaxPool2d", b"LceBMinPool\x1bd")


def make_int8(content, graph):
    table = graph.Tensors(graph.Operators(1).Outputs(0))._tab
    content[table.Pos + table.Offset(6)] = tflite.TensorType.INT8


def drop_an_option(content, graph):
    content[:] = content.replace(b"pad_values", b"pad_valuez")


def enlarge(content, graph):
    graph.Tensors(graph.Inputs(0)).ShapeAsNumpy()[1:3] = 2**20


def misdeclare(content, graph):
    graph.Tensors(graph.Outputs(0)).ShapeAsNumpy()[1] = 6


def misplace(content, graph):
    graph.Operators(0).InputsAsNumpy()[1] = 10**6


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (rename, r"\(LceBMinPool\\x1bd\): signbit has no such op"),
        (make_int8, r"\(LceQuantize\): its result has type int8"),
        (drop_an_option, "no whole number for 'pad_values'"),
        (enlarge, "past the limit"),
        (misdeclare, r"gives shape \(1, 5\), not \(1, 6\)"),
        (misplace, "a tensor that it lacks"),
        (lambda content, graph: content.__setitem__(4, 0), "not a TensorFlow Lite model"),
    ],
)
def test_what_cannot_run_is_refused_with_its_cause(tmp_path, edit, message):
    content = bytearray((MODELS / "thresholds.tflite").read_bytes())
    edit(content, tflite.Model.GetRootAs(content).Subgraphs(0))
    (tmp_path / "a.TFLITE").write_bytes(content)
    with pytest.raises(signbit.SignbitError, match=f"a.TFLITE: .*{message}"):
        signbit.load(tmp_path / "a.TFLITE")


def test_a_truncated_file_is_refused(tmp_path):
    content = (MODELS / "groups.tflite").read_bytes()
    for length in (0, 7, 40, len(content) // 2, len(content) - 40):
        (tmp_path / "a.tflite").write_bytes(content[:length])
        with pytest.raises(signbit.SignbitError, match="truncated"):
            read_graph(tmp_path / "a.tflite")
