"""A recipe: every choice of a training run, read from a short TOML file and checked."""

import difflib
import math
import os
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta

from signbit.errors import SignbitError, require
from signbit.graph.ports import TASKS
from signbit.graph.stream import BANDS, RATES
from signbit.training.recipes.layers import MAX_KERNEL, MAX_WIDTH, parse_layers

BUILT_IN = Path(__file__).parent
# Before a built-in recipe changes, it is copied here as NAME.NUMBER.toml, so that its runs resume.
FORMER = BUILT_IN / "former"
# What runs did before each of these settings existed. For any other, that is its default.
BEFORE_IT_EXISTED = {"kind": "", "task": "classification", "balance": False}
# A residual unit has one form, which these settings cannot change.
_NOT_FOR_UNITS = (
    *("convs_per_stage", "kernel", "dense", "signs", "weight_signs", "gradient", "offsets"),
    *("channel_scale", "batch_norm", "initial", "input_dropout", "dropout"),
)
# A trained start changes these, unless the user has set them.
FINE_TUNING = {"epochs": 15, "rate": 2e-3, "final_rate": 1e-5}
MAX_RECIPE_BYTES = 2**16
MAX_LAYERS = 100


def _whole(low: int, high: int) -> Meta:
    return Meta(ge=low, le=high, description=f"a whole number from {low} to {high:,}")


def _number(low: float, high: float) -> Meta:
    return Meta(ge=low, le=high, description=f"a number from {low:g} to {high:g}")


Text = Annotated[str, Meta(description="text")]
Switch = Annotated[bool, Meta(description="true or false")]
Share = Annotated[float, _number(0, 1)]
Betas = Annotated[
    tuple[Share, Share], Meta(description="two numbers from 0 to 1, such as [0.9, 0.999]")
]
Bits = Annotated[
    Literal[1, 2, 3, 4, 5, 6, 7, 8, "ternary"], Meta(description="1 to 8, or 'ternary'")
]
Sizes = Annotated[
    tuple[Annotated[int, _whole(1, MAX_WIDTH)], ...],
    Meta(
        max_length=MAX_LAYERS, description=f"a list of sizes from 1 to {MAX_WIDTH:,}, like [3, 8]"
    ),
]
Lines = Annotated[
    tuple[str, ...],
    Meta(max_length=MAX_LAYERS, description='a list of lines, like ["conv 16 pool=2", "dense 64"]'),
]


