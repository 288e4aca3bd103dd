"""A model reads new files as its training data was read."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import signbit
from signbit.data import ReadOptions
from signbit.evaluation import evaluate
from signbit.prediction import predict
from signbit.training import Recipe, history, train

RANDOM = np.random.default_rng(0)


@pytest.fixture
def trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(history, "plot", lambda epochs, path: None)

    def model_of(data, **options):
        result = train(Recipe(dense=(64,), epochs=1), data, "run", options=ReadOptions(**options))
        result.model.update(result.net)  # which must keep the record
        return result.model

    return model_of


def scores(model, path, *pixels, **options):
    results = predict(model, [path], *pixels, options=ReadOptions(**options))
    return np.stack([result.scores for result in results])


def test_a_dark_image_has_the_depth_of_the_training_images(trained, tmp_path):
    for index in range(8):
        (folder := tmp_path / "photos" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(RANDOM.integers(2**16, size=(6, 6), dtype=np.uint16)).save(
            folder / f"{index}.png"
        )
    model, dark = trained("photos"), RANDOM.integers(2**12, size=(6, 6), dtype=np.uint16)
    Image.fromarray(dark).save("dark.png")
    assert (scores(model, "dark.png") == model((dark >> 8).astype(np.uint8)[None, None])).all()
    assert (scores(model, "dark.png", bits=12) != scores(model, "dark.png")).any()


def test_equal_axes_are_in_the_order_of_the_training_array(trained):
    x = RANDOM.normal(size=(40, 4, 4)).astype(np.float32)
    np.savez("series.npz", x=x, y=np.arange(40) % 2)
    model = trained("series.npz", layout="NLC")
    expected = model(x.transpose(0, 2, 1))
    assert (scores(model, "series.npz") == expected).all()
    assert (scores(model, "series.npz", layout="NCL") == model(x)).all()
    assert evaluate(model, "series.npz").correct == (expected.argmax(1) == np.arange(40) % 2).sum()


def test_a_table_that_shows_no_decimal_mark_has_that_of_training(trained, tmp_path):
    rows = "".join(f"{n}.{n}00;{9 - n}.000;{n % 2}\n" for n in range(1, 9))
    (tmp_path / "old.csv").write_text("a;b;label\n" + rows)
    model = trained("old.csv", decimal="comma")
    for text in ("a;b\n2.500;7.000", "a,b\n2500.0,7000.0"):
        (tmp_path / "new.csv").write_text(text)
        assert (scores(model, "new.csv") == model(np.float32([[2500, 7000]]))).all()
    (tmp_path / "new.csv").write_text("a,b\n2.500,7.000")
    assert "Pass --decimal" in str(*predict(model, ["new.csv"]))


def test_pixels_are_scaled_as_the_port_says(tmp_path):
    x = RANDOM.integers(256, size=(5, 1, 4, 4), dtype=np.uint8)
    floats = (x / 255).astype(np.float32)
    graph = signbit.freeze(signbit.nn.BinaryConv2d(1, 3, 4, binarize_input=False), floats).graph
    model = signbit.Model(replace(graph, inputs=(replace(graph.inputs[0], pixels=(0, 1)),)))
    for name, array in (("bytes.npy", x), ("floats.npy", floats)):
        np.save(tmp_path / name, array)
        assert np.allclose(scores(model, tmp_path / name), model(floats).reshape(5, 3))
    given = scores(model, tmp_path / "bytes.npy", (0, 255))
    assert np.allclose(given, model(x.astype(np.float32)).reshape(5, 3))
