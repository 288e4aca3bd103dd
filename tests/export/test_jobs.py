"""Each job from raw files, through `train`, `eval` and `predict`, to a Cortex-M4."""

import json
import re
from datetime import date

import numpy as np
import pytest
from toolchains import call
from workbooks import write_workbook

import signbit

QUICK = "--out run --epochs 3 --set epoch_steps=20 --device cpu"
MODEL = "run/model.safetensors"
WALLS = {"brick": 40, "wood": 0, 'odd */ "one"': 20, None: 10}


def printed(run, line):
    status, out, errors = run(line)
    assert status == 0, errors
    return json.loads(out) if "--json" in line else out


def on_m4(run, toolchain, folder, x):
    printed(run, f"export {MODEL} --target cortex-m4 --out bundle")
    return toolchain("cortex-m4").scores(folder / "bundle", {"net": x})["net"]


def as_the_header_says(header, row):
    """The inputs for a row, by the steps that a bundle's header lists."""
    empty = re.search(r"#define NET_EMPTY_ROW \{(.*?)\}", header, re.DOTALL)[1]
    x = [float(value) for value in re.sub(r"[\\f]", "", empty).split(",")]
    for at, name, category in re.findall(r'input\[(\d+)\] = 1 if "(.*?)" is "(.*?)"', header):
        x[int(at)] = row[name] == category.encode().decode("unicode_escape")
    for at, name, flag in re.findall(r'input\[(\d+)\] = "(.*?)"(?:, and input\[(\d+)\])?', header):
        if row[name] is not None:
            x[int(at)] = row[name]
            if flag:
                x[int(flag)] = 0
    return x


@pytest.mark.parametrize("name", ["houses.xlsx", "houses.ods"])
def test_regression_on_a_workbook(run, toolchain, tmp_path, name):
    random, rows = np.random.default_rng(0), []
    for number in range(120):
        area, walls = round(random.uniform(30, 90), 1), list(WALLS)[number % 4]
        is_known = number % 5
        price = 1000 * (area if is_known else 20) + 500 * WALLS[walls] + 0.5
        row = {"sold": date(2024, 1, 1 + number % 28), "area": area if is_known else None}
        rows.append(row | {"walls": walls, "note": f"sale no. {number}", "price": price})
    write_workbook(tmp_path / name, Sales=[list(rows[0]), *(row.values() for row in rows)])
    out = printed(run, f"train table --data {name} --label price {QUICK}")
    assert "'sold' (dates), column 'note' (free text)" in out and "validation RMSE" in out

    result = printed(run, f"eval {MODEL} --data {name} --json --plot fit.png")
    answers = printed(run, f"predict {MODEL} {name} --json")
    prices = np.float32([answer["values"]["price"] for answer in answers])
    errors = prices - [row["price"] for row in rows]
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2))) and result["rmse"] < 4000
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert printed(run, f"predict {MODEL} {name} --csv").startswith("file,row,price\n")

    printed(run, f"export {MODEL} --target c --out c")
    header = (tmp_path / "c/net.h").read_text()
    x = np.float32([as_the_header_says(header, row) for row in rows[:20]])
    np.testing.assert_array_equal(on_m4(run, toolchain, tmp_path, x)[:, 0], prices[:20])

    printed(run, f"export {MODEL} --target onnx --out onnx")
    again = printed(run, f"eval onnx/net.onnx --data {name} --json")
    assert again["rmse"] == pytest.approx(result["rmse"], 0.01)


def test_anomalies_in_series(run, toolchain, tmp_path):
    x = np.random.default_rng(0).normal(size=(160, 2, 48)).astype(np.float32)
    x[150:, 1] = x[150:, 1].cumsum(1) / 3
    np.save("normal.npy", x[:140])
    np.savez("new.npz", x=x[140:], y=["good"] * 10 + ["worn"] * 10)
    printed(run, f"train series --data normal.npy --set task=anomaly {QUICK}")
    result = printed(run, f"eval {MODEL} --data new.npz --json")
    answers = printed(run, f"predict {MODEL} new.npz --json")
    alarms = [answer["class"] == "anomaly" for answer in answers]
    assert result["auc"] > 0.95 and result["recall"] == np.mean(alarms[10:]) > 0.7
    assert "AUC" in printed(run, f"eval {MODEL} --data new.npz")

    scores = on_m4(run, toolchain, tmp_path, x[140:])[:, 0]
    np.testing.assert_allclose(scores, [answer["score"] for answer in answers], 1e-5)
    assert (scores > 1).tolist() == alarms
    assert "#define NET_THRESHOLD 1.0f" in (tmp_path / "bundle/net.h").read_text()

    printed(run, f"export {MODEL} --target wasm --out web")
    samples = x[140:].reshape(20, -1).tolist()
    (tmp_path / "web/try.mjs").write_text(
        'const model = await (await import("./net.mjs")).load();\n'
        f"console.log(JSON.stringify({samples}.map(x => model.predict(x))));"
    )
    assert (
        json.loads(call(*toolchain("wasm").emulator, "try.mjs", folder=tmp_path / "web")) == alarms
    )


def test_a_rare_class_in_a_table(run, toolchain, tmp_path):
    y = np.arange(400) % 20 == 0
    x = np.round(np.random.default_rng(0).normal(size=(400, 2)) + 2 * y[:, None], 2)
    rows = (f"1 May 2024,{a},{b},{label}\n" for (a, b), label in zip(x, y, strict=True))
    (tmp_path / "a.csv").write_text("day,a,b,failed\n" + "".join(rows))
    out = printed(run, f"train table --data a.csv --label failed {QUICK}")
    assert all(word in out for word in ("recall", "precision", "balanced accuracy", "AUC"))
    result = printed(run, f"eval {MODEL} --data a.csv --json --plot confusion.png")
    assert (tmp_path / "confusion.png").read_bytes().startswith(b"\x89PNG")
    assert result["balanced_accuracy"] > 0.85 and result["auc"] > 0.9
    x = x[:21].astype(np.float32)
    np.testing.assert_array_equal(on_m4(run, toolchain, tmp_path, x), signbit.load(MODEL)(x))
