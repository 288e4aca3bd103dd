import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from toy_data import TINY, blobs

import signbit
from signbit import SignbitError
from signbit.data import Split
from signbit.training import Recipe, distillation_loss, recipes, selection, train, validation
from signbit.training.fingerprint import shapes
from signbit.training.networks import network_for, sized_like

PLAIN = Recipe(dense=(32,), epochs=6, batch=20, rate=3e-2, final_rate=3e-3)
NOT_FINITE = Split(np.full((4, 1, 6, 6), np.nan, np.float32), np.zeros(4, np.int64))
BLANK = Split(np.zeros((4, 1, 6, 6), np.uint8), np.arange(4) % 2)


def scores_of(net, x):
    with torch.no_grad():
        return net.cpu()(torch.tensor(x).float()).numpy()


@pytest.mark.parametrize("name", recipes.names())
def test_every_recipe_trains_freezes_and_evaluates(name, tmp_path):
    own = {"series": blobs((3, 20), np.float32), "table": blobs((5,), np.float32)}
    data = own.get(name, blobs((3, 8, 8)))
    result = train(Recipe.load(name, epochs=1, width=0.02), data, tmp_path)
    model = signbit.load(tmp_path / "model.safetensors")
    labels = scores_of(result.net, data.test.x).argmax(1)
    assert np.array_equal(model.predict(data.test.x), labels)
    assert result.test_accuracy == (labels == data.test.y).mean()
    assert (model.classes, model.input_dtype) == (data.classes, data.train.x.dtype)


@pytest.mark.parametrize(
    ("name", "shape", "weights"),
    [
        ("mnist-mlp", (1, 28, 28), 36_806_656),
        ("mnist-mlp-shift", (1, 28, 28), 10_014_720),
        ("cifar10-convnet", (3, 32, 32), 14_022_016),
        ("svhn-convnet-shift", (3, 32, 32), 6_397_632),
    ],
)
def test_the_papers_networks_have_the_papers_sizes(name, shape, weights):
    with torch.device("meta"):
        net = network_for(Recipe.load(name), np.zeros((1, *shape), np.uint8), np.arange(1), 10)
    assert sum(p.numel() for p in net.parameters() if p.dim() > 1) == weights


@pytest.fixture(scope="module")
def plain_losses(tmp_path_factory):
    return [epoch.loss for epoch in train(PLAIN, blobs(), tmp_path_factory.mktemp("run")).history]


@pytest.mark.parametrize(
    "changes",
    [
        {"signs": "stochastic"},
        {"weight_signs": "stochastic"},
        {"batch_norm": "shift"},
        {"optimizer": "shift-adamax"},
        {"optimizer": "muon"},
        {"optimizer": "bop", "adaptivity": 1e-2},
        {"gradient": "unmasked"},
        {"gradient": "approx-sign"},
        {"offsets": True},
        {"channel_scale": True},
        {"binary": False},
        {"loss": "cross-entropy", "label_smoothing": 0.1},
        {"rotate": 5, "zoom": 0.05, "erase": 2},
    ],
    ids=str,
)
def test_each_variant_learns_and_learns_differently(changes, plain_losses, tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "WORTH_FREEZING", 0)
    result = train(PLAIN.changed(**changes), blobs(), tmp_path)
    assert result.test_accuracy >= 0.9
    assert [epoch.loss for epoch in result.history] != plain_losses


def test_the_log_and_the_plot(tmp_path):
    data, net = blobs(), signbit.models.mlp((16,), input_shape=(1, 6, 6), classes=3)
    signs = [net.dense1[0].weight >= 0]
    watch = lambda epoch: signs.append(net.dense1[0].weight.cpu() >= 0)  # noqa: E731
    result = train(PLAIN, data, tmp_path, net=net, on_epoch=watch)
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert lines == [vars(epoch) for epoch in result.history]
    for number, line in enumerate(lines):
        assert (line["epoch"], line["rate"]) == (number + 1, PLAIN.rate_at(number))
        flipped = (signs[number] != signs[number + 1]).numpy().mean()
        assert line["flipped"]["dense1.0"] == flipped
    assert Image.open(tmp_path / "curves.png").size == (1000, 700)


@pytest.mark.parametrize("worth_freezing", [0, 10**20])
def test_validation_alone_picks_the_model(worth_freezing, tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "WORTH_FREEZING", worth_freezing)
    data = blobs()
    rows = np.arange(selection.ENOUGH_SAMPLES) % len(data.test)
    contrary = Split(data.test.x[rows], (data.test.y[rows] + 1) % 3)  # learning makes it worse
    recipe = PLAIN.changed(rate=2e-3, schedule="constant")
    result = train(recipe, replace(data, validation=contrary), tmp_path)
    errors = [epoch.validation_error for epoch in result.history]
    assert (result.model.predict(contrary.x) != contrary.y).mean() == min(errors) < errors[-1]


