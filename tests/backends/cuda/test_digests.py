"""The command that shows whether the benchmark's kernels are still those that ran on hardware."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
ROW = "MLP-4096, batch 1, 1-bit"


def digests(*options, source=ROOT / "src"):
    command = [sys.executable, ROOT / "benchmarks" / "ptx_digests.py", "--only", ROW, *options]
    environment = os.environ | {"PYTHONPATH": str(source)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    path = tmp_path_factory.mktemp("digests") / "record.json"
    digests("--save", path).check_returncode()
    return path


def test_only_a_kernel_whose_code_changed_has_another_digest(record, tmp_path):
    shutil.copytree(ROOT / "src", tmp_path, dirs_exist_ok=True)
    kernels = tmp_path / "signbit" / "backends" / "cuda" / "kernels.py"
    source = kernels.read_text()
    for old, new in [
        ("\n@triton.jit", "\n\n# moved down\n@triton.jit"),
        ("_window_sums", "_renamed"),
        ("def product(", "def another_name("),
        ("values += tl.load", "values -= tl.load"),  # only the last layer stores floats
    ]:
        assert old in source
        source = source.replace(old, new)
    kernels.write_text(source + "\nproduct = another_name\n")

    result = digests("--against", record, source=tmp_path)
    assert result.returncode == 1 and ROW in result.stderr
    lines = result.stdout.splitlines()[1:]
    assert ["not in the record" in line for line in lines] == [False, False, True]
    assert [line.split()[0] for line in lines[:2]] == json.loads(record.read_text())["digests"][
        ROW
    ][:2]
