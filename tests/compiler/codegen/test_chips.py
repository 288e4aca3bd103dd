"""Chips' names give the core and float ABI that their makers' SDKs compile for."""

import re
from pathlib import Path

import pytest

from signbit import SignbitError
from signbit.compiler.codegen.chips import NAMES, Chip, find_chip
from signbit.compiler.codegen.targets import DEVICES


@pytest.mark.parametrize(
    ("name", "device", "float_abi"),
    [
        ("cortex-m0plus", "cortex-m0", "soft"),
        ("Cortex-M0+", "cortex-m0", "soft"),
        ("cortex-m3", "cortex-m3", "soft"),
        ("cortex-m33", "cortex-m33", "hard"),
        ("rp2040", "cortex-m0", "soft"),
        ("RP2350", "cortex-m33", "softfp"),
        ("nRF52840", "cortex-m4", "hard"),
        ("nrf52810", "cortex-m4", "soft"),
        ("stm32f4", "cortex-m4", "hard"),
        ("STM32F103C8T6", "cortex-m3", "soft"),
        ("esp32", "c", ""),
        ("esp32c3", "riscv32", "soft"),
        ("ESP32-P4", "riscv32", "hard"),
        ("x86_64", "x86-64", "hard"),
    ],
)
def test_names(name, device, float_abi):
    assert find_chip(name) == Chip(device, float_abi)


def test_a_float_abi_can_be_chosen_where_the_chip_has_an_fpu():
    assert not find_chip("nrf52840", "soft").target.has_fpu
    assert find_chip("riscv32", "hard").target.has_fpu
    for name in ("esp32-c3", "nrf52810", "rp2040"):
        with pytest.raises(SignbitError, match=r"no float ABI 'hard'\. Choose from: soft\."):
            find_chip(name, "hard")


@pytest.mark.parametrize(
    ("name", "nearest"),
    [("rp2400", "rp2040"), ("nrf5284", "nrf52840"), ("cortx-m4", "cortex-m4"), ("onxx", "onnx")],
)
def test_an_unknown_name_gets_the_nearest(name, nearest):
    with pytest.raises(SignbitError, match=f"no target '{name}'.*nearest name is '{nearest}'"):
        find_chip(name, others=("onnx",))


def test_the_manual_lists_every_chip_rightly():
    page = (Path(__file__).parents[3] / "docs/projects.md").read_text("utf-8")
    listed = {}
    for names, device, abi in re.findall(r"^\| (`.*`) \| `([\w-]+)` \| (.*)\|$", page, re.M):
        listed |= dict.fromkeys(re.findall(r"[\w-]+", names), Chip(device, abi.strip(" `")))
    assert listed == {name: find_chip(name) for name in NAMES if name not in DEVICES}
