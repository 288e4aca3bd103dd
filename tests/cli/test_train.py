import json
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest
import torch
from toy_data import blobs, saved

from signbit import load
from signbit.cli import display
from signbit.demo import SAMPLE
from signbit.training import recipes


def test_eval_gives_the_accuracy_that_train_printed(run, tmp_path):
    data, out = saved(blobs((3, 8, 8)), tmp_path / "data.npz"), tmp_path / "[red]run"
    options = ["--epochs", 2, "--set", "width=0.1", "--set", "rate=1e-3"]
    status, printed, errors = run("train", "images", "--data", data, "--out", out, *options)
    assert (status, errors) == (0, "")
    assert "epoch 2/2" in printed and str(out) in printed and "\x1b" not in printed
    report = json.loads(run("eval", out / "model.safetensors", "--data", data, "--json")[1])
    assert printed.endswith(f"test accuracy {report['accuracy']:.2%}\n")


def test_sigterm_ends_the_command_with_a_checkpoint(tmp_path):
    data = saved(blobs((5,)), tmp_path / "data.npz")
    command = [sys.executable, "-m", "signbit", "train", "table", "--epochs=100000"]
    command += ["--data", data, "--out", tmp_path]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("epoch"))
        process.terminate()
        assert "--resume" in process.communicate(timeout=120)[1]
    assert process.returncode == 128 + signal.SIGTERM
    assert (tmp_path / "checkpoint.pt").exists()


def test_train_says_what_it_understood(run, tmp_path):
    rows = "".join(f"{n}\t1.20{n % 2}\t{n % 3}\t{'ab'[n // 20]}\n" for n in range(40))
    (tmp_path / "a.tsv").write_text("id\tmass\tage\tlabel\n" + rows)
    printed = run("train table --data a.tsv --out run --epochs 1 --decimal comma")[1]
    assert printed.splitlines()[0] == (
        "40 training samples of shape (2,), float32: 'mass', 'age'; 2 classes: 'a', 'b'; "
        "left out column 'id'"
    )


@pytest.mark.parametrize(
    ("options", "shape"),
    [("images", (1, 12, 9)), ("series", (9, 12)), ("series --layout NCL", (12, 9))],
)
def test_the_recipe_decides_the_layout_and_an_option_overrides_it(run, tmp_path, options, shape):
    saved(blobs((12, 9), "f4"), tmp_path / "a.npz")
    printed = run(f"train {options} --data a.npz --out run --epochs 1 --set width=0.1")[1]
    assert f"120 training and 60 test samples of shape {shape}" in printed
    assert load("run/model.safetensors").input_shape == shape


@pytest.mark.parametrize(
    ("data", "cause"), [("gone", "no such file"), (".", "holds no data"), ("a.csv", "--label")]
)
def test_wrong_data_is_refused_without_torch_and_leaves_nothing(tmp_path, data, cause):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    script = "import sys; sys.modules['torch'] = None; from signbit.cli import main; main()"
    command = [sys.executable, "-c", script, "train", "table", "--out", "run", "--data", data]
    assert cause in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert not (tmp_path / "run").exists()


def test_a_refusal_is_one_line(run, tmp_path):
    status, printed, errors = run("train", "table", "--out", tmp_path, "--set", "epoch=1")
    assert (status, printed, errors.count("\n")) == (1, "", 1)
    assert errors.startswith("error: ") and "'epochs'" in errors


def test_recipes_lists_and_prints(run):
    listing = run("recipes")[1]
    assert all(name in listing for name in recipes.names())
    assert run("recipes", "svhn-convnet")[1] == recipes.text_of("svhn-convnet")


def test_help_and_recipes_import_no_torch():
    script = "import sys; sys.modules['torch'] = None; from signbit.cli import main; main()"
    for argument in ("--help", "recipes"):
        assert b"train" in subprocess.check_output([sys.executable, "-c", script, argument])


def test_users_text_stays_text(capsys):
    display.say("[bold]:smile:\x1b[2J")
    display.table(["[/name]"], [["[bold]:smile:\x1b[2J"]])
    printed = capsys.readouterr().out
    assert printed.count(r"[bold]:smile:\x1b[2J") == 2 and "[/name]" in printed


def test_the_demo_reaches_94_percent(run, tmp_path, monkeypatch):
    threads = []
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    status, printed, _ = run("demo", "--out", tmp_path / "demo.safetensors")
    assert threads[-2:] == [1, torch.get_num_threads()]  # it times one, and restores the rest
    assert status == 0 and "agree on all 2,000" in printed and "speed-up" in printed
    report = json.loads(run("eval", tmp_path / "demo.safetensors", "--data", SAMPLE, "--json")[1])
    assert report["accuracy"] >= 0.94 and f"{report['accuracy']:.2%}" in printed
    assert SAMPLE.stat().st_size <= 2_000_000
