import numpy as np
import pytest
from data_files import picker, random_images, write_idx, write_image

from signbit import SignbitError, data
from signbit.evaluation import evaluate
from signbit.prediction import predict

X, Y = random_images(50, 28, 28), np.arange(50) % 3
PICKED = X[:, 0, :3].argmax(1)


def confusion(truth, predicted, count=3):
    pairs = list(zip(truth, predicted, strict=True))
    return [[pairs.count((row, column)) for column in range(count)] for row in range(count)]


@pytest.mark.parametrize("shape", [(1, 28, 28), (28, 28, 1), (28, 28), (784,)])
def test_a_model_without_names_is_matched_by_index_on_the_test_split_alone(tmp_path, shape):
    write_idx(tmp_path, X, Y, ["t10k"])
    (tmp_path / "train-images-idx3-ubyte").write_text("damaged")
    result = evaluate(picker(shape, 3), tmp_path)
    assert result.split == "test" and result.confusion.tolist() == confusion(Y, PICKED)
    assert result.accuracy == (Y == PICKED).mean()
    assert result.per_class()[1] == {
        "class": "1",
        "samples": 17,
        "accuracy": (PICKED[Y == 1] == 1).mean(),
        "recall": (PICKED[Y == 1] == 1).mean(),
        "precision": (Y[PICKED == 1] == 1).mean(),
    }


def test_classes_are_matched_by_name_whatever_their_order(tmp_path):
    model = picker((1, 28, 28), 3, classes=["pear", "apple", "fig"])
    for index in np.flatnonzero(Y != 1):
        write_image(tmp_path / model.classes[Y[index]] / f"{index}.png", X[index])
    result = evaluate(model, tmp_path)
    assert result.confusion.tolist() == confusion(Y[Y != 1], PICKED[Y != 1])
    assert result.per_class()[1]["accuracy"] is None
    with pytest.raises(SignbitError, match="cannot be matched in order"):
        evaluate(picker((1, 28, 28), 3), tmp_path)
    write_image(tmp_path / "plum/0.png", X[0])
    with pytest.raises(SignbitError, match="lacks: 'plum'"):
        evaluate(model, tmp_path)
    assert evaluate(picker((1, 28, 28), 3), tmp_path).classes == ("fig", "pear", "plum")


def test_numbers_are_names_to_a_model_named_by_numbers_and_indices_to_others(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.eye(3)[[0, 1]], y=[1, 2])
    assert evaluate(picker((3,), 3, None, "123"), path).accuracy == 1
    assert evaluate(picker((3,), 3, None, "abc"), path).commonest_mistakes(9) == [
        ("b", "a", 1),
        ("c", "b", 1),
    ]
    with pytest.raises(SignbitError, match="lacks: '2'"):
        evaluate(picker((3,), 2, None), path)


def test_a_model_of_clothes_is_not_scored_on_digits(shared):
    with pytest.raises(SignbitError, match="model lacks"):
        evaluate(picker((1, 28, 28), 10, classes=data.idx.GARMENTS), shared / "data/mnist")


def test_a_table_s_label_is_the_column_that_the_model_does_not_take(tmp_path):
    (path := tmp_path / "a.csv").write_text("kind;B;a\nfirst;1;2\nsecond;4;3\nfirst;6;5\n")
    model = picker((2,), 2, None, ["first", "second"], "ab")
    assert evaluate(model, path).confusion.tolist() == [[1, 1], [0, 1]]


def test_pixels_for_a_float_model_need_a_scale(tmp_path):
    model, path = picker((784,), 3, None), write_image(tmp_path / "a.png", X[0])
    with pytest.raises(SignbitError, match="--pixels 0 1"):
        evaluate(model, write_idx(tmp_path, X, Y))
    assert evaluate(model, tmp_path, pixels=(1, 0)).accuracy == (X[:, 0, :3].argmin(1) == Y).mean()
    pixels = X[0, 0, :3].astype(np.float32)
    assert np.array_equal(next(predict(model, [path], (0, 1))).scores, pixels / 255)
    assert np.array_equal(next(predict(model, [path], (0, 255))).scores, pixels)
    assert evaluate(picker((784,), 3), tmp_path, pixels=(0, 255)).accuracy == (Y == PICKED).mean()
    with pytest.raises(SignbitError, match="only for"):
        evaluate(picker((784,), 3), tmp_path, pixels=(0, 1))


def test_samples_of_another_shape_are_refused(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=random_images(3, 3, 4, 5), y=[0, 1, 2])
    for shape in [(60,), (3, 5, 4), (1, 4, 5)]:
        with pytest.raises(SignbitError, match=r"shape \(3, 4, 5\)"):
            evaluate(picker(shape, 3), path)
