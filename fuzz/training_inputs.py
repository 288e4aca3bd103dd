"""The targets of parsers.py for what steers a run: recipes, budgets and checkpoints."""

import math

from signbit.training import Budget
from signbit.training.recipes.recipe import BUILT_IN, Recipe, parse_changes

_LINES = "conv 8 kernel=2 stride=2,unit 16 input_bits=ternary,depthwise pool=3,average,dense 4"


def recipe(content, folder):
    (folder / "recipe.toml").write_bytes(content)
    loaded = Recipe.load(folder / "recipe.toml")
    for task in ("classification", "regression", "anomaly"):
        assert 0 < loaded.for_task(task).rate_at(0, 0.5) < math.inf
    assert 0 < loaded.rate_at(loaded.epochs - 1, 0.5) < math.inf


def recipe_seeds(folder):
    return [path.read_bytes() for path in BUILT_IN.glob("*.toml")]


def settings(content, folder):
    """Each line is what follows a --set."""
    changed = Recipe.load("table", **parse_changes(as_arguments(content)))
    assert Recipe.stored(changed.settings()) == changed


def settings_seeds(folder):
    lines = (f"{key}={value}" for key, value in Recipe().settings().items())
    return [line.replace("(", "[").replace(")", "]").encode() for line in lines]


def layers(content, folder):
    """Whatever lines a recipe accepts must give a network that runs, or be refused."""
    import torch

    from signbit.training.networks import _stack

    recipe = Recipe(**parse_changes([f"layers={content.decode(errors='replace')}"]))
    for shape in (3, 9, 6), (2, 7), (5,):
        with torch.device("meta"):
            assert _stack(recipe, shape, 3)(torch.zeros(2, *shape)).shape == (2, 3)


def layers_seeds(folder):
    return [_LINES.encode(), b"depthwise kernel=4,conv 3 pool=2,output weight_bits=4", b"dense 9"]


def budget(content, folder):
    """The lines are a target, flash, RAM, instructions and a float ABI."""
    target, *others = as_arguments(content)[:5]
    assert all(type(most) is int and most >= 0 for most in Budget(target, *others).limits.values())


def budget_seeds(folder):
    return [b"cortex-m4\n32K\n1.5 KiB\n1M\nhard", b"rp2040\n32768", b"wasm\n2gb\n8kB"]


def checkpoint(content, folder):
    """Damage must be refused, and never change what is read."""
    from signbit.training.checkpoint import load

    (folder / "checkpoint.pt").write_bytes(content)
    assert repr(load(folder / "checkpoint.pt")) == repr({"signbit_checkpoint": 1} | _state())


def checkpoint_seeds(folder):
    from signbit.training.checkpoint import save

    save(_state(), folder / "seed.pt")
    return [(folder / "seed.pt").read_bytes()]


def _state():
    import torch

    return {"weights": {"a": torch.arange(9.0)}, "history": [{"loss": 0.5}]}


def as_arguments(content):
    return content.decode(errors="surrogateescape").split("\n")
