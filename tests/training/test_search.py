"""Training within a budget of flash, RAM and instructions."""

import os
import re
import signal
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from toy_data import blobs, saved

import signbit
from signbit import SignbitError, export
from signbit.data import Dataset, Split
from signbit.training import Budget, Interrupted, Recipe, train
from signbit.training.cluster import Cluster
from signbit.training.networks import network_for
from signbit.training.search import families, halving, sizing

TABLE, ROWS = Recipe.load("table", epochs=4, batch=32), blobs((12,), np.float32)
BUDGET = Budget("cortex-m4", flash="4K", ram="1K")


@pytest.fixture(autouse=True)
def no_kernels_to_compile():
    with signbit.nn.plain_pytorch():
        yield


@pytest.fixture
def few_families(monkeypatch):
    """The recipe's own and two more, which is enough to halve."""
    for name in ("_DENSE", "_FOR_IMAGES", "_FOR_SERIES"):
        monkeypatch.setattr(families, name, getattr(families, name)[:2])


def exported(model, folder, budget=BUDGET):
    limits = {"flash": budget.flash, "ram": budget.ram}
    return export.write(model, budget.target, folder / "bundle", **limits).footprint


def test_rounds_halve_and_keep_within_the_effort():
    assert halving.rounds(9, 40, 4) == [(9, 4), (4, 10), (2, 20), (1, 40)]
    assert halving.rounds(9, 40, 1) == halving.rounds(1, 40, 4) == [(1, 40)]
    for candidates in range(1, 12):
        for epochs in (*range(1, 30), 1000):
            for effort in (1, 1.5, 2, 4, 30):
                counts, lengths = np.transpose(halving.rounds(candidates, epochs, effort))
                assert counts @ lengths <= effort * epochs and counts[0] <= candidates
                assert (np.diff(counts) < 0).all() and (np.diff(lengths) > 0).all()
                assert (counts[-1], lengths[-1]) == (1, epochs) and lengths[0] > 0


@pytest.mark.parametrize("shape", [(7,), (3, 1), (2, 50), (1, 1, 1), (3, 9, 40), (2, 2, 2, 2)])
def test_every_family_builds_at_its_least_and_grows_along_each_axis(shape):
    def weights(family, *values):
        recipe = Recipe().changed(**family.changes(*values))
        net = network_for(recipe, np.zeros((1, *shape), np.uint8), np.arange(1), 3)
        return sum(each.numel() for each in net.parameters())

    for family in families.families_for(Recipe(), shape):
        least, later = zip(*((axis[0], axis[2]) for axis in family.axes), strict=True)
        assert weights(family, *least) < weights(family, *later) or "0 hidden" in family.name


def test_the_best_half_goes_on_and_the_winner_fits_and_can_be_trained_again(tmp_path):
    steps, epochs, recipe = [], [], TABLE.changed(epochs=8)
    result = train(
        recipe,
        ROWS,
        tmp_path,
        budget=BUDGET,
        on_step=lambda *progress: steps.append(progress),
        on_epoch=epochs.append,
    )
    trials, needs = result.trials, exported(signbit.load(tmp_path / "model.safetensors"), tmp_path)
    assert (needs.flash, needs.ram) == (trials[-1].needs["flash"], trials[-1].needs["ram"])
    assert max(trial.needs["flash"] for trial in trials) > 0.9 * 4096

    lengths = sorted({trial.epochs for trial in trials})
    rounds = [[trial for trial in trials if trial.epochs == length] for length in lengths]
    assert len(rounds) > 2 and sum(trial.epochs for trial in trials) <= 4 * 8
    for earlier, later in pairwise(rounds):
        best = sorted(earlier, key=lambda trial: trial.rank)[: len(later)]
        assert [trial.family for trial in best] == [trial.family for trial in later]
    assert steps == [(done, len(steps)) for done in range(1, len(steps) + 1)]
    assert epochs == result.history and len((tmp_path / "log.jsonl").read_text().splitlines()) == 8
    assert (tmp_path / "search.png").read_bytes().startswith(b"\x89PNG")

    again = train(tmp_path / "search-recipe.toml", ROWS, tmp_path, overwrite=True)
    np.testing.assert_array_equal(again.model(ROWS.test.x), result.model(ROWS.test.x))
    assert not (tmp_path / "search.png").exists()


@pytest.mark.parametrize(
    ("name", "shape", "task"),
    [
        ("images", (1, 8, 8), "classification"),
        ("series", (2, 16), "regression"),
        ("series", (2, 16), "anomaly"),
    ],
)
def test_every_task_and_kind_of_data(name, shape, task, few_families, tmp_path):
    x, y = (getattr(blobs(shape).train, part) for part in "xy")
    targets = {"regression": y[:, None].astype(np.float32), "anomaly": 0 * y}.get(task, y)
    classes = ("height",) if task == "regression" else ("a", "b", "c")[: 2 + (task != "anomaly")]
    data = Dataset(Split(x, targets), None, None, classes)
    recipe = Recipe.load(name, task=task, epochs=2, epoch_steps=1, crop=0)
    budget = Budget("rp2040", flash="16K", ram="4K")
    result = train(recipe, data, tmp_path, budget=budget)
    assert len({trial.family for trial in result.trials}) > 1
    assert exported(result.model, tmp_path, budget).flash == result.trials[-1].needs["flash"]


