"""Damaged and oversized files, and external data."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import Sketch
from random_graphs import random_graph

from signbit import SignbitError
from signbit.graph import file, reference
from signbit.onnx import read, to_proto

WEIGHTS = np.arange(6, dtype=np.float32).reshape(3, 2)


def with_external_weights(folder, **entries):
    s = Sketch(3)
    s.MatMul("x", WEIGHTS)
    model = s.model()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    return folder / "net.onnx"


def test_external_data_as_onnx_saves_it(tmp_path):
    model, path = to_proto(random_graph(0)), tmp_path / "split.onnx"
    onnx.save(model, tmp_path / "whole.onnx")
    onnx.save(model, path, save_as_external_data=True, location="split.data", size_threshold=0)
    assert file.to_bytes(read(path)) == file.to_bytes(read(tmp_path / "whole.onnx"))


def test_external_data_in_a_subfolder_of_a_linked_folder(tmp_path):
    with_external_weights(tmp_path / "real", location="data/w")
    (tmp_path / "real/data").mkdir()
    WEIGHTS.tofile(tmp_path / "real/data/w")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert (reference.run(read(tmp_path / "link/net.onnx"), np.eye(3)) == WEIGHTS).all()


@pytest.mark.parametrize("location", ["../secret", "{}/secret", "link", "up/secret", "{}/model/w"])
def test_external_data_stays_in_the_models_folder(location, tmp_path):
    path = with_external_weights(tmp_path / "model", location=location.format(tmp_path))
    WEIGHTS.tofile(tmp_path / "secret")
    WEIGHTS.tofile(tmp_path / "model/w")
    (tmp_path / "model/link").symlink_to(tmp_path / "secret")
    (tmp_path / "model/up").symlink_to(tmp_path)
    with pytest.raises(SignbitError, match="outside the model's folder"):
        read(path)


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ({"location": "gone"}, "'gone' is missing"),
        ({"location": "folder"}, "not a file"),
        ({"location": "w", "offset": 4}, "truncated"),
        ({"location": "w", "offset": -4}, "truncated"),
        ({"location": "w", "length": 2**60}, "truncated"),
        ({"location": "w", "offset": "four"}, "tensor 'constant_0'"),
        ({"location": "w\0"}, "tensor 'constant_0'"),
    ],
)
def test_bad_external_data(entries, reason, tmp_path):
    WEIGHTS.tofile(tmp_path / "w")
    (tmp_path / "folder").mkdir()
    with pytest.raises(SignbitError, match=reason):
        read(with_external_weights(tmp_path, **entries))


def doubled(s, x, times=40):
    for _ in range(times):
        x = s.Concat(x, x, axis=0)
    return x


def lying_tensor(s):
    name = s.constant([1.0])
    s.graph.initializer[-1].dims[:] = [2**40]
    return name


def many_copies(s):
    x = s.ConstantOfShape([2**19])
    for _ in range(1000):
        x = s.Neg(x)
    return x


@pytest.mark.parametrize(
    "bomb",
    [
        lambda s: s.ConstantOfShape([2**20, 2**20]),
        lambda s: s.Expand(1.0, [2**20, 2**20]),
        lambda s: s.Add(s.ConstantOfShape([2**18, 1]), s.ConstantOfShape([2**18])),
        lambda s: s.Gather(s.ConstantOfShape([1, 2**18]), s.Expand([0], [2**18])),
        lambda s: doubled(s, [1.0]),
        lying_tensor,
        many_copies,
    ],
)
def test_a_small_file_cannot_take_much_memory(bomb, imported):
    s = Sketch(3)
    s.Add("x", bomb(s))
    tracemalloc.start()
    try:
        with pytest.raises(SignbitError, match="limit on memory"):
            imported(s.model())
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("channels", "signs"), [(2**20, 1), (1, 1000)])
def test_a_small_file_cannot_take_long_to_fold(channels, signs, imported):
    s, x = Sketch(channels), "x"
    for _ in range(1000):
        x = s.Relu(x)
    s.Concat(*(s.BipolarQuant(x, 1.0) for _ in range(signs)), axis=1)
    with pytest.raises(SignbitError, match="steps of folding"):
        imported(s.model())


@pytest.mark.parametrize(
    ("sketch", "reason"),
    [
        (Sketch(2**26), "limit on memory"),
        (Sketch(2**20, 2**20), "past the limit"),
        (Sketch(3, "height"), "fixed length"),
        (Sketch(), "batch first"),
        (Sketch(3, dtype=onnx.TensorProto.DOUBLE), "DOUBLE"),
        (Sketch(3, opset=6), "opset 7"),
    ],
)
def test_unusable_declarations(sketch, reason, imported):
    sketch.Neg("x")
    with pytest.raises(SignbitError, match=reason):
        imported(sketch.model())


@pytest.mark.parametrize("text", ["{", '"abc"', "[1, 2, 3]", '["a"]', "[" * 10**5], ids=range(5))
def test_bad_class_names(text, imported):
    s = Sketch(3)
    s.Neg("x")
    model = s.model()
    helper.set_model_props(model, {"signbit.classes": text})
    with pytest.raises(SignbitError, match="names"):
        imported(model)


def test_what_is_not_a_model(tmp_path):
    whole, path = to_proto(random_graph(3)).SerializeToString(), tmp_path / "net.onnx"
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    for contents in (b"", pointer, whole[:20], whole[: len(whole) // 2], whole[:-1]):
        path.write_bytes(contents)
        with pytest.raises(SignbitError, match="not an ONNX file"):
            read(path)
    for other in (tmp_path, tmp_path / "gone.onnx"):
        with pytest.raises(SignbitError, match=other.name):
            read(other)


def test_a_sign_cannot_search_both_sides_of_many_falling_slopes(imported):
    s, x = Sketch(4), "x"
    for _ in range(20):
        x = s.LeakyRelu(x, alpha=-0.5)
    s.BipolarQuant(x, 1.0)
    with pytest.raises(SignbitError, match="steps of folding"):
        imported(s.model())


def test_a_pool_over_a_long_series_takes_no_memory_to_check(imported):
    s = Sketch(1, 2**25)
    s.MaxPool("x", kernel_shape=[3], pads=[1, 1])
    tracemalloc.start()
    try:
        assert imported(s.model()).output.shape == (1, 2**25)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
