"""What make asks pip to install. Nothing here uses the network."""

import ctypes
import os
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
CPU_BUILD = ["--find-links", "https://download.pytorch.org/whl/cpu/torch/"]


@pytest.fixture
def torch_options(monkeypatch, capsys):
    """Run the script on a made-up machine, whose pip has no settings but those that a test adds."""
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)

    def run(system="linux", libraries=()):
        def load(name):
            if name not in libraries:
                raise OSError(name)

        with monkeypatch.context() as machine:
            machine.setattr(sys, "platform", system)
            machine.setattr(ctypes, "CDLL", load)
            runpy.run_path(str(ROOT / "scripts/torch_options.py"), run_name="__main__")
        return capsys.readouterr().out.split()

    return run


def test_only_linux_without_a_driver_takes_the_cpu_build(torch_options):
    assert torch_options() == CPU_BUILD
    assert torch_options(libraries=["libcuda.so.1"]) == []
    assert torch_options(system="darwin") == []


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("PIP_INDEX_URL", "file:///mirror", []),
        ("PIP_EXTRA_INDEX_URL", "file:///mirror", []),
        ("PIP_FIND_LINKS", "/wheels", []),
        ("PIP_NO_INDEX", "1", []),
        ("PIP_FIND_LINKS", "", CPU_BUILD),
        ("PIP_DEFAULT_TIMEOUT", "60", CPU_BUILD),
    ],
)
def test_sources_in_the_environment_are_kept(torch_options, monkeypatch, variable, value, expected):
    monkeypatch.setenv(variable, value)
    assert torch_options() == expected


@pytest.mark.parametrize("section", ["global", "install"])
def test_sources_in_a_file_are_kept(torch_options, monkeypatch, tmp_path, section):
    (tmp_path / "pip.conf").write_text(f"[{section}]\nindex-url = file:///mirror\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert torch_options() == []


def test_every_dependency_has_a_floor_and_a_pin_in_its_range():
    def versions(text):
        return dict(line.split("==") for line in text.splitlines() if not line.startswith("#"))

    script = ROOT / "scripts/lowest_versions.py"
    floors = versions(subprocess.check_output([sys.executable, script], text=True))
    pins = versions((ROOT / "constraints.txt").read_text("utf-8"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for group in [project["dependencies"], *project["optional-dependencies"].values()]:
        for needed in map(Requirement, group):
            if needed.name != project["name"]:
                assert f">={floors[needed.name]}" in map(str, needed.specifier)
                assert pins[needed.name] in needed.specifier
