"""QONNX's own ops against the qonnx package, and the files of other tools."""

import gzip

import numpy as np
import onnx
import pytest
from onnx_models import Sketch, layers, run_qonnx
from random_graphs import random_input

import signbit
from signbit.graph import reference

LATENT = np.random.default_rng(0).normal(size=(6, 5))
SIGNED = {"signed": 1, "narrow": 0, "rounding_mode": "ROUND"}
BINARY = {"out_dtype": "BINARY"}

NETWORKS = {
    "scaled signs": (
        lambda s: s.MatMul(s.BipolarQuant("x", 0.5), s.BipolarQuant(LATENT, [1.0, 2, 4, 0.5, 8])),
        "bit x bits",
    ),
    "1-bit Quant": (
        lambda s: s.MatMul(
            s.Quant("x", 2.0, 0.0, 1.0, **SIGNED), s.IntQuant(LATENT, 0.25, 0.0, 1.0, **SIGNED)
        ),
        "bit x bits",
    ),
    "xnor": (
        lambda s: s.XnorPopcountMatMul(
            s.MultiThreshold("x", np.arange(6)[:, None] / 4, **BINARY), np.float32(LATENT > 0)
        ),
        "bit x bits",
    ),
    "narrow bytes": (
        lambda s: s.MatMul(
            s.Quant("x", 2.0**-7, 0.0, 8.0, **SIGNED | {"narrow": 1}), s.BipolarQuant(LATENT, 1.0)
        ),
        "byte x bits",
    ),
    "unsigned bytes": (
        lambda s: s.MatMul(
            s.Quant("x", 0.5, 3.0, 8.0, **SIGNED | {"signed": 0}), s.BipolarQuant(LATENT, 1.0)
        ),
        "byte x bits",
    ),
    "8-bit weights": (
        lambda s: s.MatMul("x", s.Quant(LATENT, 2.0**-6, 0.0, 8.0, **SIGNED)),
        "float x bytes",
    ),
}


def assert_agrees(model, graph, x):
    np.testing.assert_array_equal(reference.run(graph, x), run_qonnx(model, x, infer_shapes=True))


@pytest.mark.parametrize("name", NETWORKS)
def test_quantisers(name, imported):
    build, operands = NETWORKS[name]
    s = Sketch(6, batch=1)
    build(s)
    graph = imported(s.model())
    assert layers(graph) == [operands]
    assert_agrees(s.model(), graph, random_input(graph, 12))


@pytest.mark.parametrize(
    ("shape", "layout"), [((3, 3), ""), ((3, 3), "NCW"), ((3, 3, 3), ""), ((3, 3, 3), "NHWC")]
)
def test_multi_threshold_finds_its_channels(shape, layout, imported):
    s = Sketch(*shape, batch=1)
    s.MultiThreshold("x", [[-1.0], [0], [1]], data_layout=layout, out_scale=3.0, **BINARY)
    graph = imported(s.model())
    assert_agrees(s.model(), graph, random_input(graph, 4))


def test_cnv_starts_with_an_exact_8_bit_layer(imported):
    s = Sketch(1, 16, 16, batch=1)
    x = s.Quant(s.Sub(s.Mul("x", 2.0), 1.0), 2.0**-7, 0.0, 8.0, **SIGNED)
    s.Conv(x, s.BipolarQuant(LATENT.reshape(5, 1, 2, 3), 1.0))
    graph = imported(s.model())
    assert layers(graph) == ["byte x bits"]
    assert_agrees(s.model(), graph, np.arange(256, dtype=np.float32).reshape(1, 1, 16, 16) / 255)


