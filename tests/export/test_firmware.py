"""examples/firmware, built and run by its one command."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from toolchains import call

import signbit
from signbit.data.recordings import read_sound

ROOT = Path(__file__).parents[2]
RATE = 8000


@pytest.fixture
def heard(toolchain, tmp_path):
    """Each line that the firmware prints, as its time and its word."""
    toolchain("cortex-m4")

    def make(*settings):
        settings += f"PYTHON={sys.executable}", f"BUILD={tmp_path}"
        printed = call("make", "-s", "-C", "examples/firmware", *settings, folder=ROOT)
        lines = (line.split(" s  ") for line in printed.splitlines() if " s  " in line)
        return [(float(time), word) for time, word in lines]

    return make


def heard_by_python(path):
    model = signbit.load(ROOT / "pretrained/digits-audio.safetensors")
    reports = model.stream().push(np.pad(read_sound(path, RATE), (0, RATE)))
    return [(10 * each.position // RATE / 10, each.label) for each in reports]


def test_it_hears_its_own_voice(heard, missing, tmp_path):
    if not shutil.which("espeak-ng"):
        missing("espeak-ng")
    lines = heard()
    assert lines == heard_by_python(tmp_path / "spoken.wav")
    assert [word for _, word in lines] == list("31415")


def test_it_hears_a_person(heard, shared, tmp_path):
    clips = [read_sound(shared / f"data/digits/{digit}_theo_0.wav", RATE) for digit in range(10)]
    sound = np.concatenate([np.pad(clip, (RATE // 2, RATE - len(clip))) for clip in clips])
    soundfile.write(tmp_path / "person.wav", sound, RATE)
    lines = heard(f"SOUND={tmp_path}/person.wav")
    assert lines == heard_by_python(tmp_path / "person.wav")
    assert [word for _, word in lines] == list("0123456789")
