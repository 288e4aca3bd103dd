"""From a user's raw files, through training, to a prediction and a C bundle that agree."""

import json

import numpy as np
import pytest
from data_files import write_image
from PIL import Image

import signbit

CLASSES = np.array(["high", "low", "mid"])
LABELS = np.arange(90) % 3


def image_folder(folder, rng):
    for number, label in enumerate(LABELS):
        pixels = rng.integers(0, 120, (12, 10, 3), dtype=np.uint8)
        pixels[..., label] += 130
        write_image(folder / "data" / CLASSES[label] / f"{number}.png", pixels)
    samples = [f"data/{CLASSES[LABELS[number]]}/{number}.png" for number in range(9)]
    raw = np.stack([Image.open(folder / sample) for sample in samples]).transpose(0, 3, 1, 2)
    return "images --data data", samples, raw


def arrays(folder, rng):
    x = rng.normal(size=(len(LABELS), 3, 40)) + 3 * np.eye(3)[LABELS, :, None]
    x = (x * [[1], [50], [0.01]] + [[0], [1000], [-3]]).astype(np.float32)
    np.savez(folder / "data.npz", x=x, y=CLASSES[LABELS])
    np.save(folder / "new.npy", x[:9])
    return "series --data data.npz", ["new.npy"], x[:9]


def table(folder, rng):
    x = np.round((rng.normal(size=(len(LABELS), 3)) + 5 * np.eye(3)[LABELS]) * [1, 900, 0.1], 3)
    rows = [f"{a},{CLASSES[label]},{b},{c}" for (a, b, c), label in zip(x, LABELS, strict=True)]
    (folder / "data.csv").write_text("\n".join(["a,kind,b,c", *rows]))
    (folder / "new.csv").write_text("\n".join(["c,a,b", *(f"{c},{a},{b}" for a, b, c in x[:9])]))
    return "table --data data.csv --label kind", ["new.csv"], x[:9].astype(np.float32)


@pytest.mark.parametrize("write_data", [image_folder, arrays, table])
def test_prediction_and_bundle_agree_on_raw_values(run, toolchain, tmp_path, write_data):
    tools = toolchain("c")
    source, samples, raw = write_data(tmp_path, np.random.default_rng(0))
    assert run(f"train {source} --out run --epochs 12 --device cpu")[0] == 0
    predictions = json.loads(run("predict run/model.safetensors --json", *samples)[1])
    assert run("export run/model.safetensors --target c --out bundle")[0] == 0

    scores = tools.scores(tmp_path / "bundle", {"net": raw})["net"]
    np.testing.assert_array_equal(scores, [each["scores"] for each in predictions])
    assert [each["class"] for each in predictions] == CLASSES[scores.argmax(1)].tolist()
    assert (scores.argmax(1) == LABELS[:9]).mean() > 0.75
    assert all(f'"{name}"' in (tmp_path / "bundle/net.h").read_text() for name in CLASSES)


def test_the_smartwatch_model_fits_32k_of_flash(run, toolchain, shared, tmp_path):
    tools, data = toolchain("cortex-m4"), shared / "data" / "watch.npz"
    assert run("train series --out run --epochs 1 --device cpu --data", data)[0] == 0
    assert run("export run/model.safetensors --target cortex-m4 --flash 32000 --out bundle")[0] == 0
    model = signbit.load("run/model.safetensors")
    with np.load(data) as watch:
        x = watch["x_test"][::40].astype(np.float32)
    np.testing.assert_array_equal(tools.scores(tmp_path / "bundle", {"net": x})["net"], model(x))
