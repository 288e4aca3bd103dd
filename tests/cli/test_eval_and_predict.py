import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from data_files import (
    cifar_batches,
    picker,
    random_images,
    write_archive,
    write_files,
    write_idx,
    write_image,
)

NAMES = ["=1+1", "[red]x\x1b[2J", "a;@b"]


@pytest.fixture
def samples(tmp_path):
    picker((3,), 3, classes=NAMES).save(tmp_path / "model")
    np.savez(tmp_path / "a.npz", x=9 * np.eye(3)[[0, 1, 2, 2]], y=np.array(NAMES)[[0, 1, 2, 0]])


def test_eval_shows_accuracy_classes_and_confusion(run, samples):
    status, out, _ = run("eval model --data a.npz --threads 1")
    rows = [line.split() for line in out.splitlines()]
    assert status == 0 and "accuracy 75.00%: 3 of 4 samples" in out
    assert ["=1+1", "2", "50.00%", "100.00%"] in rows and ["0", "=1+1", "1", "0", "1"] in rows
    assert "[red]x" in out and "\x1b" not in out
    result = json.loads(run("eval model --data a.npz --json")[1])
    assert result["accuracy"] == 0.75 and result["classes"] == NAMES
    assert result["confusion"] == [[1, 0, 1], [0, 1, 0], [0, 0, 1]]


def test_eval_lists_mistakes_when_the_matrix_would_not_fit(run):
    picker((30,), 30).save("model")
    np.savez("a.npz", x=np.eye(30)[[7, 7, 3]], y=[29, 29, 3])
    assert ["29", "7", "2"] in [
        line.split() for line in run("eval model --data a.npz")[1].split("\n")
    ]


def test_predict_reports_a_bad_file_goes_on_and_fails(run, samples):
    status, out, errors = run("predict model gone.npy a.npz --json")
    assert status == 1 and "gone.npy" in errors
    assert json.loads(out)[1] == {"file": "a.npz", "row": 1, "class": NAMES[1], "scores": [0, 9, 0]}
    assert run("predict model gone.npy --json")[:2] == (1, "[]\n")
    status, out, _ = run("predict model a.npz")
    assert status == 0 and out.splitlines()[2].split() == ["a.npz", "0", "=1+1", "9"]


def test_names_in_csv_stay_text(run, samples, tmp_path):
    (tmp_path / "a.npz").rename("+a.npz")
    rows = list(csv.reader(run("predict model +a.npz --csv")[1].splitlines()))
    assert rows[:2] == [["file", "row", "class", "score"], ["'+a.npz", "0", "'=1+1", "9"]]
    assert rows[3][2] == "a;'@b"


def test_the_commands_need_only_the_core_dependencies(tmp_path):
    x, y = random_images(6, 3, 32, 32), np.arange(6)
    picker((1, 32, 32), 10).save(tmp_path / "grey")
    picker((3, 32, 32), 10).save(tmp_path / "colour")
    write_idx(tmp_path / "digits", x[:, 0], y, zipped=True)
    write_archive(tmp_path / "cifar.tar.gz", cifar_batches(x, y))
    write_image(tmp_path / "a.png", x[0, 0])
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "scipy", "pooch", "onnx", "matplotlib"]))
from signbit.cli import app
for line in sys.argv[1:]:
    app(line.split(), standalone_mode=False)
"""
    lines = ["eval grey --data digits", "eval colour --data cifar.tar.gz", "predict grey a.png"]
    out = subprocess.check_output([sys.executable, "-c", script, *lines], cwd=tmp_path, text=True)
    assert "of 6 test samples" in out and "of 1 test samples" in out and "a.png" in out


def test_spaces_and_joiners_in_names_are_kept(run, samples, tmp_path):
    name = "at 9.41\u202fAM\u3000\u0645\u200c\u06cc.npz"
    (tmp_path / "a.npz").rename(name)
    assert run("predict model --csv", name)[1].split("\n")[1].startswith(f"{name},0,")


def test_the_options_for_reading_reach_eval_and_predict(run, tmp_path):
    picker((2,), 2, None, ["x", "y"]).save("model")
    (tmp_path / "a.tsv").write_text("id\tb\tnote\tlabel\n950\t1.200\thi\tY\n")
    options = "--decimal comma --keep id --ignore note --json"
    assert json.loads(run(f"eval model --data a.tsv --case ignore {options}")[1])["accuracy"] == 1
    (answer,) = json.loads(run(f"predict model a.tsv --ignore label {options}")[1])
    assert answer["scores"] == [950, 1200]


@pytest.mark.parametrize("command", ["eval model --data in", "predict model in"])
def test_files_that_are_not_images_are_counted(run, tmp_path, command):
    picker((1, 4, 4), 2).save("model")
    write_image(tmp_path / "in/0/a.png", random_images(1, 4, 4)[0])
    (tmp_path / "in/0/b.dcm").write_bytes(bytes(200))
    status, _, errors = run(command)
    assert status == 0 and "left out 1 file" in errors and "b.dcm" in errors


@pytest.mark.parametrize(
    ("name", "start", "advice"),
    [
        ("a.h5", b"\x89HDF\r\n\x1a\n", "HDF5.*tf2onnx.*h5py"),
        ("a.XLS", b"\xd0\xcf", "spreadsheet.*CSV UTF-8"),
    ],
)
@pytest.mark.parametrize(
    "command",
    ["summary in/{}", "eval model --data in/{}", "eval model --data in", "predict model in/{}"],
)
def test_another_program_s_file_is_named_for_what_it_is(
    run, samples, tmp_path, command, name, start, advice
):
    write_files(tmp_path / "in", {name: start + bytes(100)})
    status, _, errors = run(command.format(name))
    assert status == 1 and re.search(f"{name}.*{advice}", errors)
