"""The committed models have the accuracy that docs/results.md gives them."""

import os
from pathlib import Path

import pytest

import signbit
from signbit import data
from signbit.report.summary import summarize_file

PRETRAINED = Path(__file__).parents[1] / "pretrained"


@pytest.mark.parametrize("name", ["mnist", "fashion", "cifar10"])
def test_every_layer_is_binary_with_whole_sums(name):
    layers = summarize_file(PRETRAINED / f"{name}.safetensors").layers
    first, *others = (layer for layer in layers if layer.operands)
    assert first.operands == "byte x bit" and {layer.operands for layer in others} == {"bit x bit"}
    assert others[-1].exact


def test_the_residual_network_is_exact_from_end_to_end():
    assert summarize_file(PRETRAINED / "cifar10-resnet.safetensors").total.exact


def errors(name, dataset):
    model = signbit.load(PRETRAINED / f"{name}.safetensors")
    return (model.predict(dataset.test.x) != dataset.test.y).sum()


def test_mnist(shared):
    assert errors("mnist", data.official("mnist", shared / "data" / "mnist")) == 43


def test_fashion_mnist(missing):
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        missing("Debian's dataset-fashion-mnist")
    assert errors("fashion", data.official("fashion-mnist", folder)) == 720


@pytest.mark.parametrize(("name", "count"), [("cifar10", 912), ("cifar10-resnet", 1476)])
def test_cifar10(name, count):
    if not (folder := os.environ.get("SIGNBIT_CIFAR10")):
        pytest.skip("SIGNBIT_CIFAR10 does not name a folder with CIFAR-10")
    assert errors(name, data.official("cifar10", folder)) == count
