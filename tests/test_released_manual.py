"""A program that follows the manual of signbit 0.1.0 keeps working."""

import pkgutil
import re
from pathlib import Path

import pytest
import typer

from signbit.cli import app

EXAMPLES = Path(__file__).with_name("released_examples.md").read_text("utf-8")
PAGES = dict(page.split("\n", 1) for page in EXAMPLES.split("\n## ")[1:])
NAMES = {
    "signbit": "Model SignbitError binarize freeze load",
    "signbit.data": "Dataset Split official read read_image",
    "signbit.evaluation": "evaluate",
    "signbit.export": "write",
    "signbit.graph": "reference",
    "signbit.models": "birealnet convnet float_twin mlp",
    "signbit.nn": "ApproxSign Quantize Sign SquaredHingeLoss plain_pytorch sign",
    "signbit.onnx": "read to_proto write",
    "signbit.optim": "Adam Bop ShiftAdaMax",
    "signbit.prediction": "predict",
    "signbit.training": "Interrupted Learner Recipe distillation_loss train",
}
OPTIONS = {
    "demo": "--out",
    "recipes": "",
    "train": "--out --data --label --epochs --set --device --resume --overwrite",
    "eval": "--data --label --pixels --json --device --threads",
    "predict": "--csv --json --pixels --device --threads",
    "summary": "--json",
    "export": "--target --out --name --float-abi --flash --ram",
    "bench": "--batch --threads --train --profile --device --seconds --json",
}


@pytest.mark.parametrize("page", PAGES)
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in re.findall(r"^```python\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE):
        exec(compile(example, page, "exec"), names)
    assert len(names) > 2


@pytest.mark.parametrize("module", NAMES)
def test_names_are_where_they_were(module):
    for name in NAMES[module].split():
        assert pkgutil.resolve_name(f"{module}.{name}")


@pytest.mark.parametrize("name", OPTIONS)
def test_commands_have_their_options(name):
    command = typer.main.get_command(app).commands[name]
    assert {option for each in command.params for option in each.opts} >= {*OPTIONS[name].split()}
