"""Storing the scaling of pixels in a model that took floats."""

import numpy as np
import pytest
import torch
from onnx_models import Sketch, layers, run_onnxruntime

import signbit

RNG = np.random.default_rng
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def network(channels_last=False, padding=0, first=lambda s, x: x, shape=(3, 6, 5)):
    s = Sketch(*np.roll(shape, -channels_last).tolist())
    x = first(s, s.Transpose("x", perm=[0, 3, 1, 2]) if channels_last else "x")
    x = s.Conv(x, RNG(0).choice([-1.0, 1.0], (4, 3, 3, 3)), pads=[padding] * 4)
    s.Flatten(x)
    return s.model()


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("black", "white", "mean", "std", "padding", "operands"),
    [
        (0, 1, 0, 1, 1, "byte"),
        (-1, 1, 0, 1, 1, "byte"),
        (255, 0, 0, 1, 1, "byte"),
        (0, 255, 0, 1, 1, "byte"),
        (0, 1, MEAN, 0.25, 0, "byte"),
        (0, 1, MEAN, 0.25, 1, "float"),
        ((0, -1, 2), 1, MEAN, STD, 0, "float"),
    ],
)
def test_scalings(black, white, mean, std, padding, operands, channels_last, imported):
    proto = network(channels_last, padding)
    model = signbit.Model(imported(proto), 1).with_pixels(black, white, mean, std)
    x = RNG(0).integers(256, size=(4, 6, 5, 3), dtype=np.uint8)
    floats = np.float32((black + x / 255 * np.subtract(white, black) - mean) / std)
    if not channels_last:
        x, floats = x.transpose(0, 3, 1, 2), floats.transpose(0, 3, 1, 2).copy()
    assert model.input_dtype == np.uint8 and layers(model.graph) == [f"{operands} x bits"]
    np.testing.assert_allclose(model(x), run_onnxruntime(proto, floats), atol=1e-4)


@pytest.mark.parametrize(
    "first",
    [
        lambda s, x: s.Where(
            s.GreaterOrEqual(x, np.float32((51 / 255 - 0.485) / 0.229)), 1.0, -1.0
        ),
        lambda s, x: s.DequantizeLinear(s.QuantizeLinear(x, 2.0**-5, np.int8(0)), 1.0, np.int8(0)),
    ],
)
def test_every_pixel_gets_the_code_that_its_float_did(first, imported):
    proto = network(first=first, shape=(3, 16, 16))
    model = signbit.Model(imported(proto), 1).with_pixels(0, 1, MEAN, std=STD)
    x = np.tile(np.arange(256, dtype=np.uint8).reshape(16, 16), (1, 3, 1, 1))
    floats = np.float32((x / 255 - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1)))
    np.testing.assert_array_equal(model(x), run_onnxruntime(proto, floats, optimize=False))


@pytest.mark.parametrize(
    ("scaling", "reason"),
    [
        ({"black": 1}, "distinct"),
        ({"white": (1, 0, 1)}, "distinct"),
        ({"std": 0}, "positive"),
        ({"std": 1e-300}, "too large"),
        ({"mean": np.nan}, "mean must be finite"),
        ({"mean": (1, 2)}, "mean has 2 values"),
        ({"mean": ()}, "mean has 0 values"),
        ({"white": "bright"}, "white must be a number"),
    ],
)
def test_a_scaling_that_makes_no_sense(scaling, reason, imported):
    with pytest.raises(signbit.SignbitError, match=reason):
        signbit.Model(imported(network())).with_pixels(**{"black": 0, "white": 1} | scaling)


def test_channels_that_could_be_first_or_last(imported):
    model = signbit.Model(imported(network(shape=(3, 4, 3))))
    with pytest.raises(signbit.SignbitError, match="first or last"):
        model.with_pixels(0, 1, MEAN)
    assert model.with_pixels(0, 1, np.reshape(MEAN, (3, 1, 1))).input_dtype == np.uint8


def test_an_update_cannot_lose_the_scaling(tmp_path):
    net = torch.nn.Linear(4, 2)
    signbit.freeze(net, np.zeros((1, 4), np.float32)).with_pixels(0, 1).save(tmp_path / "model")
    with pytest.raises(signbit.SignbitError, match="with_pixels again"):
        signbit.load(tmp_path / "model").update(net)


def test_the_command_stores_the_scaling(run, tmp_path):
    (tmp_path / "a.onnx").write_bytes(network().SerializeToString())
    export = "export a.onnx --target safetensors --out out"
    assert run(f"{export} --pixels -1 1 --mean 0.5,0,1 --std 2")[0] == 0
    x = RNG(0).integers(256, size=(2, 3, 6, 5), dtype=np.uint8)
    expected = signbit.load("a.onnx").with_pixels(-1, 1, (0.5, 0, 1), 2)(x)
    np.testing.assert_array_equal(signbit.load("out/net.safetensors")(x), expected)
    for line, reason in [
        (f"{export} --mean 1", "need --pixels"),
        (f"{export} --pixels 0 1 --std 1;2", "--std takes numbers"),
        ("export out/net.safetensors --target onnx --out out --pixels 0 1", "already"),
    ]:
        status, _, errors = run(line)
        assert status and reason in errors