@dataclass(frozen=True)
class Recipe:
    """The settings of a run. docs/training.md explains each. Making an invalid one raises.

    >>> Recipe.load("mnist-mlp", epochs=2)
    >>> Recipe(dense=(256, 256), schedule="cosine")
    """

    description: Text = ""

    task: Literal["", "classification", "regression", "anomaly"] = ""
    balance: Switch = True
    false_alarms: Annotated[float, _number(1e-6, 0.5)] = 0.01

    dataset: Literal["", "mnist", "fashion-mnist", "cifar10", "svhn"] = ""
    kind: Literal["", "images", "series", "audio"] = ""
    shape: Sizes = ()
    validation: Annotated[float, _number(0, 0.9)] = 0.1
    holdout: Literal["stratified", "last"] = "stratified"

    sample_rate: Annotated[int, _whole(0, RATES[1])] = 0
    seconds: Annotated[float, _number(0.1, 10)] = 0.96
    bands: Annotated[int, _whole(*BANDS)] = 20

    contrast: Literal["", "global", "local"] = ""
    whiten: Annotated[float, _number(0, 100)] = 0.0

    start: Text = ""
    learning_layers: Annotated[int, _whole(0, 10**4)] = 4

    stages: Sizes = ()
    convs_per_stage: Annotated[int, _whole(1, MAX_LAYERS)] = 2
    units: Sizes = ()
    kernel: Annotated[int, _whole(1, MAX_KERNEL)] = 3
    dense: Sizes = ()
    layers: Lines = ()
    width: Annotated[float, _number(0.001, 64)] = 1.0
    binary: Switch = True
    weight_bits: Bits = 1
    input_bits: Bits = 1
    end_bits: Bits = 1
    signs: Literal["deterministic", "stochastic"] = "deterministic"
    weight_signs: Literal["deterministic", "stochastic"] = "deterministic"
    gradient: Literal["masked", "unmasked", "approx-sign"] = "masked"
    offsets: Switch = False
    channel_scale: Switch = False
    batch_norm: Literal["ordinary", "shift"] = "ordinary"
    initial: Literal["theano", "torch7"] = "theano"
    input_dropout: Annotated[float, _number(0, 0.95)] = 0.0
    dropout: Annotated[float, _number(0, 0.95)] = 0.0

    epochs: Annotated[int, _whole(1, 10**6)] = 10
    epoch_steps: Annotated[int, _whole(1, 10**4)] = 1
    batch: Annotated[int, _whole(2, 10**6)] = 100
    seed: Annotated[int, _whole(0, 2**32 - 1)] = 0
    optimizer: Literal["adam", "muon", "shift-adamax", "bop"] = "adam"
    betas: Betas = (0.9, 0.999)
    round_scale: Switch = False
    latent_scale: Annotated[float, _number(0, 1e4)] = 0.0
    clip_all: Switch = False
    settle: Share = 1.0
    adaptivity: Annotated[float, _number(1e-12, 1)] = 1e-4
    threshold: Share = 1e-8
    rate: Annotated[float, _number(1e-12, 1e3)] = 3e-3
    final_rate: Annotated[float, _number(1e-12, 1e3)] = 3e-6
    schedule: Literal["geometric", "halving", "cosine", "constant"] = "geometric"

    loss: Literal["squared-hinge", "cross-entropy"] = "squared-hinge"
    label_smoothing: Annotated[float, _number(0, 0.9)] = 0.0
    teacher: Text = ""
    teacher_share: Share = 0.9
    temperature: Annotated[float, _number(0.01, 100)] = 1.0

    crop: Annotated[int, _whole(0, MAX_WIDTH)] = 0
    flip: Switch = False
    rotate: Annotated[float, _number(0, 180)] = 0.0
    zoom: Annotated[float, _number(0, 0.9)] = 0.0
    gain: Annotated[float, _number(0, 0.9)] = 0.0
    erase: Annotated[int, _whole(0, MAX_WIDTH)] = 0
    shift: Annotated[float, _number(0, 0.25)] = 0.1
    loudness: Annotated[float, _number(0, 60)] = 15.0
    noise: Share = 0.75

    # Not a setting: for each one that a built-in recipe chose, what its former editions chose.
    _inherited: Mapping[str, list[Any]] = field(default_factory=dict, compare=False, repr=False)
    # Nor is this: for a task, the settings that the file's table of that name changes.
    _by_task: Mapping[str, Mapping[str, Any]] = field(
        default_factory=dict, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        for key, value in self.settings().items():
            object.__setattr__(self, key, _checked(key, value, Recipe.__annotations__[key]))
        require(
            self.loss == "cross-entropy" or not self.label_smoothing,
            'label_smoothing needs loss = "cross-entropy".',
        )
        require(
            self.kind != "audio" or not self.shape,
            "sound takes its shape from seconds, bands and sample_rate. Remove shape.",
        )
        require(
            self.binary or self.optimizer != "bop",
            'Bop flips binary weights, and binary = false leaves none. Set optimizer = "adam".',
        )
        require(
            not self.units or len(self.units) == len(self.stages),
            f"units must have a number for each of the {len(self.stages)} stages, or be empty.",
        )
        layers = parse_layers(self.layers)
        for key in "stages", "dense":
            require(
                not (self.layers and getattr(self, key)),
                f"layers lists the whole network. Remove {key}, or set {key} = [].",
            )
        require(
            self.task != "anomaly" or not (self.stages or any(each.slides for each in layers)),
            "an anomaly detector has dense layers only. Set stages = [], and list no convolution.",
        )
        for key in _NOT_FOR_UNITS:
            require(
                not self.units or getattr(self, key) == getattr(Recipe, key),
                f"{key} has no effect on residual units. Remove it, or set units = [].",
            )
        require(
            not (self.latent_scale and self.round_scale),
            "round_scale rounds the Glorot scale, which latent_scale replaces. Set only one.",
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
            tables = {task: settings.pop(task) for task in TASKS if task in settings}
            for task, table in tables.items():
                require(isinstance(table, dict), f"{task} must be a table, such as [{task}].")
                Recipe().changed(**settings | table)  # so that a fault in it is reported now
            if source in names():
                recipe = Recipe(**settings, _inherited=_former_values(source), _by_task=tables)
                return recipe.changed(**changes)
            # A file may be valid only with the changes, which its tables then yield to as well.
            recipe = Recipe().changed(**settings | changes)
            return replace(recipe, _by_task=tables).changed(**changes)
        except SignbitError as error:
            raise SignbitError(f"recipe {source}: {error}") from None

    @staticmethod
    def stored(settings: Mapping[str, Any]) -> "Recipe":
        """The recipe of a checkpoint, which may be older than some settings."""
        return Recipe().changed(**{**BEFORE_IT_EXISTED, **settings})

    def settings(self) -> dict[str, Any]:
        """Each setting's value, by its name."""
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def changed(self, /, **changes: Any) -> "Recipe":
        """A copy with other values for some settings."""
        known = self.settings()
        for key in changes:
            require(key in known, f"there is no setting {key!r}.{_nearest(key, known)}")
        if changes.get("start") and not self.start:
            # The rates of fine-tuning were chosen for Adam.
            tuning = FINE_TUNING | ({"optimizer": "adam"} if self.optimizer == "muon" else {})
            changes = {k: v for k, v in tuning.items() if k in self._inherited} | changes

        def unchanged(values: Mapping[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in values.items() if key not in changes}

        tables = {task: unchanged(table) for task, table in self._by_task.items()}
        return replace(self, **changes, _inherited=unchanged(self._inherited), _by_task=tables)

    def for_task(self, task: str) -> "Recipe":
        """The recipe with its settings for a task, but for those that have been `changed`."""
        chosen = self.changed(**{**self._by_task.get(task, {}), "task": task})
        return replace(chosen, _inherited=self._inherited)  # the user has changed no more

    def differences(self, stored: Mapping[str, Any]) -> list[str]:
        """In words, each setting that the user has changed since a checkpoint `stored` its own."""
        earlier, defaults, found = Recipe.stored(stored).settings(), Recipe().settings(), []
        for key, now in self.settings().items():
            if key in stored:
                is_as_before = earlier[key] in self._inherited.get(key, ())
            else:  # nobody could set it then
                is_as_before = key in self._inherited or now == defaults[key]
            if earlier[key] != now and not is_as_before and key != "description":
                found.append(f"{key} was {earlier[key]!r} and is now {now!r}")
        return found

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
        default = Recipe().settings().get(key)
        if isinstance(default, tuple):
            changes[key] = [_value(item) for item in text.strip("[]").split(",") if item.strip()]
        else:
            changes[key] = text.strip("\"'") if isinstance(default, str) else _value(text)
    return changes


def _former_values(name: object) -> dict[str, list[Any]]:
    """Each setting's values in the former editions of a built-in recipe, for any task."""
    editions = []
    for path in FORMER.glob(f"{name}.*"):
        settings = tomllib.loads(text_of(path))
        tables = [settings.pop(task, {}) for task in TASKS]
        editions += [Recipe.stored(settings | table) for table in tables]
    return {key: [getattr(each, key) for each in editions] for key in Recipe().settings()}


def _checked(key: str, value: object, kind: Any) -> Any:
    """`value` as the setting's type, which is a `Literal` or has a description."""
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError):
        parts = get_args(kind)
        is_choice = get_origin(kind) is Literal
        wanted = "one of " + ", ".join(map(repr, parts)) if is_choice else parts[1].description
        raise SignbitError(f"{key} must be {wanted}, not {value!r}.") from None


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text.strip()


def _nearest(word: str, known: Collection[str]) -> str:
    (match,) = difflib.get_close_matches(word[:100].lower(), known, n=1, cutoff=0)
    return f" The nearest name is {match!r}."
