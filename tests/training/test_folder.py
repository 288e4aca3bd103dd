"""A run never costs the user a file that was there before it."""

import signal

import pytest
from toy_data import TINY, blobs

from signbit import Model, SignbitError
from signbit.training import Interrupted, train

OLD = TINY.changed(seed=1, epochs=4)


def contents(out):
    return {path.name: path.read_bytes() for path in out.iterdir()}


def fail(*_):
    raise SignbitError("it failed")


@pytest.mark.parametrize("name", ["log.jsonl", "curves.png"])
def test_resuming_without_a_checkpoint_replaces_nothing(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SignbitError, match=f"{name} but no checkpoint"):
        train(TINY, blobs(), tmp_path, resume=True)
    assert (tmp_path / name).read_text() == "mine"


def test_a_run_that_died_before_its_first_checkpoint_starts_afresh(tmp_path):
    with pytest.raises(SignbitError, match="it failed"):
        train(TINY, blobs(), tmp_path, on_step=fail)
    assert len(train(TINY, blobs(), tmp_path, resume=True).history) == TINY.epochs


def test_the_old_run_stays_until_the_new_model_is_whole(tmp_path, monkeypatch):
    out = tmp_path / "run"
    train(OLD, blobs(), out)
    old = contents(out)
    with pytest.raises(SignbitError, match="it failed"):
        train(TINY, blobs(), out, overwrite=True, on_step=fail)
    assert contents(out) == old

    stop = lambda *_: signal.raise_signal(signal.SIGINT)  # noqa: E731
    with pytest.raises(Interrupted):
        train(TINY, blobs(), out, overwrite=True, on_step=stop)
    assert contents(out).items() > old.items()

    with monkeypatch.context() as patch, pytest.raises(SignbitError, match="it failed"):
        patch.setattr(Model, "save", fail)
        train(TINY, blobs(), out, resume=True)
    assert contents(out).items() > old.items()

    train(TINY, blobs(), out, resume=True)
    train(TINY, blobs(), tmp_path / "unbroken")
    new = contents(out)
    assert new.keys() == old.keys() and new["log.jsonl"].count(b"\n") == TINY.epochs
    assert new["model.safetensors"] == contents(tmp_path / "unbroken")["model.safetensors"]
