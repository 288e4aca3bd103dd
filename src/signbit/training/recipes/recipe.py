"""A recipe: every choice of a training run, read from a short TOML file and checked."""

import difflib
import math
import os
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from signbit.errors import SignbitError, require

BUILT_IN = Path(__file__).parent
MAX_RECIPE_BYTES = 2**16
MAX_WIDTH = 2**16
MAX_LAYERS = 100


def _setting(default: Any, wanted: str, accepts: Callable[[Any], bool]) -> Any:
    return field(default=default, metadata={"wanted": wanted, "accepts": accepts})


def _text() -> Any:
    return _setting("", "text", lambda value: isinstance(value, str))


def _switch(default: bool) -> Any:
    return _setting(default, "true or false", lambda value: isinstance(value, bool))


def _choice(*names: str) -> Any:
    return _setting(names[0], "one of " + ", ".join(map(repr, names)), names.__contains__)


def _is_whole(value: object, low: int, high: int) -> bool:
    return type(value) is int and low <= value <= high


def _whole(default: int, low: int, high: int) -> Any:
    wanted = f"a whole number from {low} to {high:,}"
    return _setting(default, wanted, lambda value: _is_whole(value, low, high))


def _number(default: float, low: float, high: float) -> Any:
    wanted = f"a number from {low:g} to {high:g}"
    return _setting(default, wanted, lambda v: type(v) in (int, float) and low <= v <= high)


def _sizes(example: str) -> Any:
    def accepts(value: object) -> bool:
        return (
            isinstance(value, tuple)
            and len(value) <= MAX_LAYERS
            and all(_is_whole(item, 1, MAX_WIDTH) for item in value)
        )

    return _setting((), f"a list such as {example}, with sizes from 1 to {MAX_WIDTH:,}", accepts)


