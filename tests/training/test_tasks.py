import numpy as np
import pytest
import scipy.stats
import torch

from signbit import SignbitError
from signbit.data import Dataset, Split
from signbit.training import Recipe, train
from signbit.training.recipes import recipe as recipes
from signbit.training.tasks import features, regression, task_for
from signbit.training.tasks.figures import auc

QUICK = {"epochs": 4, "epoch_steps": 20, "batch": 128}


def faults(seed, count):
    """One row in fifty is a fault, with four of its eight columns shifted by 1."""
    y = (np.arange(count) % 50 == 0).astype(np.int64)
    x = np.random.default_rng(seed).normal(size=(count, 8)) + y[:, None] * (np.arange(8) < 4)
    return Split(x.astype(np.float32), y)


def measurements(seed, count=400):
    """Two targets in very different units."""
    x = np.random.default_rng(seed).uniform(-1, 1, (count, 3)).astype(np.float32)
    return Split(x, np.stack([5e5 + 1e5 * x[:, 0] * x[:, 1], x[:, 2] / 1000], 1))


def pairs(seed, normal, anomalies=0):
    """Two columns that rise together, and in an anomaly, take usual values but disagree."""
    random, y = np.random.default_rng(seed), np.repeat([0, 1], [normal, anomalies])
    level = np.where(y, random.choice([-1, 1], len(y)), random.normal(size=len(y)))
    x = np.stack([level, level * (1 - 2 * y)], 1) + 0.1 * random.normal(size=(len(y), 2))
    return Split((x * [1, 500] + 40).astype(np.float32), y)


def values():
    return Dataset(measurements(0), None, measurements(1), ("price", "gap"), task="regression")


def machines():
    return Dataset(pairs(0, 2000, 20), None, pairs(1, 5000, 100), ("ok", "bad"), task="anomaly")


def test_auc_is_the_mann_whitney_statistic():
    random = np.random.default_rng(0)
    scores, positive = random.integers(9, size=99), random.random(99) < 0.3
    wins = scipy.stats.mannwhitneyu(scores[positive], scores[~positive]).statistic
    assert auc(scores, positive) == pytest.approx(wins / positive.sum() / (~positive).sum())
    assert auc(scores, positive & False) is None


def test_a_rare_class_is_learnt_and_chooses_the_epoch(tmp_path):
    data = Dataset(faults(0, 3000), None, faults(1, 20_000), ("ok", "fault"))
    result = train(Recipe.load("table", epochs=20), data, tmp_path)
    found = result.model.predict(data.test.x)
    recalls = [(found[data.test.y == label] == label).mean() for label in (0, 1)]
    assert result.test.balanced_accuracy == pytest.approx(np.mean(recalls)) and min(recalls) > 0.7
    assert result.best.validation_error == pytest.approx(1 - result.validation.balanced_accuracy)


@pytest.mark.parametrize("loss", ["cross-entropy", "squared-hinge"])
def test_each_class_has_an_equal_share_of_the_loss(loss):
    data, recipe = Dataset(faults(0, 100), None, None, ("ok", "fault")), Recipe(loss=loss)
    scores, y = torch.tensor(data.train.x[:, :2]), torch.tensor(data.train.y)
    plain = task_for(data, recipe.changed(balance=False)).loss(recipe)
    halves = [plain(scores[y == label], y[y == label]) / 2 for label in (0, 1)]
    torch.testing.assert_close(task_for(data, recipe).loss(recipe)(scores, y), sum(halves))


def test_regression_answers_in_the_users_units(tmp_path):
    data = values()
    result = train(Recipe.load("table", **QUICK), data, tmp_path)
    errors = np.sqrt(np.mean((result.model.predict(data.test.x) - data.test.y) ** 2, 0))
    assert (errors < 0.25 * data.test.y.std(0)).all() and (tmp_path / "answers.png").exists()
    assert [each["rmse"] for each in result.test.per_target()] == pytest.approx(errors, 1e-4)
    result.model.update(result.net)
    assert result.model.task == "regression" and result.model.classes == ("price", "gap")
    student = Recipe.load("table", epochs=1, epoch_steps=1, teacher=str(tmp_path))
    assert train(student, data, tmp_path / "student").best.loss < 3