@pytest.mark.parametrize("domain", ["onnx.brevitas", "finn.custom_op.general"])
def test_older_domains_need_no_opset_entry(domain, imported):
    s = Sketch(2)
    s.BipolarQuant("x", 1.0, domain=domain)
    assert reference.run(imported(s.model()), np.array([[-0.0, -1]])).tolist() == [[1, -1]]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda s: s.Quant("x", 1.0, 0.0, 9.0, name="q", **SIGNED), "9 bits"),
        (lambda s: s.Quant("x", 1.0, 0.0, 2.5, name="q", **SIGNED), "width is 2.5"),
        (lambda s: s.Quant("x", 1.0, 0.0, 8.0, name="q", rounding_mode="NEAR"), "NEAR"),
        (lambda s: s.MultiThreshold("x", [np.arange(256.0)], name="q"), "256 thresholds"),
        (lambda s: s.Trunc("x", 1.0, 0.0, 8.0, 4.0, name="q"), "nothing limits"),
        (lambda s: s.QuantizeLinear("x", 1.0, np.int16(0), name="q"), "16 bits"),
    ],
)
def test_other_widths_are_refused_by_name(build, reason, imported):
    s = Sketch(6)
    build(s)
    with pytest.raises(signbit.SignbitError, match=f"node 'q'.*{reason}"):
        imported(s.model())


@pytest.fixture(scope="module")
def mnist(shared):
    def read(name, header):
        contents = gzip.decompress((shared / "data/mnist" / name).read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header)

    images = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    return images, read("t10k-labels-idx1-ubyte.gz", 8)


def test_tfc_from_the_zoo_and_from_finn(shared, mnist):
    images, labels = mnist
    zoo, finn = (signbit.load(shared / "models" / f) for f in ("TFC_1W1A.onnx", "tfc_w1a1.onnx"))
    predicted = zoo.predict(images.astype(np.float32) / 255)
    assert (predicted == labels).sum() == 9296
    assert (finn.predict(images[:200].astype(np.float32)) == predicted[:200]).all()
    assert layers(zoo.graph) == layers(finn.graph) == ["bit x bits"] * 4


def test_tfc_gives_the_scores_of_the_qonnx_package(shared, mnist):
    path, x = shared / "models/TFC_1W1A.onnx", mnist[0][:4].astype(np.float32) / 255
    expected = run_qonnx(onnx.load(path), x, infer_shapes=True)
    np.testing.assert_allclose(signbit.load(path)(x), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["TFC_1W2A", "TFC_2W2A", "kws_w3a3", "hls4ml_4bit_bias"])
def test_published_models_of_other_widths(name, shared):
    model = signbit.load(shared / f"models/{name}.onnx")
    with np.load(shared / f"models/{name}.npz") as expected:
        np.testing.assert_allclose(model(expected["x"]), expected["y"], atol=1e-5)
    assert not any("float" in operands for operands in layers(model.graph))


def test_an_8_bit_model_differs_only_where_its_source_rounded_across_a_tie(shared):
    model = signbit.load(shared / "models/radioml_w8a8.onnx")
    with np.load(shared / "models/radioml_w8a8.npz") as expected:
        errors = np.abs(model(expected["x"]) - expected["y"]).max(1)
        assert (model.predict(expected["x"]) == expected["y"].argmax(1)).all()
    # The same file computed in float64 differs in two of these samples too, by 0.02 and 0.03.
    assert np.median(errors) < 1e-6 and errors.max() < 0.1
    assert set(layers(model.graph)) == {"byte x bytes"}


@pytest.mark.parametrize(("name", "width"), [("binary", "bit"), ("ternary", "ternary")])
def test_qkeras_files_lose_their_straight_through_terms(name, width, shared):
    model = signbit.load(shared / f"models/qkeras_{name}.onnx")
    with np.load(shared / f"models/qkeras_{name}.npz") as expected:
        np.testing.assert_allclose(model(expected["x"]), expected["y"], atol=1e-5)
    assert layers(model.graph) == [f"float x {width}s", *[f"{width} x {width}s"] * 3]


@pytest.mark.parametrize(("name", "permutes"), [("brevitas_odd37", []), ("larq_small", [0])])
def test_convolutional_models(name, permutes, shared):
    model = signbit.load(shared / f"models/{name}.onnx")
    with np.load(shared / f"models/{name}.npz") as expected:
        np.testing.assert_allclose(model(expected["x"]), expected["y"], atol=1e-6)
    first, *others = layers(model.graph)
    assert first == "float x bits" and set(others) == {"bit x bits"}
    kinds = [type(node.op).__name__ for node in model.graph.nodes]
    assert [index for index, kind in enumerate(kinds) if kind == "Permute"] == permutes
