"""The command as a whole."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from data_files import picker, write_image
from random_graphs import random_graph, random_input

from signbit import Model


def test_a_name_that_the_terminal_cannot_show_is_spelt_out(tmp_path):
    graph = random_graph(3, modern=False)
    classes = tuple(f"café{number}" for number in range(graph.output.size))
    Model(graph.labelled(classes)).save(tmp_path / "net.safetensors")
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


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("form", [[], ["--csv"], ["--json"]])
def test_a_full_disk_on_standard_output_is_one_line(tmp_path, form):
    picker((2,), 2).save(tmp_path / "model")
    np.save(tmp_path / "x.npy", np.eye(2))
    command = [sys.executable, "-m", "signbit", "predict", "model", "x.npy", *form]
    with Path("/dev/full").open("w") as full:
        run = subprocess.run(command, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True)
    assert run.returncode == 1
    assert run.stderr == "error: cannot write the output: No space left on device.\n"


@pytest.mark.parametrize("place", ["signbit.api.load", "PIL.ImageOps.exif_transpose"])
def test_running_out_of_memory_is_named(run, tmp_path, monkeypatch, place):
    picker((1, 4, 4), 2).save("model")
    write_image(tmp_path / "a.png", np.zeros((4, 4), np.uint8))
    monkeypatch.setattr(place, lambda *_, **__: np.empty(2**60, np.uint8))
    status, _, errors = run("predict model a.png")
    assert status == 1 and "out of memory" in errors and "damaged" not in errors
