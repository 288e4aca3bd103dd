"""Folders of a sensor's recordings become windows."""

import json
from dataclasses import replace

import numpy as np
import pytest
from data_files import picker

from signbit import Model, SignbitError, data
from signbit.evaluation import evaluate
from signbit.prediction import predict


def readings(steps, seed=0):
    return np.random.default_rng(seed).integers(-99, 99, (steps, 2)).astype(np.float32) / 4


def as_csv(*takes, header="x,y\n"):
    return header + "\n".join("".join(f"{x},{y}\n" for x, y in take) for take in takes)


def as_json(steps):
    sensors = [{"name": name, "units": "g"} for name in "xy"]
    return json.dumps({"payload": {"sensors": sensors, "values": steps.tolist()}})


A, B, C = (readings(10, seed) for seed in range(3))


@pytest.fixture
def read(tmp_path):
    def read(files, **options):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return data.read(tmp_path, kind="series", **options)

    return read


@pytest.mark.parametrize(
    "files",
    [
        {"flex.csv": as_csv(A, B), "punch.csv": as_csv(C), "README.txt": "Two gestures"},
        {"flex.csv": as_csv(A) + as_csv(B), "punch.csv": as_csv(C)},
        {"flex.csv": as_csv(A, B).replace("\n", "\r\r\n"), "punch.csv": as_csv(C)},
        {"flex.1a.csv": as_csv(A), "flex.2b.csv": as_csv(B), "punch.3c.csv": as_csv(C)},
        {"flex/1.csv": as_csv(A), "flex/2.json": as_json(B), "punch/day/1.txt": as_csv(C)},
        {"flex.csv": as_csv(A, B), "punch.csv": as_csv(C[:, ::-1], header="Y,X\n")},
        {"flex.csv": as_csv(A, B), "punch.csv": as_csv(C).replace(",", ";").replace(".", ",")},
    ],
)
def test_layouts_give_the_same_windows(read, files):
    dataset = read(files)
    np.testing.assert_array_equal(dataset.train.x, [A.T, B.T, C.T])
    assert dataset.train.y.tolist() == [0, 0, 1] and dataset.train.x.dtype == np.float32
    assert (dataset.classes, dataset.columns, dataset.table) == (("flex", "punch"), ("x", "y"), ())


def test_other_splits_take_the_training_split_s_window(read):
    files = {"training/a.1.json": as_json(A), "training/b.1.json": as_json(B)}
    dataset = read(files | {"testing/b.2.json": as_json(np.concatenate([B, C]))})
    np.testing.assert_array_equal(dataset.test.x, [B.T, C.T])
    assert dataset.test.y.tolist() == [1, 1]


def test_clocks_counters_labels_and_text_are_no_channels(read):
    def logged(steps, label):
        rows = (f"{n % 7},{n * 10},{x},{y},{label},left\n" for n, (x, y) in enumerate(steps))
        return "Time (ms),n,x,y,activity,hand\n" + "".join(rows)

    files = {"a.csv": logged(A, 1), "b.csv": logged(B, 2)}
    dataset = read(files)
    np.testing.assert_array_equal(dataset.train.x, [A.T, B.T])
    assert dataset.notes == ("left out column 'Time (ms)', 'n', 'activity', 'hand'",)
    assert read(files, options=data.ReadOptions(keep="n", ignore="x")).columns == ("n", "y")


def test_takes_are_cut_and_padded_to_the_window(read):
    long = readings(24)
    dataset = read({"a.csv": as_csv(long), "b.csv": as_csv(B[:8], C[:4])}, shape=(2, 10))
    padded = B[[0, *range(8), 7]]
    np.testing.assert_array_equal(dataset.train.x, [long[1:11].T, long[13:23].T, padded.T])
    assert dataset.notes == ("left out takes of under half a window: 1",)


def test_long_recordings_with_no_header_or_labels(read):
    files = {f"fan{n}.csv": as_csv(readings(400, n), header="") for n in range(2)}
    dataset = read(files, task="anomaly")
    assert dataset.train.x.shape == (6, 2, 128) and not dataset.train.y.any()
    assert "--set shape=2,STEPS" in dataset.summary()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a1.csv": as_csv(A), "a2.csv": as_csv(B)}, "could count recordings or name classes"),
        ({"b.csv": as_csv(B, header="x,z\n")}, "Give every recording the same columns"),
        ({"b.csv": as_csv(B) + "1.5\n"}, r"b\.csv: row 12, column 'y': the value is missing"),
        ({"b.csv": as_csv(B[:3])}, "no take of 'b' fills half a window of 10 steps"),
        ({"b.json": '{"x": 1}'}, r"b\.json: it is not a recording in Edge Impulse's JSON"),
        ({"b.txt": "Recorded\nat home\n"}, r"b\.txt: it has no column of numbers"),
    ],
)
def test_what_is_unclear_is_refused(read, files, message):
    with pytest.raises(SignbitError, match=message):
        read({"a.csv": as_csv(A)} | files)


def test_a_folder_round_the_classes_is_pointed_out(read):
    with pytest.raises(SignbitError, match=r"If \S+unpacked holds the classes, give that"):
        read({"unpacked/a.csv": as_csv(A), "unpacked/b.csv": as_csv(B)})


def test_a_file_a_split_still_has_a_sample_in_each_row(read):
    rows = "x,y,label\n1,2,a\n3,4,b\n"
    assert read({"train.csv": rows, "test.csv": rows}).train.x.shape == (2, 2)


def test_eval_and_predict_read_as_training_does(read, tmp_path):
    graph = picker((2, 10), 2, None, classes="ab").with_sliding(stride=2).graph
    model = Model(replace(graph, inputs=(replace(graph.inputs[0], labels=("x", "y")),)))
    falls, rises = A.copy(), A.copy()
    falls[:2, 0], rises[:2, 0] = (1, 0), (0, 1)  # the scores are the first two steps of x
    swapped = as_csv(rises[:, ::-1], header="y,x\n")
    read({"a.csv": as_csv(falls, falls[:9]), "b.csv": swapped, "b.2.json": as_json(rises)})
    assert evaluate(model, tmp_path).correct == 4
    found = [(each.file.name, each.row, each.label) for each in predict(model, [tmp_path])]
    assert found == [("a.csv", 2, "a"), ("a.csv", 13, "a"), ("b.2.json", 2, "b"), ("b.csv", 2, "b")]
