"""The committed models have the accuracy that docs/results.md gives them."""

from pathlib import Path

import signbit
from signbit import data

PRETRAINED = Path(__file__).parents[1] / "pretrained"


def errors(name, dataset):
    model = signbit.load(PRETRAINED / f"{name}.safetensors")
    assert all(weights.dtype == "int8" for weights in model.weights().values())
    return (model.predict(dataset.test.x) != dataset.test.y).sum()


def test_mnist(shared):
    assert errors("mnist", data.official("mnist", shared / "data" / "mnist")) == 43


def test_fashion_mnist(missing):
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        missing("Debian's dataset-fashion-mnist")
    assert errors("fashion", data.official("fashion-mnist", folder)) == 720
