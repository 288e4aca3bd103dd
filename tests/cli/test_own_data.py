"""Each kind of data, from raw files through `train` to `eval` and `predict`."""

import json

import numpy as np
import pytest
import scipy.io
from data_files import cifar_batches, write_archive, write_idx, write_image

from signbit import load
from signbit.cli import app

Y = np.arange(120) % 3
NAMES = np.array(["low", "mid", "top"])


def noisy(*shape):
    """Bytes that show their class by which third of the first axis is bright."""
    x = np.random.default_rng(0).integers(0, 30, (len(Y), *shape), dtype=np.uint8)
    x[np.arange(shape[0]) * 3 // shape[0] == Y[:, None]] += 200
    return x


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line):
        assert not app(line.split(), standalone_mode=False)
        return capsys.readouterr().out

    return command


def check(run, training, data, files, truth):
    """`predict` gets the answers that `eval` counts, and most are right."""
    run(f"train {training} --data {data} --out run --epochs 8 --device cpu")
    result = json.loads(run(f"eval run/model.safetensors --data {data} --json"))
    answers = json.loads(run(f"predict run/model.safetensors {files} --json"))
    hits = [answer["class"] == str(name) for answer, name in zip(answers, truth, strict=True)]
    assert result["samples"] == len(hits) and result["correct"] == sum(hits) >= 0.75 * len(hits)


def test_images(run, tmp_path):
    for index, pixels in enumerate(noisy(12, 12, 3)):
        stored = [pixels, pixels[:, :9, 0], pixels.repeat(2, 0), pixels[..., 0] * np.uint16(257)]
        split, suffix = "test" if index < 24 else "train", ["png", "JPG", "jpeg", "PNG"][index % 4]
        write_image(tmp_path / f"in/{split}/{NAMES[Y[index]]}/{index}.{suffix}", stored[index % 4])
    check(run, "images", "in", "in/test", NAMES.repeat(8))


def test_channels_last_series(run):
    x = noisy(32, 2) / 1000 - 40
    np.savez("in.npz", x_train=x[24:], y_train=Y[24:] + 1, x_test=x[:24], y_test=Y[:24] + 1)
    check(run, "series", "in.npz", "in.npz", Y[:24] + 1)
    assert load("run/model.safetensors").input_shape == (2, 32)


def test_feature_vectors(run):
    np.save("x.npy", noisy(5) * 1e4)
    np.save("y.npy", NAMES[Y])
    check(run, "table", "x.npy", "x.npy", NAMES[Y])


def test_a_table(run, tmp_path):
    rows = list(zip(*(noisy(3) * [0.125, -2.5, 1000]).T, NAMES[Y], strict=True))
    saved = "".join(f"{a};{name};{b};{c}\r\n".replace(".", ",") for a, b, c, name in rows)
    (tmp_path / "in.csv").write_bytes(f"\ufeffSurvey;;;\r\n\r\na;kind;b;c\r\n{saved}".encode())
    new = "".join(f"{c},{b},?,{a}\n" for a, b, c, _ in rows)
    (tmp_path / "new.csv").write_text(f"C,B,note,A\n{new}")
    check(run, "table --label kind", "in.csv", "new.csv", NAMES[Y])


def test_idx(run, tmp_path):
    write_idx(tmp_path / "in", noisy(8, 8), Y, zipped=True)
    np.save("x.npy", noisy(8, 8))
    check(run, "images", "in", "x.npy", Y)


def test_cifar(run, tmp_path):
    x = noisy(32, 32, 3)
    write_archive(tmp_path / "in.tar.gz", cifar_batches(x.transpose(0, 3, 1, 2), Y))
    np.save("x.npy", x[100:])
    names = np.array(["airplane", "automobile", "bird"])
    check(run, "images --set width=0.25", "in.tar.gz", "x.npy", names[Y[100:]])


def test_svhn(run):
    x = noisy(32, 32, 3)
    for name, rows in (("test", slice(24)), ("train", slice(24, 60)), ("extra", slice(60, 120))):
        labels = np.where(Y == 0, 10, Y)[rows, None]
        scipy.io.savemat(f"{name}_32x32.mat", {"X": np.moveaxis(x[rows], 0, -1), "y": labels})
    np.save("x.npy", x[:24])
    check(run, "images --set width=0.25", ".", "x.npy", Y[:24])
