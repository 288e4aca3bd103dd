"""Whatever stops a run, nothing is lost."""

import json
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from toy_data import RESIDUAL, TINY, blobs

import signbit
from signbit import SignbitError
from signbit.backends.cpu import training as cpu
from signbit.training import Interrupted, checkpoint, folder, train

STEPS = 5  # in an epoch of TINY


def outcome(out):
    """All of a finished run that should not depend on how it got there."""
    state = checkpoint.load(out / "checkpoint.pt")
    lines = [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]
    return (
        (out / "model.safetensors").read_bytes(),
        {name: tensor.numpy().tobytes() for name, tensor in state["weights"].items()},
        [line | {"seconds": 0} for line in lines],
    )


def contents(out):
    return {path.name: path.read_bytes() for path in out.iterdir()}


def interrupt(recipe, out, at, number=signal.SIGINT, **options):
    def stop(done, total):
        if done == at:
            signal.raise_signal(number)

    with pytest.raises(Interrupted) as stopped:
        train(recipe, blobs(), out, resume=True, on_step=stop, **options)
    assert stopped.value.signal_number == number


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    train(TINY, blobs(), out)
    return outcome(out)


@pytest.mark.parametrize(
    "recipe",
    [
        *(TINY.changed(optimizer=x, batch_norm="shift") for x in ("adam", "shift-adamax", "bop")),
        TINY.changed(weight_bits="ternary", input_bits=4, end_bits=8, offsets=True),
        RESIDUAL.changed(optimizer="bop"),
        TINY.changed(optimizer="muon", settle=0.5, clip_all=True, whiten=1e-3),
    ],
    ids=["adam", "shift-adamax", "bop", "wide", "residual", "muon"],
)
def test_signals_lose_not_even_a_step(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "LEAST_MULTIPLY_ADDS", 0)  # even tiny layers run on the kernels
    train(recipe, blobs(), tmp_path / "whole")
    handler, steps = signal.getsignal(signal.SIGTERM), []
    interrupt(recipe, tmp_path / "broken", 2)
    interrupt(recipe, tmp_path / "broken", STEPS, signal.SIGTERM)
    interrupt(recipe, tmp_path / "broken", 2 * STEPS + 1)
    note = lambda done, total: steps.append(done)  # noqa: E731
    train(recipe, blobs(), tmp_path / "broken", resume=True, on_step=note)
    assert steps == [12, 13, 14, 15]
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    assert signal.getsignal(signal.SIGTERM) == handler


def test_an_interrupted_run_saves_statistics_that_fit_its_weights(tmp_path):
    recipe, x = TINY.changed(validation=0, batch=20), blobs(samples=60).train.x

    def stop(epoch):
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted):
        train(recipe, blobs(samples=60), tmp_path, on_epoch=stop)
    state = checkpoint.load(tmp_path / "checkpoint.pt")
    weights = state["best_weights"]
    signs = torch.where(weights["conv1.0.weight"] >= 0, 1.0, -1.0)
    sums = torch.max_pool2d(torch.conv2d(2 * torch.tensor(x).float() - 255, signs, padding=1), 2)
    assert state["best_epoch"] == 1
    torch.testing.assert_close(weights["conv1.2.running_mean"], sums.mean((0, 2, 3)))
    torch.testing.assert_close(weights["conv1.2.running_var"], sums.var((0, 2, 3)))