def test_a_detector_sees_a_broken_relation_and_keeps_to_its_false_alarms(tmp_path):
    data = machines()
    result = train(Recipe.load("table", **QUICK, false_alarms=0.05), data, tmp_path)
    alarms = result.model.predict(data.test.x)
    assert alarms[data.test.y == 1].all() and 0.025 < alarms[data.test.y == 0].mean() < 0.08
    # Of 402 held-out normal samples, 19 may pass: (19 + 1) / 403 is just under 5%.
    normal = ~result.validation.is_anomaly
    assert (result.validation.scores[normal] > 1).sum() == (normal.sum() + 1) // 20 - 1
    assert result.validation.is_anomaly.sum() == 20  # none was trained on


def test_a_detector_of_series_hears_another_pitch_and_silence(tmp_path):
    def tones(count, period, amplitude=1):
        random = np.random.default_rng(count)
        wave = amplitude * np.sin(
            2 * np.pi * (np.arange(64) / period + random.random((count, 1, 1)))
        )
        return (wave + 0.1 * random.normal(size=wave.shape)).astype(np.float32)

    data = Dataset(Split(tones(100, 16), np.zeros(100, np.int64)), None, None, ())
    result = train(Recipe.load("series", task="anomaly", **QUICK), data, tmp_path)
    assert result.model.predict(np.concatenate([tones(9, 6), tones(9, 16, 0)])).all()
    # Twenty held-out samples cannot show a rate of 1%.
    assert result.validation.intended_false_alarms == pytest.approx(1 / 21)


@pytest.mark.parametrize("data", [values, machines])
def test_a_resumed_run_ends_with_the_same_model(data, tmp_path):
    def stop(epoch):
        raise KeyboardInterrupt

    recipe = Recipe.load("table", epochs=2, epoch_steps=9, batch=128)
    train(recipe, data(), tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(recipe, data(), tmp_path / "parts", on_epoch=stop)
    for _ in range(2):  # and so does one that had finished
        train(recipe, data(), tmp_path / "parts", resume=True)
        assert len({path.read_bytes() for path in tmp_path.glob("*/model.safetensors")}) == 1


def test_a_recipes_table_for_a_task_yields_to_the_user(tmp_path):
    (path := tmp_path / "a.toml").write_text("epochs = 1\n[anomaly]\nepochs = 2\nbatch = 3\n")
    assert Recipe.load(path).for_task("regression") == Recipe(epochs=1, task="regression")
    assert Recipe.load(path, batch=4).for_task("anomaly") == Recipe(
        task="anomaly", epochs=2, batch=4
    )
    path.write_text("[anomaly]\nepoch = 2\n")
    with pytest.raises(SignbitError, match="no setting 'epoch'"):
        Recipe.load(path)


def test_a_run_resumes_after_its_tasks_built_in_settings_have_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(recipes, "BUILT_IN", tmp_path)
    monkeypatch.setattr(recipes, "FORMER", tmp_path / "former")
    (path := tmp_path / "a.toml").write_text("[regression]\nbatch = 3\n")
    stored = Recipe.load("a").for_task("regression").settings()
    recipes.FORMER.mkdir()
    path.rename(recipes.FORMER / "a.1.toml")
    path.write_text("[regression]\nbatch = 4\n")
    assert Recipe.load("a").for_task("regression").differences(stored) == []
    assert Recipe.load("a", batch=4).for_task("regression").differences(stored)


@pytest.mark.parametrize(
    ("data", "changes", "cause"),
    [
        (machines, {"validation": 0}, "held out, and there are 0"),
        (machines, {"task": "regression"}, r"shape \(N, 2\)"),
        (values, {"task": "classification"}, "class indices"),
        (machines, {"stages": [8]}, "stages"),
    ],
)
def test_refusals(data, changes, cause, tmp_path):
    with pytest.raises(SignbitError, match=cause):
        train(Recipe.load("table", **changes), data(), tmp_path)


@pytest.mark.parametrize(
    ("data", "module", "limit"),
    [(values, regression, "MAX_TARGETS"), (machines, features, "MAX_FEATURES")],
)
def test_limits(data, module, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(SignbitError, match="past the limit of 1"):
        train("table", data(), tmp_path)
