"""Which task labels choose, and what regression and anomaly detection make of them."""

from dataclasses import replace

import numpy as np
import pytest
from data_files import random_images, write_image

from signbit import SignbitError, data
from signbit.columns import Column
from signbit.data import ReadOptions, sources
from signbit.data.dataset import Wanted

COUNTS = np.random.default_rng(0).poisson(300, 200)


@pytest.fixture(params=["table", "arrays"])
def read(request, tmp_path):
    def write_and_read(labels, **settings):
        if request.param == "arrays":
            np.savez(path := tmp_path / "a.npz", x=np.zeros((len(labels), 1)), y=labels)
        else:
            (path := tmp_path / "a.csv").write_text(
                "a,label\n" + "".join(f"0,{y}\n" for y in labels)
            )
        return data.read(path, **settings)

    return write_and_read


def test_fractions_choose_regression(read):
    dataset = read([1.5, -2, 300])
    assert dataset.task == "regression" and dataset.train.y.tolist() == [[1.5], [-2], [300]]
    assert read([1.0, 2.0, 7.0]).classes == ("1", "2", "7")


def test_many_whole_numbers_need_a_task_unless_they_number_classes(read):
    with pytest.raises(SignbitError, match=r"task=regression or --set task=classification"):
        read(COUNTS)
    assert read(COUNTS, task="regression").train.y[:, 0].tolist() == COUNTS.tolist()
    assert len(read(COUNTS, task="classification").classes) == len(set(COUNTS))
    assert len(read(np.arange(200) % 40).classes) == 40


def test_regression_refuses_words_and_gaps(read):
    with pytest.raises(SignbitError, match="'tall'"):
        read(["1.5", "tall"], task="regression")
    with pytest.raises(SignbitError, match=r"row 3.*missing|y\[1\] is nan"):
        read([1.5, np.nan, 2])


def test_several_targets(tmp_path):
    (path := tmp_path / "a.csv").write_text("heat;a;cold\n1,5;0;2\n3;1;4\n")
    dataset = data.read(path, ["cold", "heat"])
    assert dataset.classes == ("cold", "heat") and dataset.train.y.tolist() == [[2, 1.5], [4, 3]]
    np.savez(path := tmp_path / "a.npz", x=[0, 1], y=dataset.train.y, target_names=["cold", "heat"])
    assert data.read(path).classes == ("cold", "heat")


def test_a_summary_row_is_refused_whichever_column_names_it(tmp_path):
    (path := tmp_path / "a.csv").write_text("town,label\nAyr,1.5\nEly,2\nTotal,3.5\n")
    with pytest.raises(SignbitError, match="row 4, column 'town': 'Total' looks like a summary"):
        data.read(path)


def test_folders_may_name_measurements_or_be_absent(tmp_path):
    for name in ("1.5", "20"):
        write_image(tmp_path / name / "a.png", random_images(1, 4, 4)[0])
    assert data.read(tmp_path, task="regression").train.y.tolist() == [[1.5], [20]]
    assert data.read(tmp_path / "20", task="anomaly").train.y.tolist() == [0]


@pytest.mark.parametrize(
    ("labels", "normal", "flags"),
    [
        ([0, 1, 0], [], [0, 1, 0]),
        (["crack", "OK", "rust"], [], [1, 0, 1]),
        (["walk", "walk"], [], [0, 0]),
        (["walk", "run", "fall"], ["Walk", "run"], [0, 0, 1]),
        ([0, 1, 0], ["1"], [1, 0, 1]),
    ],
)
def test_which_classes_are_normal(read, labels, normal, flags):
    dataset = read(labels, task="anomaly", options=ReadOptions(normal=normal))
    assert dataset.train.y.tolist() == flags


def test_doubt_about_what_is_normal_is_refused(read):
    with pytest.raises(SignbitError, match="say with --normal"):
        read([0, 1, 2], task="anomaly")
    with pytest.raises(SignbitError, match="--normal names 'x'"):
        read([0, 1], task="anomaly", options=ReadOptions(normal=["x"]))


@pytest.mark.parametrize("training", [{}, {"y_train": [0, 2]}])
def test_a_test_split_shows_what_is_new(tmp_path, training):
    np.savez(tmp_path / "a.npz", x_train=[5, 6], x_test=[7, 8], y_test=[1, 0], **training)
    dataset = data.read(tmp_path / "a.npz", task="anomaly")
    assert dataset.train.y.tolist() == [0, 0] and dataset.test.y.tolist() == [1, 0]


@pytest.mark.parametrize(
    "text", ["1.5,2\n3,4\n", "Pump 3, east\na;b\n1,5;2\n3;4\n", "a,b,c\n1.5,2,\n3,4,\n"]
)
def test_a_table_of_normal_samples_needs_no_labels(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert data.read(tmp_path / "a.csv", task="anomaly").train.x.tolist() == [[1.5, 2], [3, 4]]


def test_a_split_of_anomalies_alone_keeps_the_meaning_of_its_flags(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=[5, 6], y_train=[1, 0], x_test=[7, 8], y_test=[0, 0])
    dataset = data.read(tmp_path / "a.npz", task="anomaly", options=ReadOptions(normal=["1"]))
    assert dataset.train.y.tolist() == [0, 1] and dataset.test.y.tolist() == [1, 1]


def test_a_column_that_training_left_out_is_not_taken_for_labels(tmp_path):
    (path := tmp_path / "a.csv").write_text("step,a\n" + "".join(f"{n},1\n" for n in range(30)))
    detector = Wanted(columns=(Column("a"),), task="anomaly")
    assert sources.read_test(path, detector)[1].classes == ("normal",)
    with pytest.raises(SignbitError, match="name the column of labels"):
        sources.read_test(path, replace(detector, classes=("price",), task="regression"))


def test_a_detector_asks_whether_a_constant_column_holds_labels(tmp_path):
    (path := tmp_path / "a.csv").write_text("site,a\nnorth,1\nnorth,2\n")
    detector = Wanted(columns=(Column("a"),), task="anomaly")
    with pytest.raises(SignbitError, match="--label, or if it has none, --ignore 'site'"):
        sources.read_test(path, detector)
    told = replace(detector, options=ReadOptions(ignore=["site"]))
    assert sources.read_test(path, told)[1].classes == ("normal",)
