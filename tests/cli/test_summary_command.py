"""`signbit summary`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from signbit import Model, export, load
from signbit.cli import main
from signbit.graph import INPUT, Draft, Tensor, file, ops

MODEL = Path(__file__).parents[1] / "graph" / "version1.safetensors"


@pytest.fixture
def summary(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            main(["summary", *map(str, arguments)])
        assert exit.value.code == status
        return capsys.readouterr()

    return run


def test_the_printed_summary(summary, monkeypatch):
    monkeypatch.setattr(Model, "kernels", lambda model: {n.name: "any" for n in model.graph.nodes})
    lines = [line.rstrip() for line in summary(MODEL).out.splitlines()]
    assert lines == Path(__file__).with_name("summary.txt").read_text("utf-8").splitlines()
    assert max(map(len, lines)) <= 80


def test_json_needs_no_torch():
    code = "import sys; sys.modules['torch'] = None; from signbit.cli import main; main()"
    output = subprocess.check_output([sys.executable, "-c", code, "summary", MODEL, "--json"])
    found = json.loads(output)
    assert found["file_bytes"] == MODEL.stat().st_size
    assert found["total"]["weight_bits"] == 90 + 45 + 120 * 32
    assert found["layers"][0]["exact"] and not found["total"]["exact"]
    assert "not a measurement" in found["energy_assumptions"]


def test_a_name_stays_text_in_a_model_with_no_weights(summary, tmp_path):
    draft = Draft(Tensor((3,)))
    file.save(draft.finish(draft.add("[red]\x1b[2J", ops.Clamp(0.0), INPUT)), tmp_path / "net")
    assert r"[red]\x1b[2J" in summary(tmp_path / "net").out


def test_a_missing_file(summary, tmp_path):
    assert "cannot read" in summary(tmp_path / "absent", status=1).err


def test_a_target_shows_what_export_would(summary, tmp_path):
    needs = export.write(load(MODEL), "stm32f411", tmp_path).footprint
    found = json.loads(summary(MODEL, "--target", "stm32f411", "--json").out)
    assert (found["flash"], found["ram"]) == (needs.flash, needs.ram)
    assert f"about {found['instructions']:,} instr" in summary(MODEL, "--target", "cortex-m4").out
    assert "instructions" not in summary(MODEL, "--target", "wasm").out
    assert "nearest name is 'cortex-m4'" in summary(MODEL, "--target", "kortex-m4", status=1).err
    assert "needs --target" in summary(MODEL, "--float-abi", "soft", status=1).err