def test_a_few_validation_samples_do_not_pick_an_unfinished_epoch(tmp_path, monkeypatch):
    errors = iter([0.2, 0.6, 0.5, 0.4, 0.3, 0.4])
    monkeypatch.setattr(validation.Validation, "__call__", lambda *_: (1.0, next(errors)))
    data = blobs()
    few = Split(data.test.x[:10], data.test.y[:10])
    result = train(PLAIN, replace(data, validation=few), tmp_path / "few")
    last = train(PLAIN.changed(validation=0), data, tmp_path / "none")
    assert result.best.epoch == PLAIN.epochs
    np.testing.assert_array_equal(result.model(data.test.x), last.model(data.test.x))


def test_a_table_keeps_its_names_and_takes_ranges_from_training_rows_alone(tmp_path):
    data = replace(blobs((3,), np.float32), columns=("mass", "année", "[x]"))
    for split in (data.train, data.test):
        split.x[:] = split.x * [1e-6, 1, 1e6] + [0, 1900, 0]
    data.train.x[-12:] *= 1e4
    result = train(PLAIN.changed(holdout="last", validation=0.1), data, tmp_path)
    assert result.model.graph.columns == data.columns
    levels = scores_of(result.net.quantize, data.train.x[:-12])
    assert levels.min(0).tolist() == [0] * 3 and levels.max(0).tolist() == [255] * 3


def test_distillation_loss_is_the_scaled_divergence():
    student, teacher = np.random.default_rng(0).normal(size=(2, 5, 4))
    q, p = (np.exp(s / 3) / np.exp(s / 3).sum(1, keepdims=True) for s in (student, teacher))
    loss = distillation_loss(torch.tensor(student), torch.tensor(teacher), 3)
    assert float(loss) == pytest.approx(9 * (p * np.log(p / q)).sum(1).mean())


def test_a_student_follows_its_teacher_and_not_the_labels(tmp_path):
    data = blobs(dtype=np.float32)
    train(PLAIN.changed(binary=False, loss="cross-entropy"), data, tmp_path / "teacher")
    mislabelled = replace(data, train=Split(data.train.x, (data.train.y + 1) % 3))
    recipe = PLAIN.changed(teacher=str(tmp_path / "teacher"), teacher_share=1, validation=0)
    assert train(recipe, mislabelled, tmp_path / "student").test_accuracy >= 0.9
    with pytest.raises(SignbitError, match="differs in its class names"):
        train(recipe, blobs(dtype=np.float32, classes=4), tmp_path / "other")


def test_the_callers_random_numbers_are_left_alone(tmp_path):
    before = torch.get_rng_state()
    train(TINY, blobs(), tmp_path)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("recipe", "data", "options", "message"),
    [
        (PLAIN, None, {}, "Give one with --data"),
        (PLAIN, blobs(dtype=np.float64), {}, "Convert every x"),
        (PLAIN, replace(blobs(), test=blobs((7,)).test), {}, "test split has x of shape"),
        (PLAIN, replace(blobs(), classes=("a", "b")), {}, "from 0 to 1"),
        (PLAIN, replace(blobs(), train=NOT_FINITE), {}, "holds NaN"),
        (PLAIN, replace(blobs(), train=BLANK), {}, "all 4 training samples are alike"),
        (PLAIN, blobs(samples=1), {}, "batch norm needs two samples"),
        (PLAIN, blobs(), {"device": "tpu"}, "must be cpu, cuda"),
        (PLAIN, blobs(), {"device": "cuda:99"}, "cannot train on cuda:99"),
        (PLAIN, blobs(), {"net": torch.nn.GELU()}, "GELU"),
        (PLAIN.changed(teacher="nowhere"), blobs(), {}, "folder of another run"),
        (PLAIN.changed(stages=(8,)), blobs((5,)), {}, "convolutions need images"),
        (PLAIN.changed(dense=(60_000, 60_000)), blobs(), {}, "past the limit"),
    ],
)
def test_a_hopeless_run_is_refused_before_it_starts(recipe, data, options, message, tmp_path):
    with pytest.raises(SignbitError, match=message):
        train(recipe, data, tmp_path / "runs/first", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_running_out_of_memory_is_named(allocate, tmp_path):
    with pytest.raises(SignbitError, match=r"out of memory.*batch"):
        train(PLAIN, blobs(), tmp_path, device="cpu", on_step=lambda *_: allocate(2**58))


@pytest.mark.parametrize("shape", [(5,), (2, 16), (1, 16, 16)])
@pytest.mark.parametrize("settings", [{"binary": False}, {"offsets": True, "channel_scale": True}])
def test_a_network_is_rebuilt_from_the_sizes_of_its_weights(shape, settings):
    def weights(recipe):
        return network_for(recipe, np.zeros((1, *shape), np.uint8), np.arange(1), 3).state_dict()

    recipe = Recipe(width=0.1, **settings)
    assert shapes(weights(sized_like(recipe, weights(recipe)))) == shapes(weights(recipe))
