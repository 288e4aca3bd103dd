"""Runs that start from a model or learn from one, and runs on torch's data sets."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from data_files import write_image
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset
from toy_data import TINY, blobs

import signbit
from signbit import Model, SignbitError
from signbit.data import Dataset, Split
from signbit.evaluation import evaluate
from signbit.graph import BYTE, INPUT, Draft, Tensor, Window, ops, reference
from signbit.training import Recipe, train
from signbit.training.start import fitted_to
from signbit.training.start.head import _ridge
from signbit.training.start.inputs import taking
from signbit.training.torch_data import from_torch

DIGITS = Path(__file__).parents[2] / "pretrained/digits-audio.safetensors"


def trained(shape=(8, 8, 3), classes=(), seed=0):
    """A stand-in for a trained model: it takes floats with their channels last."""
    random, draft = np.random.default_rng(seed), Draft(Tensor(shape))
    first = random.standard_normal((16, shape[2], 3, 3), np.float32)
    x = draft.add("layout", ops.Permute((2, 0, 1)), INPUT)
    x = draft.add(
        "first", ops.Conv(first - first.mean((1, 2, 3), keepdims=True), Window((3, 3))), x
    )
    x = draft.add("sign", ops.Threshold(np.full(16, 0.5, np.float32), np.zeros(16, bool)), x)
    x = draft.add("second", ops.Conv(random.random((32, 16, 6, 6)) < 0.5, Window((6, 6))), x)
    x = draft.add("scale", ops.Affine(np.full(32, 0.1, "f4"), np.zeros(32, "f4")), x)
    x = draft.add("flat", ops.Reshape((32,)), x)
    x = draft.add("last", ops.Conv(random.standard_normal((5, 32, 1, 1), np.float32)), x)
    return draft.finish(draft.add("softmax", ops.Softmax(), x)).labelled(classes)


def test_the_command_fine_tunes_on_photos_of_another_size(run, tmp_path):
    data = blobs((3, 4, 4))
    for name, split in (("train", data.train), ("test", data.test)):
        for index, (x, y) in enumerate(zip(split.x, split.y, strict=True)):
            write_image(tmp_path / f"photos/{name}/{'abc'[y]}/{index}.png", x.transpose(1, 2, 0))
    Model(trained()).save(tmp_path / "old.safetensors")
    status, output, _ = run(
        "train images --data photos --from old.safetensors --epochs 2 --out run"
    )
    model = signbit.load(tmp_path / "run/model.safetensors")
    assert status == 0 and "a new head" in output and "pixels " in output
    assert (model.input_shape, model.input_dtype) == ((3, 8, 8), np.uint8)
    assert model.classes == ("a", "b", "c") and model.kernels()["second"] != "multiply"
    assert evaluate(model, tmp_path / "photos").accuracy > 0.9


def test_a_run_from_a_model_resumes_to_the_same_bits_unless_the_model_changed(tmp_path):
    def stop(epoch):
        raise KeyboardInterrupt

    path, data = tmp_path / "old.safetensors", blobs()
    recipe = Recipe.load("images", start=str(path), epochs=2, learning_layers=2)
    Model(trained()).save(path)
    whole = train(recipe, data, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(recipe, data, tmp_path / "parts", on_epoch=stop)
    Model(trained(seed=1)).save(path)
    with pytest.raises(SignbitError, match="the network changed"):
        train(recipe, data, tmp_path / "parts", resume=True)
    Model(trained()).save(path)
    resumed = train(recipe, data, tmp_path / "parts", resume=True)
    assert resumed.model.graph.first_difference(whole.model.graph) is None
    assert resumed.model.input_shape == (1, 6, 6)


def test_a_start_changes_only_the_settings_that_the_user_left():
    recipe = Recipe.load("images", start="a.onnx", epochs=3)
    assert (recipe.rate, recipe.epochs, recipe.crop) == (2e-3, 3, 2)
    assert Recipe.load("images", rate=0.5).changed(start="a.onnx").rate == 0.5


@pytest.mark.parametrize(
    ("names", "shuffle", "is_kept"), [("abcde", 0, True), ("", 0, True), ("", 1, False)]
)
def test_a_head_stays_if_it_knows_the_classes(names, shuffle, is_kept):
    graph, random = trained(classes=names), np.random.default_rng(0)
    x = random.standard_normal((300, 3, 8, 8), np.float32)
    y = (reference.run(graph, x.transpose(0, 2, 3, 1)).argmax(1) + shuffle) % 5
    data, notes = Dataset(Split(x, y), None, None, tuple("abcde")), []
    net = fitted_to(graph, data, TINY, on_note=notes.append)
    assert notes == ["its own head" if is_kept else "a new head"]
    assert (net(torch.tensor(x)).argmax(1).numpy() == y).mean() > (0.95 if is_kept else 0.7)


def test_a_new_head_can_give_measurements():
    x = np.random.default_rng(0).standard_normal((200, 3, 8, 8), np.float32)
    y = 50 + reference.trace(trained(), x.transpose(0, 2, 3, 1))["last"][:, :2]
    data = Dataset(Split(x, y), None, None, ("p", "q"), task="regression")
    scores = fitted_to(trained(), data, TINY)(torch.tensor(x)).detach().numpy()
    assert np.abs(scores - y).mean() < 0.05 * y.std()


def test_a_table_fine_tunes_with_other_order_categories_and_units_and_then_teaches(tmp_path):
    def houses(name, columns, walls, unit):
        random = np.random.default_rng(0)
        cells = {"area": random.normal(size=90), "walls": random.choice(walls, 90)}
        cells["price"] = unit * (10 + 2 * cells["area"] + (cells["walls"] == "brick"))
        rows = [columns, *zip(*map(cells.get, columns), strict=True)]
        (tmp_path / name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return tmp_path / name

    def trained_on(path, out, **changes):
        recipe = Recipe.load("table", epochs=2, **changes)
        return train(recipe, path, tmp_path / out, label="price")

    old = houses("old.csv", ["area", "walls", "price"], ["brick", "stone", "wood"], 1)
    columns = trained_on(old, "old").model.graph.columns
    new = houses("new.csv", ["price", "walls", "area"], ["brick", "wood"], 1000)
    tuned = trained_on(new, "new", start=str(tmp_path / "old/model.safetensors"))
    assert tuned.model.graph.columns == columns and tuned.validation.rmse < 500
    student = trained_on(new, "student", teacher=str(tmp_path / "new"), teacher_share=1)
    assert student.validation.rmse < 1000


def test_the_ridge_fit_predicts_each_sample_as_a_fit_without_it_would(monkeypatch):
    monkeypatch.setattr("signbit.training.start.head._PENALTIES", np.ones(1))
    x, y = np.split(np.random.default_rng(0).normal(size=(12, 7)), [5], 1)
    penalty, (rest_x, rest_y) = x.var(0).sum(), (x[1:] - x[1:].mean(0), y[1:] - y[1:].mean(0))
    weights = np.linalg.solve(rest_x.T @ rest_x + penalty * np.eye(5), rest_x.T @ rest_y)
    np.testing.assert_allclose(_ridge(x, y)[1][0], (x[0] - x[1:].mean(0)) @ weights + y[1:].mean(0))


@pytest.mark.parametrize(("given", "wanted"), [(3, (1, 9, 12)), (1, (9, 12, 3)), (3, (9, 12, 3))])
def test_arrays_are_converted_as_image_files_would_be(given, wanted):
    draft = Draft(Tensor(wanted, BYTE))
    graph = taking(draft.finish(draft.add("copy", ops.Clamp(0), INPUT)), (given, 4, 5))
    x = np.random.default_rng(0).integers(256, size=(1, given, 4, 5), dtype=np.uint8)
    image = Image.fromarray(x[0].transpose(1, 2, 0).squeeze()).convert(
        "L" if 1 in wanted else "RGB"
    )
    expected = np.asarray(image.resize((12, 9), Image.Resampling.BILINEAR)).reshape(wanted)
    np.testing.assert_allclose(reference.run(graph, x)[0], expected, atol=1)


def test_a_model_file_teaches(tmp_path):
    Model(trained()).save(tmp_path / "old.safetensors")
    recipe = TINY.changed(teacher=str(tmp_path / "old.safetensors"), teacher_share=1, epochs=6)
    assert train(recipe.changed(crop=0, flip=False), blobs(), tmp_path / "run").test_accuracy > 0.8


def test_a_teacher_that_hears_otherwise_than_the_start_is_refused(tmp_path):
    model = signbit.load(DIGITS)
    port = model.graph.inputs[0]
    other = replace(port, front_end=replace(port.front_end, rate=2 * model.sample_rate))
    Model(replace(model.graph, inputs=(other,))).save(teacher := tmp_path / "other.safetensors")
    clips = np.random.default_rng(0).integers(-99, 99, (8, *model.input_shape), np.int16)
    split, rate = Split(clips, np.arange(8) % 2), model.sample_rate
    data = Dataset(split, None, None, ("go", "no keyword"), rate=rate)
    with pytest.raises(SignbitError, match="another front end"):
        train(Recipe.load("audio", start=str(DIGITS), teacher=str(teacher)), data, tmp_path / "run")


def test_data_that_a_model_cannot_take_is_refused():
    with pytest.raises(SignbitError, match=r"shape \(36,\), but the model takes \(8, 8, 3\)"):
        fitted_to(trained(), blobs((36,)), TINY)
    with pytest.raises(SignbitError, match="takes 8-bit values, and the data has floats"):
        fitted_to(Model(trained()).with_pixels(0, 1).graph, blobs(dtype=np.float32), TINY)


def test_a_loader_trains_with_the_samples_that_it_picks(tmp_path):
    split = blobs().train
    source = TensorDataset(torch.tensor(split.x), torch.tensor(split.y))
    source.classes = ["x", "y", "z"]
    loader = DataLoader(Subset(source, range(60)), 7, shuffle=True)
    first, second = from_torch(loader, 0).train, from_torch(loader, 0).train
    assert (first.x == second.x).all()
    pairs = {(x.tobytes(), y) for x, y in zip(first.x, first.y, strict=True)}
    assert pairs == {(x.tobytes(), y) for x, y in zip(split.x[:60], split.y[:60], strict=True)}
    model = train(TINY.changed(epochs=1), loader, tmp_path).model
    assert (model.classes, model.input_dtype) == (("x", "y", "z"), np.uint8)


class Items(torch.utils.data.Dataset, list):
    __getitem__ = list.__getitem__


def test_a_data_set_may_hold_images_text_labels_or_measurements():
    data = from_torch(Items([(Image.new("RGB", (5, 4), "red"), name) for name in "bab"]), 0)
    assert data.train.x[:, :, 0, 0].tolist() == [[255, 0, 0]] * 3 and data.train.x.shape[2] == 4
    assert (data.classes, data.train.y.tolist()) == (("a", "b"), [1, 0, 1])
    deep = Image.fromarray(np.uint16([[300, 4000]]))
    assert from_torch(Items([(deep, 0), (deep, 1)]), 0).train.x[0].tolist() == [[[300, 4000]]]
    data = from_torch(Items([(np.ones(3), 0.5), (np.zeros(3), 2.0)]), 0)
    assert (data.task, data.train.y.tolist()) == ("regression", [[0.5], [2]])


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "empty"),
        ([{"image": 1}], r"return \(x, y\)"),
        ([(np.ones(3), 0), (np.ones(4), 1)], "one type and size"),
        ([(np.ones(3), [0, 1])], "one class"),
    ],
)
def test_a_data_set_of_another_form_is_refused(items, message):
    with pytest.raises(SignbitError, match=message):
        from_torch(Items(items), 0)