def test_the_best_epoch_is_the_stored_one_whatever_the_rule_says_now(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("signbit.training.run.best_epoch", lambda history, samples: history[0])
        train(TINY, blobs(), tmp_path)
    assert train(TINY, blobs(), tmp_path, resume=True).best.epoch == 1


def test_a_kill_while_a_checkpoint_is_written(unbroken, tmp_path):
    script = f"""
import os, signal, sys, torch
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from toy_data import TINY, blobs
from signbit.backends.cpu import training as cpu
from signbit.training import train

def die(contents, file):
    file.write(b"half a checkpoint")
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

train(TINY, blobs(), sys.argv[1], on_epoch=lambda epoch: setattr(torch, "save", die))
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode
    assert list(tmp_path.glob(".*.partial"))
    train(TINY, blobs(), tmp_path, resume=True)
    assert outcome(tmp_path) == unbroken
    assert not list(tmp_path.glob(".*.partial"))


def test_a_full_disk(unbroken, tmp_path):
    resource = pytest.importorskip("resource")
    interrupt(TINY, tmp_path, STEPS + 2)
    earlier, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch:
        save = checkpoint.save

        def cramped(*arguments):
            resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))
            try:
                save(*arguments)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)

        patch.setattr(checkpoint, "save", cramped)
        with pytest.raises(SignbitError, match=r"cannot write .*checkpoint"):
            train(TINY, blobs(), tmp_path, resume=True)
    assert contents(tmp_path)["checkpoint.pt"] == earlier["checkpoint.pt"]
    train(TINY, blobs(), tmp_path, resume=True)
    assert outcome(tmp_path) == unbroken


def test_a_weight_that_is_not_finite_stops_the_run_though_the_loss_is(tmp_path, monkeypatch):
    monkeypatch.setattr(folder.Pacer, "is_due", lambda self, at_least=0: not at_least)
    net = signbit.models.mlp((8,), input_shape=(1, 6, 6), classes=3)

    def poison(done, total):
        if done == STEPS + 2:
            net.dense1[0].weight.data[0, 0] = torch.nan

    with pytest.raises(SignbitError, match=r"epoch 2: dense1.0.weight is no longer finite"):
        train(TINY, blobs(), tmp_path, net=net, on_step=poison)
    state = checkpoint.load(tmp_path / "checkpoint.pt")
    assert len(state["history"]) == 1 and state["weights"]["dense1.0.weight"].isfinite().all()


def test_an_earlier_run_is_replaced_only_when_asked(unbroken, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    train(TINY.changed(seed=1), blobs(), tmp_path)
    earlier = contents(tmp_path)
    for recipe, data, options, message in [
        (TINY, blobs(), {}, "holds an earlier run"),
        (TINY, blobs(), {"resume": True}, "seed was 1 and is now 0"),
        (TINY.changed(seed=1), blobs(seed=1), {"resume": True}, "training data changed"),
        (TINY, blobs(), {"resume": True, "overwrite": True}, "choose one"),
        (TINY, tmp_path / "mistyped", {"overwrite": True}, "no such file"),
    ]:
        with pytest.raises(SignbitError, match=message):
            train(recipe, data, tmp_path, **options)
        assert contents(tmp_path) == earlier
    train(TINY, blobs(), tmp_path, overwrite=True)
    assert outcome(tmp_path) == unbroken and (tmp_path / "notes.txt").exists()


def test_resuming_a_finished_run_restores_its_model_and_never_replaces_one(unbroken, tmp_path):
    train(TINY, blobs(), tmp_path, resume=True)
    (tmp_path / "model.safetensors").unlink()
    train(TINY, blobs(), tmp_path, resume=True)
    assert outcome(tmp_path) == unbroken
    (tmp_path / "checkpoint.pt").unlink()
    with pytest.raises(SignbitError, match="a model but no checkpoint"):
        train(TINY, blobs(), tmp_path, resume=True)


def test_two_runs_cannot_share_a_folder(tmp_path):
    with pytest.raises(SignbitError, match="another run is writing"):
        second = lambda epoch: train(TINY, blobs(), tmp_path, resume=True)  # noqa: E731
        train(TINY, blobs(), tmp_path, on_epoch=second)


def test_a_damaged_foreign_or_newer_checkpoint_is_refused(tmp_path):
    path, weights = tmp_path / "checkpoint.pt", torch.full((1000,), 7, dtype=torch.uint8)
    checkpoint.save({"weights": weights}, path)
    whole = path.read_bytes()
    for damaged in (b"", whole[:-30], whole.replace(b"\7" * 1000, b"\7" * 999 + b"\6")):
        path.write_bytes(damaged)
        with pytest.raises(SignbitError, match="damaged"):
            checkpoint.load(path)
    torch.save({"signbit_checkpoint": 99}, path)
    with pytest.raises(SignbitError, match="version 99"):
        checkpoint.load(path)


def test_loading_a_checkpoint_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"signbit_checkpoint": 1, "weights": Trap()}, tmp_path / "checkpoint.pt")
    with pytest.raises(SignbitError) as refusal:
        checkpoint.load(tmp_path / "checkpoint.pt")
    assert isinstance(refusal.value.__cause__, pickle.UnpicklingError)
    assert not (tmp_path / "ran").exists()


def test_chores_wait_in_proportion_to_their_cost(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(folder.time, "monotonic", lambda: clock[0])
    pacer = folder.Pacer()
    assert pacer.is_due() and not pacer.is_due(at_least=1)
    with pacer.timing():
        clock[0] += 2
    clock[0] += 49
    assert not pacer.is_due()
    clock[0] += 2
    assert pacer.is_due()


@pytest.mark.gpu
def test_a_checkpoint_moves_between_gpu_and_cpu(cuda, tmp_path):
    interrupt(TINY, tmp_path, STEPS + 2, device="cuda")
    interrupt(TINY, tmp_path, STEPS + 4, device="cpu")
    result = train(TINY, blobs(), tmp_path, resume=True, device="cuda")
    assert [epoch.epoch for epoch in result.history] == [1, 2, 3]
    assert result.history[-1].loss < result.history[0].loss


def test_a_checkpoint_of_version_1_resumes(tmp_path):
    """It was written seven steps into a run of TINY. Never write it again."""
    stored = Path(__file__).with_name("version1.pt")
    (tmp_path / "checkpoint.pt").write_bytes(stored.read_bytes())
    steps = []
    result = train(TINY, blobs(), tmp_path, resume=True, on_step=lambda n, _: steps.append(n))
    assert steps == list(range(8, TINY.epochs * STEPS + 1))
    assert vars(result.history[0]) == checkpoint.load(stored)["history"][0]
