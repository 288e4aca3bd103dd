"""Checkpoints of built-in recipes that signbit 0.1.0 wrote in epoch 2. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from toy_data import blobs

from signbit import SignbitError
from signbit.training import Recipe, checkpoint, networks, train
from signbit.training.recipes import recipe as recipes

HERE = Path(__file__).parent
RUNS = {
    "table": ({"epochs": 3, "width": 0.02}, blobs((5,), np.float32)),
    "images": ({"epochs": 3, "width": 0.05}, blobs((1, 8, 8))),
}


@pytest.fixture(autouse=True)
def changed_since(tmp_path, monkeypatch):
    """Another table recipe, and other sizes for any data."""
    built_in = shutil.copytree(recipes.BUILT_IN, tmp_path / "recipes")
    (built_in / "table.toml").write_text("rate = 0.02\nbatch = 16\ndropout = 0.2\n")
    monkeypatch.setattr(recipes, "BUILT_IN", built_in)
    monkeypatch.setattr(networks, "_sizes_for", lambda *_: ([], [300, 200, 100]))


def old_run(name, folder):
    shutil.copy(HERE / f"version1_{name}.pt", folder / "checkpoint.pt")
    return checkpoint.load(folder / "checkpoint.pt")


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_with_the_settings_and_sizes_that_it_stored(name, tmp_path):
    (changes, data), before = RUNS[name], old_run(name, tmp_path)
    for _ in range(2):  # and so does the checkpoint that it then writes
        result = train(Recipe.load(name, **changes), data, tmp_path, resume=True)
        after = checkpoint.load(tmp_path / "checkpoint.pt")
        assert len(result.history) == 3 and vars(result.history[0]) == before["history"][0]
        assert after["recipe"] == before["recipe"] and result.history[1].rate < 0.01
        assert after["data"] == before["data"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epochs": 3, "seed": 1}, "resume: seed was 0 and is now 1. Run"),
        ({"epochs": 3, "rate": 0.02}, "resume: rate was 0.01 and is now 0.02. Run"),
        ({"epochs": 3, "kind": "series"}, "resume: kind was '' and is now 'series'. Run"),
        ({}, "resume: epochs was 3 and is now 10. Run"),
    ],
)
def test_a_change_by_the_user_is_refused(changes, message, tmp_path):
    old_run("table", tmp_path)
    with pytest.raises(SignbitError, match=message):
        train(Recipe.load("table", width=0.02, **changes), RUNS["table"][1], tmp_path, resume=True)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_teaches(name, tmp_path):
    old_run(name, tmp_path)
    student, data = Recipe(dense=(8,), epochs=1), RUNS[name][1]
    taught = train(student.changed(teacher=str(tmp_path)), data, tmp_path / "taught")
    assert taught.best.loss != train(student, data, tmp_path / "alone").best.loss


def test_every_released_recipe_resumes(monkeypatch):
    """If this fails, copy the recipe as it was into the folder of former ones."""
    monkeypatch.undo()
    stored = checkpoint.load(HERE / "version1_table.pt")["recipe"]
    for name, settings in json.loads((HERE / "version1_recipes.json").read_text()).items():
        released = {key: getattr(Recipe.stored(settings), key) for key in stored}
        assert Recipe.load(name).differences(released) == [], name
