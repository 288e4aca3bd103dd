"""A run's folder: its checkpoint, model, log and plot, and when each is worth writing."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from signbit.errors import SignbitError, require
from signbit.files import replacing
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
    """The files of one run. Other files in the folder are left alone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / checkpoint.FILE_NAME
        self.model = path / "model.safetensors"
        self.log = path / "log.jsonl"
        self.plot = path / "curves.png"
        self._files = (self.model, self.checkpoint, self.log, self.plot)
        self._lock = filelock.FileLock(path / ".lock", blocking=False)

    def claim(self, resume: bool, overwrite: bool) -> dict[str, Any] | None:
        """Take the folder for this run, and return the checkpoint to go on from, if any."""
        require(not (resume and overwrite), "choose one of --resume and --overwrite.")
        with self._writing():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise SignbitError(
                    f"another run is writing to {self.path}. Stop it, or choose another --out."
                ) from None
        if resume and self.checkpoint.exists():
            return checkpoint.load(self.checkpoint)
        require(
            not (resume and self.model.exists()),
            f"{self.path} holds a model but no checkpoint to resume from. "
            "Choose another --out, or replace the model with --overwrite.",
        )
        require(
            resume or overwrite or not any(file.exists() for file in self._files),
            f"{self.path} holds an earlier run. Go on with it with --resume, choose another --out, "
            "or replace it with --overwrite.",
        )
        return None

    def release(self) -> None:
        self._lock.release()

    def begin(self, history: Sequence[Epoch], afresh: bool) -> None:
        """Clear away what a killed or replaced run left, and cut the log back to `history`."""
        with self._writing():
            for file in (*self.path.glob(f".{'[0-9a-f]' * 32}.partial"), *self._files * afresh):
                file.unlink(missing_ok=True)
        with replacing(self.log) as log:
            log.writelines(map(_line, history))

    def append_to_log(self, epoch: Epoch) -> None:
        with self._writing(), self.log.open("ab") as log:
            log.write(_line(epoch))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SignbitError(f"cannot write in {self.path}: {error.strerror}.") from error


def _line(epoch: Epoch) -> bytes:
    return json.dumps(vars(epoch)).encode() + b"\n"
