import tracemalloc

import numpy as np
import pytest
from data_files import picker, random_images, write_image

from signbit import SignbitError, data
from signbit.data import ReadOptions, storage
from signbit.prediction import predict


def scores(model, *paths):
    return [result.scores.tolist() for result in predict(model, paths)]


@pytest.mark.parametrize("shape", [(1, 5, 7), (3, 5, 7), (5, 7, 3)])
def test_an_image_reaches_the_model_as_it_did_in_training(tmp_path, shape):
    for index, name in enumerate(["a/0.png", "a/1.jpg", "b/2.png", "b/3.png"]):
        size = [(9, 4), (40, 50, 3), (20, 11, 4), (5, 7, 3)][index]
        write_image(tmp_path / name, random_images(1, *size, seed=index)[0])
    seen = data.read(tmp_path, shape=shape).train.x.reshape(4, -1)
    assert scores(picker(shape, seen.shape[1]), tmp_path) == seen.tolist()


def test_columns_are_matched_by_name_and_others_ignored(tmp_path):
    (path := tmp_path / "a.csv").write_text("New rows\nid;b;a\n\nx1;1,5;2\nx2;4;3\n")
    results = predict(picker((2,), 2, None, ["yes", "no"], "ab"), [path])
    assert [(each.row, each.label, each.scores.tolist()) for each in results] == [
        (4, "yes", [2, 1.5]),
        (5, "no", [3, 4]),
    ]
    (error,) = predict(picker((2,), 2, None, columns="ac"), [path])
    assert "no column 'c'" in str(error)
    path.write_text("id;b;a\nx1;1;2\nx2;4;3\nTotal;5;5\n")
    (error,) = predict(picker((2,), 2, None, columns="ab"), [path])
    assert "row 4" in str(error) and "summary" in str(error)


@pytest.mark.parametrize("text", ["1.5,2\n3,4\n", "p,q\n1.5,2\n3,4\n", "1,5;2\n3;4\n"])
def test_a_model_without_column_names_takes_them_in_order(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert scores(picker((2,), 2, None), tmp_path / "a.csv") == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize("shape", [(4,), (2, 9), (1, 4, 5), (3, 4, 5)])
def test_arrays_hold_one_sample_or_many_with_channels_first_or_last(tmp_path, shape):
    x = random_images(2, *shape)
    model, expected = picker(shape, x[0].size), x.reshape(2, -1).tolist()
    last = np.moveaxis(x, 1, -1)
    for array, count in [(x, 2), (x[:1], 1), (x[0], 1), (last, 2), (last[0], 1)]:
        np.save(tmp_path / "a.npy", array)
        assert scores(model, tmp_path / "a.npy") == expected[:count]
    np.savez(tmp_path / "a.npz", x_train=x[:1], x_test=x, y_test=[0, 1])
    assert scores(model, tmp_path / "a.npz") == expected


def test_each_unusable_file_is_reported_in_its_turn(tmp_path):
    good = write_image(tmp_path / "good.png", random_images(1, 4, 4)[0])
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.png").write_text("text")
    np.save(tmp_path / "fractions.npy", np.full((1, 4, 4), 0.5))
    np.save(tmp_path / "shape.npy", np.zeros(5))
    bad = ["gone.png", "empty", "text.png", "fractions.npy", "shape.npy"]
    *errors, last = predict(picker((1, 4, 4), 2), [*(tmp_path / name for name in bad), good])
    for name, error in zip(bad, errors, strict=True):
        assert isinstance(error, SignbitError) and name in str(error)
    assert last.file == good


def test_an_image_is_refused_by_a_model_of_tables_or_series(tmp_path):
    path = write_image(tmp_path / "a.png", random_images(1, 4, 4)[0])
    for model, cause in [
        (picker((4,), 2, columns="abcd"), "table"),
        (picker((6, 99), 2), "not images"),
    ]:
        assert cause in str(next(predict(model, [path])))


def test_a_table_of_just_one_window_gets_its_answer(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n1,4\n2,5\n3,6\n")
    model = picker((2, 3), 6).with_sliding(stride=1, smoothing=0)
    assert scores(model, path) == [[1, 2, 3, 4, 5, 6]]


def test_a_boolean_image_is_black_and_white_only_to_a_model_of_bytes(tmp_path):
    np.save(path := tmp_path / "a.npy", np.eye(2, dtype=bool))
    assert scores(picker((1, 2, 2), 4), path) == [[255, 0, 0, 255]]
    assert scores(picker((1, 2, 2), 4, None), path) == [[1, 0, 0, 1]]


def test_a_layout_applies_as_in_training(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=random_images(2, 3, 3), y=[0, 1])
    options = ReadOptions(layout="NLC")
    seen = data.read(path, options=options).train.x.reshape(2, -1)
    results = predict(picker((3, 3), 9), [path], options=options)
    assert [each.scores.tolist() for each in results] == seen.tolist()


def test_memory_does_not_grow_with_the_scores(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_BYTES", 2**18)
    model, rows, classes = picker((2,), 2000), 4000, 2000
    np.save(tmp_path / "a.npy", random_images(rows, 2))
    model(random_images(2, 2))  # compiled before memory is traced
    tracemalloc.start()
    count = sum(each.scores.size for each in predict(model, [tmp_path / "a.npy"]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == rows * classes and peak < 4 * count / 10