def test_a_search_resumes_to_the_same_bits_and_replaces_nothing_before_it_ends(
    few_families, tmp_path
):
    whole, out = train(TABLE, ROWS, tmp_path / "whole", budget=BUDGET), tmp_path / "broken"
    train(TABLE.changed(epochs=1), ROWS, out)
    earlier = (out / "model.safetensors").read_bytes()

    def stop(done, total):
        if done in (2, 8, total - 2):
            os.kill(os.getpid(), signal.SIGTERM)

    for how in ("overwrite", "resume", "resume"):
        with pytest.raises(Interrupted, match="of trial"):
            train(TABLE, ROWS, out, budget=BUDGET, on_step=stop, **{how: True})
        assert (out / "model.safetensors").read_bytes() == earlier

    def stop_at_the_end(epoch):
        if epoch.epoch == TABLE.epochs:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(Interrupted, match="epoch 4 of trial"):
        train(TABLE, ROWS, out, budget=BUDGET, on_epoch=stop_at_the_end, resume=True)
    for recipe, budget, message in [
        (TABLE, None, "the run began with a budget"),
        (TABLE, replace(BUDGET, flash="5K"), "flash was 4096 and is now 5120"),
        (TABLE.changed(seed=1), BUDGET, "seed was 0"),
    ]:
        with pytest.raises(SignbitError, match=message):
            train(recipe, ROWS, out, budget=budget, resume=True)
    for _ in range(2):  # and once more when it is finished
        resumed = train(TABLE, ROWS, out, budget=replace(BUDGET, flash=4096), resume=True)
        assert [each.loss for each in resumed.trials] == [each.loss for each in whole.trials]
        np.testing.assert_array_equal(resumed.model(ROWS.test.x), whole.model(ROWS.test.x))


def test_a_budget_that_nothing_fits_is_refused_with_one_that_does(few_families, tmp_path):
    with pytest.raises(SignbitError, match=r"would do is --flash \d+ --ram 1024\.") as refusal:
        train(TABLE, ROWS, tmp_path / "run", budget=replace(BUDGET, flash=100), on_step=pytest.fail)
    assert not (tmp_path / "run").exists()
    least = int(re.search(r"--flash (\d+)", str(refusal.value))[1])
    with pytest.raises(SignbitError, match=f"--flash {least} "):
        train(TABLE, ROWS, tmp_path, budget=replace(BUDGET, flash=least - 1))
    budget = replace(BUDGET, flash=least)
    assert exported(train(TABLE, ROWS, tmp_path, budget=budget).model, tmp_path, budget)


@pytest.mark.parametrize("growth", [1500, 10**6])
def test_a_model_that_training_makes_too_large_is_never_saved(
    growth, few_families, tmp_path, monkeypatch
):
    def grown(graph, budget):
        needs = sizing.needs_of(graph, budget)
        return needs | {"flash": needs["flash"] + growth}

    monkeypatch.setattr(halving, "needs_of", grown)
    recipe, budget = TABLE.changed(dense=(256,)), replace(BUDGET, effort=1)
    if growth < 4096:
        result = train(recipe, ROWS, tmp_path, budget=budget)
        assert not result.trials[0].fits and exported(result.model, tmp_path).flash <= 4096 - growth
    else:
        with pytest.raises(SignbitError, match="even the smallest networks are past that budget"):
            train(recipe, ROWS, tmp_path, budget=budget)
        assert not (tmp_path / "model.safetensors").exists()


def test_with_no_contest_a_family_is_sized_only_when_it_is_needed(monkeypatch):
    search = halving.Search(TABLE, ROWS, replace(BUDGET, effort=1), Cluster(torch.device("cpu")))
    (first,) = search.state()["candidates"]
    monkeypatch.setattr(halving, "needs_of", lambda *_: first["untrained"] | {"flash": 10**6})
    best = SimpleNamespace(validation_error=0.1, validation_loss=0.1)
    model = SimpleNamespace(graph=None)
    search.record(SimpleNamespace(best=best, best_model=lambda: model, held_out=None))
    (second,) = search.state()["candidates"]
    assert second["family"] != first["family"]


def test_what_a_search_cannot_work_with_is_refused(tmp_path):
    with pytest.raises(SignbitError, match="compared on validation data"):
        train(TABLE.changed(validation=0), ROWS, tmp_path, budget=BUDGET)
    with pytest.raises(SignbitError, match="a budget chooses the network"):
        train(TABLE, ROWS, tmp_path, budget=BUDGET, net=signbit.models.mlp(4))


def test_the_command_prints_what_it_tried(run, few_families, tmp_path):
    data = saved(ROWS, tmp_path / "data.npz")
    status, printed, _ = run(
        f"train table --data {data} --out run --epochs 2 --target stm32f411 --flash 4K --effort 3"
    )
    assert status == 0 and printed.count("tried ") == 4 and "epoch 2/2" in printed
    header, _, winner = printed[printed.index("\nnetwork ") :].splitlines()[1:4]
    flash = exported(signbit.load(tmp_path / "run" / "model.safetensors"), tmp_path).flash
    assert "validation accuracy" in header and f" {flash:,} " in winner


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--flash 4K", "needs a chip"),
        ("--target rp2040", "at least one of --flash"),
        ("--target rp204 --ram 1K", "nearest name is 'rp2040'"),
        ("--target rp2040 --ram lots", "'lots' is no size"),
        ("--target rp2040 --ram 1K --effort 0.5", "effort must be from 1"),
        ("--target wasm --instructions 1M", "predicted for microcontrollers"),
    ],
)
def test_a_bad_budget_is_refused_before_any_data_is_read(options, message, run):
    status, _, errors = run(f"train table --data missing.csv --out run {options}")
    assert status and message in errors
