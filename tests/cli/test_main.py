"""The command as a whole process."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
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
