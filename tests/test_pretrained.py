"""The committed models have the accuracy that docs/results.md gives them."""

import os
from pathlib import Path

import numpy as np
import pytest
from sound_models import as_rows, streamed
from toolchains import TOOLCHAINS

import signbit
from signbit import data, export
from signbit.report.summary import summarize_file

PRETRAINED = Path(__file__).parents[1] / "pretrained"


@pytest.mark.parametrize("name", ["mnist", "fashion", "cifar10"])
def test_every_layer_is_binary_with_whole_sums(name):
    layers = summarize_file(PRETRAINED / f"{name}.safetensors").layers
    first, *others = (layer for layer in layers if layer.operands)
    assert first.operands == "byte x bit" and {layer.operands for layer in others} == {"bit x bit"}
    assert others[-1].exact


@pytest.mark.parametrize("name", ["cifar10-2bit", "cifar10-resnet", "cifar10-tiny"])
def test_the_residual_networks_are_exact_from_end_to_end(name):
    assert summarize_file(PRETRAINED / f"{name}.safetensors").total.exact


def test_the_tiny_network_fits_its_budget():
    needs = export.measure(signbit.load(PRETRAINED / "cifar10-tiny.safetensors"), "cortex-m4")
    assert needs.flash <= 64 * 1024 and needs.ram <= 32 * 1024 and needs.instructions <= 12e6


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


@pytest.mark.parametrize(
    ("name", "count"),
    [("cifar10", 912), ("cifar10-2bit", 980), ("cifar10-resnet", 1476), ("cifar10-tiny", 1297)],
)
def test_cifar10(name, count):
    if not (folder := os.environ.get("SIGNBIT_CIFAR10")):
        pytest.skip("SIGNBIT_CIFAR10 does not name a folder with CIFAR-10")
    assert errors(name, data.official("cifar10", folder)) == count


def test_spoken_digits_in_noise_on_the_host_and_a_cortex_m4(shared, missing, tmp_path):
    model = signbit.load(PRETRAINED / "digits-audio.safetensors")
    files = sorted((shared / "data" / "digits").glob("*.wav"))
    words = [np.pad(data.read_sound(file, 8000), 3000) for file in files]
    speech, ends = np.concatenate(words), np.cumsum([len(word) for word in words])
    noise = np.random.default_rng(0).normal(0, 30, len(speech))
    sound = (speech + noise).clip(-32768, 32767).astype(np.int16)
    reports = model.stream().push(np.pad(sound, (0, 8000)))
    said = [files[ends.searchsorted(each.position)] for each in reports]
    assert [each.label for each in reports] == [file.name[0] for file in said]
    assert (len(files), len(said), len(set(said))) == (60, 59, 59)

    some, m4 = sound[:60_000], TOOLCHAINS["cortex-m4"].require(missing)
    assert streamed(m4, model.graph, some, tmp_path) == as_rows(model.stream().push(some))


def test_spoken_digits_hear_no_word_in_ten_minutes_of_silence_and_noise():
    random = np.random.default_rng(0)
    levels = np.tile([0, 1, 30, 300, 3000], 24).repeat(5 * 8000)
    sound = (random.standard_normal(len(levels), np.float32) * levels).astype(np.int16)
    assert signbit.load(PRETRAINED / "digits-audio.safetensors").stream().push(sound) == []
