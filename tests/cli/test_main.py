"""The command as a whole."""

import os
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from random_graphs import random_graph, random_input

from signbit import Model


def test_a_name_that_the_terminal_cannot_show_is_spelt_out(tmp_path):
    graph = random_graph(3, modern=False)
    classes = tuple(f"café{number}" for number in range(graph.output.size))
    Model(replace(graph, classes=classes)).save(tmp_path / "net.safetensors")
    np.save(tmp_path / "x.npy", random_input(graph, 2))
    command = [sys.executable, "-m", "signbit", "predict", "net.safetensors", "x.npy"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert b"caf\\xe9" in run.stdout


def test_the_version_is_the_package_s(run):
    with (Path(__file__).parents[2] / "pyproject.toml").open("rb") as file:
        version = tomllib.load(file)["project"]["version"]
    assert run("--version")[:2] == (0, f"signbit {version}\n")


@pytest.mark.parametrize("given", ["run", "run/checkpoint.pt"])
def test_a_run_s_folder_or_checkpoint_leads_to_its_model(run, tmp_path, given):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/checkpoint.pt").write_bytes(b"PK\x03\x04" + bytes(100))
    status, _, errors = run(f"summary {given}")
    assert status == 1 and "model.safetensors" in errors
