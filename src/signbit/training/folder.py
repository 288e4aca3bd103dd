"""A run's folder: its checkpoint, model, log and plot, and when each is worth writing."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from signbit.api import Model
from signbit.errors import SignbitError, require
from signbit.training import checkpoint
from signbit.training.history import Epoch


class Pacer:
    """Spaces out a chore so that it takes a small share of the time, however short epochs are."""

    SHARE = 0.04

    def __init__(self) -> None:
        self._finished, self._cost = time.monotonic(), 0.0

    def is_due(self, at_least: float = 0.0) -> bool:
        """Whether enough time has passed since the last one, and `at_least` so many seconds."""
        return time.monotonic() - self._finished >= max(at_least, self._cost / self.SHARE)

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._finished = time.monotonic()
        self._cost = self._finished - started


class RunFolder:
    """The files of one run. Other files in the folder are left alone.

    A run that replaces another touches none of its files until it has a model of its own. Until
    then, its checkpoint has another name.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model.safetensors"
        self.log = path / "log.jsonl"
        self.plot = path / "curves.png"
        self.answers = path / "answers.png"
        self.search_plot = path / "search.png"
        self.search_recipe = path / "search-recipe.toml"
        self._records = self.log, self.plot, self.answers, self.search_plot
        self._usual_checkpoint = path / checkpoint.FILE_NAME
        self._next_checkpoint = path / f"next-{checkpoint.FILE_NAME}"
        self.checkpoint = self._usual_checkpoint
        self._lock = filelock.FileLock(path / ".lock", blocking=False)
        self._new_folders: list[Path] = []
        self._logged = 0  # epochs

    def claim(self, resume: bool, overwrite: bool) -> dict[str, Any] | None:
        """Take the folder for this run, and return the checkpoint to go on from, if any."""
        require(not (resume and overwrite), "choose one of --resume and --overwrite.")
        with self._writing():
            new_folders = [each for each in (self.path, *self.path.parents) if not each.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise SignbitError(
                    f"another run is writing to {self.path}. Stop it, or choose another --out."
                ) from None
            self._new_folders = new_folders
            for file in self.path.glob(f".{'[0-9a-f]' * 32}.partial"):  # left by a killed run
                file.unlink()
        files = (self.model, self._usual_checkpoint, self._next_checkpoint, *self._records)
        found = [file for file in files if file.exists()]
        if (overwrite and found) or self._next_checkpoint in found:
            self.checkpoint = self._next_checkpoint
        if resume and self.checkpoint in found:
            return checkpoint.load(self.checkpoint)
        if found and not overwrite:
            held = "a model" if self.model in found else found[0].name
            require(
                self.checkpoint in found,
                f"{self.path} holds {held} but no checkpoint to resume from. "
                "Choose another --out, or replace it with --overwrite.",
            )
            raise SignbitError(
                f"{self.path} holds an earlier run. Go on with it with --resume, choose another "
                "--out, or replace it with --overwrite."
            )
        return None

    def release(self) -> None:
        """Let other runs in. If this one made the folder and wrote nothing, remove it."""
        self._lock.release()
        if self._new_folders and not self.checkpoint.exists():
            with suppress(OSError):  # a folder that is not empty stays
                Path(self._lock.lock_file).unlink(missing_ok=True)
                for folder in self._new_folders:
                    folder.rmdir()

    def save_model(self, model: Model) -> None:
        """Write the model, and then let go of the run that it replaces, if any."""
        model.save(self.model)
        if self.checkpoint == self._next_checkpoint:
            with self._writing():
                for file in self._records:
                    file.unlink(missing_ok=True)
                self.checkpoint = self.checkpoint.replace(self._usual_checkpoint)

    def update_log(self, history: Sequence[Epoch]) -> None:
        """Add the new epochs. The first call drops any that a killed run logged past them."""
        if len(history) > self._logged:
            with self._writing(), self.log.open("ab" if self._logged else "wb") as log:
                log.writelines(map(_line, history[self._logged :]))
            self._logged = len(history)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SignbitError(f"cannot write in {self.path}: {error.strerror}.") from error


def _line(epoch: Epoch) -> bytes:
    return json.dumps(vars(epoch)).encode() + b"\n"