@dataclass(frozen=True)
class Recipe:
    """The settings of a run. docs/training.md explains each. Making an invalid one raises.

    >>> Recipe.load("mnist-mlp", epochs=2)
    >>> Recipe(dense=(256, 256), schedule="cosine")
    """

    description: str = _text()

    dataset: str = _choice("", "mnist", "fashion-mnist", "cifar10", "svhn")
    kind: str = _choice("", "images", "series")
    shape: tuple[int, ...] = _sizes("[3, 32, 32]")
    validation: float = _number(0.1, 0, 0.9)
    holdout: str = _choice("stratified", "last")

    stages: tuple[int, ...] = _sizes("[64, 128]")
    convs_per_stage: int = _whole(2, 1, MAX_LAYERS)
    kernel: int = _whole(3, 1, 31)
    dense: tuple[int, ...] = _sizes("[256, 256]")
    width: float = _number(1.0, 0.001, 64)
    binary: bool = _switch(True)
    signs: str = _choice("deterministic", "stochastic")
    weight_signs: str = _choice("deterministic", "stochastic")
    gradient: str = _choice("masked", "unmasked", "approx-sign")
    offsets: bool = _switch(False)
    channel_scale: bool = _switch(False)
    batch_norm: str = _choice("ordinary", "shift")
    input_dropout: float = _number(0.0, 0, 0.95)
    dropout: float = _number(0.0, 0, 0.95)

    epochs: int = _whole(10, 1, 10**6)
    batch: int = _whole(100, 2, 10**6)
    seed: int = _whole(0, 0, 2**32 - 1)
    optimizer: str = _choice("adam", "shift-adamax", "bop")
    betas: tuple[float, ...] = _setting(
        (0.9, 0.999),
        "two numbers from 0 to 1, such as [0.9, 0.999]",
        lambda value: (
            isinstance(value, tuple)
            and len(value) == 2
            and all(type(beta) in (int, float) and 0 <= beta <= 1 for beta in value)
        ),
    )
    round_scale: bool = _switch(False)
    adaptivity: float = _number(1e-4, 1e-12, 1)
    threshold: float = _number(1e-8, 0, 1)
    rate: float = _number(3e-3, 1e-12, 1e3)
    final_rate: float = _number(3e-6, 1e-12, 1e3)
    schedule: str = _choice("geometric", "halving", "cosine", "constant")

    loss: str = _choice("squared-hinge", "cross-entropy")
    label_smoothing: float = _number(0.0, 0, 0.9)
    teacher: str = _text()
    teacher_share: float = _number(0.9, 0, 1)
    temperature: float = _number(1.0, 0.01, 100)

    crop: int = _whole(0, 0, MAX_WIDTH)
    flip: bool = _switch(False)
    rotate: float = _number(0.0, 0, 180)
    zoom: float = _number(0.0, 0, 0.9)
    gain: float = _number(0.0, 0, 0.9)
    erase: int = _whole(0, 0, MAX_WIDTH)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if isinstance(value, list):
                object.__setattr__(self, setting.name, tuple(value))
            require(
                setting.metadata["accepts"](getattr(self, setting.name)),
                f"{setting.name} must be {setting.metadata['wanted']}, not {value!r}.",
            )
        require(
            self.loss == "cross-entropy" or not self.label_smoothing,
            'label_smoothing needs loss = "cross-entropy".',
        )
        require(
            self.binary or self.optimizer != "bop",
            'Bop flips binary weights, and binary = false leaves none. Set optimizer = "adam".',
        )
        require(
            self.betas[0] < 1 and (self.betas[1] < 1 or self.optimizer == "shift-adamax"),
            "betas must be below 1. Only shift-adamax's second may be 1, to keep its maximum.",
        )
        require(
            self.schedule == "constant" or self.final_rate <= self.rate,
            f"final_rate ({self.final_rate:g}) is above rate ({self.rate:g}). Lower it too.",
        )

    @staticmethod
    def load(source: str | os.PathLike[str], /, **changes: Any) -> "Recipe":
        """A built-in recipe by name, or a TOML file by path, with some settings changed."""
        try:
            settings = tomllib.loads(text_of(source))
        except (ValueError, RecursionError) as error:
            raise SignbitError(f"recipe {source} is not valid TOML: {error}.") from None
        require(settings, f"recipe {source} is empty. `signbit recipes NAME` prints one to copy.")
        try:
            return Recipe().changed(**settings | changes)
        except SignbitError as error:
            raise SignbitError(f"recipe {source}: {error}") from None

    def changed(self, /, **changes: Any) -> "Recipe":
        """A copy with other values for some settings."""
        for key in changes:
            require(key in vars(self), f"there is no setting {key!r}.{_nearest(key, vars(self))}")
        return replace(self, **changes)

    def differences(self, earlier: Mapping[str, Any]) -> list[str]:
        """In words, each setting that bears on training and was different in `earlier`."""
        return [
            f"{key} was {earlier[key]!r} and is now {value!r}"
            for key, value in vars(self).items()
            if key != "description" and earlier.get(key, value) != value
        ]

    def rate_at(self, epoch: int, progress: float = 0.0) -> float:
        """The learning rate a share `progress` into an epoch, counting epochs from 0.

        As in the paper it changes once an epoch, except on the cosine schedule.
        """
        decay, elapsed = self.final_rate / self.rate, epoch / self.epochs
        if self.schedule == "geometric":
            return self.rate * decay**elapsed
        if self.schedule == "halving":
            stages = 1 + round(-math.log2(decay))
            return self.rate / 2 ** (epoch * stages // self.epochs)
        if self.schedule == "cosine":
            remaining = (1 + math.cos(math.pi * (elapsed + progress / self.epochs))) / 2
            return self.final_rate + (self.rate - self.final_rate) * remaining
        return self.rate


def names() -> list[str]:
    """The names of the built-in recipes."""
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def text_of(source: str | os.PathLike[str]) -> str:
    """The TOML text of a built-in recipe or a file."""
    path = BUILT_IN / f"{source}.toml" if source in names() else Path(source)
    try:
        require(
            path.is_file(),
            f"{str(source)!r} is neither a built-in recipe nor a file."
            f"{_nearest(str(source), names())} `signbit recipes` lists them.",
        )
        require(
            path.stat().st_size <= MAX_RECIPE_BYTES,
            f"{path} is too large for a recipe: the limit is {MAX_RECIPE_BYTES:,} bytes.",
        )
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SignbitError(f"recipe {path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SignbitError(f"cannot read recipe {path}: {error.strerror}.") from error


def parse_changes(assignments: Iterable[str]) -> dict[str, Any]:
    """Settings from `key=value` texts. A value is TOML, but words need no quotes."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = map(str.strip, assignment.partition("="))
        require(equals, f"expected key=value, such as epochs=20, not {assignment!r}.")
        default = vars(Recipe()).get(key)
        if isinstance(default, tuple):
            changes[key] = [_value(item) for item in text.strip("[]").split(",") if item.strip()]
        else:
            changes[key] = text.strip("\"'") if isinstance(default, str) else _value(text)
    return changes


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text.strip()


def _nearest(word: str, known: Collection[str]) -> str:
    (match,) = difflib.get_close_matches(word[:100].lower(), known, n=1, cutoff=0)
    return f" The nearest name is {match!r}."
