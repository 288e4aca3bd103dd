"""A model file gives back its graph, or a message."""

import copy
import json
import os
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from random_graphs import random_graph, random_input

import signbit
from signbit import SignbitError
from signbit.graph import file, limits, ops, reference
from signbit.graph.inputs import random_batch

# Each has every op of its version. Never write them again.
VERSION_1, VERSION_2 = (Path(__file__).with_name(f"version{n}.safetensors") for n in (1, 2))


@pytest.fixture
def load(tmp_path):
    def from_bytes(data):
        (tmp_path / "net.safetensors").write_bytes(data)
        return file.load(tmp_path / "net.safetensors")

    return from_bytes


def parts(path=VERSION_1):
    with safetensors.safe_open(path, "numpy") as opened:
        header = json.loads(opened.metadata()["signbit"])
    return header, safetensors.numpy.load_file(path)


def places(value, path=()):
    """The path to each value in some JSON."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def resealed(path, value, stored=VERSION_1):
    header, arrays = parts(stored)
    parent = header["graph"]
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = copy.deepcopy(value)
    return file.seal(header["graph"], arrays, header["version"])


@pytest.mark.parametrize("seed", range(20))
def test_a_graph_comes_back_and_saves_to_the_same_bytes(seed, load):
    graph = random_graph(seed)
    data, x = file.to_bytes(graph), random_input(graph, 2)
    loaded = load(data)
    assert file.to_bytes(loaded) == data == file.to_bytes(random_graph(seed))
    np.testing.assert_array_equal(reference.run(loaded, x), reference.run(graph, x))


def test_version_1_stays_readable():
    graph, expected = file.load(VERSION_1), json.loads(VERSION_1.with_suffix(".json").read_text())
    assert len({type(node.op) for node in graph.nodes}) == 14
    assert graph.classes == ("cat", "naïve", "犬")
    np.testing.assert_allclose(reference.run(graph, expected["x"]), expected["scores"], rtol=1e-6)


def test_version_1_gives_the_bits_that_its_release_gave():
    path = VERSION_1.with_name("version1_convnet.safetensors")
    stored = np.load(path.with_suffix(".npz"))
    assert signbit.load(path)(stored["x"]).tobytes() == stored["scores"].tobytes()


def test_version_2_stays_readable():
    graph, expected = file.load(VERSION_2), json.loads(VERSION_2.with_suffix(".json").read_text())
    assert [port.name for port in graph.inputs + graph.outputs] == expected["ports"]
    assert (graph.inputs[1].pixels, graph.outputs[0].labels) == ((0, 1), ("cat", "naïve", "犬"))
    for found, wanted in zip(reference.run(graph, *expected["x"]), expected["y"], strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)
    assert file.to_bytes(graph) == VERSION_2.read_bytes()


def test_the_bytes_do_not_depend_on_an_arrays_layout():
    graph = file.load(VERSION_1)
    nodes = [
        replace(node, op=replace(node.op, weights=np.asfortranarray(node.op.weights)))
        if isinstance(node.op, ops.Conv)
        else node
        for node in graph.nodes
    ]
    assert file.to_bytes(replace(graph, nodes=tuple(nodes))) == file.to_bytes(graph)


def test_weight_i_is_bit_i_mod_8_of_byte_i_div_8():
    weights, packed = file.load(VERSION_1).nodes[0].op.weights, parts()[1]["0.weights"]
    assert [bool(packed[i // 8] >> i % 8 & 1) for i in range(weights.size)] == list(weights.flat)


def test_a_truncated_or_extended_file(load):
    data = VERSION_1.read_bytes()
    for damaged in [*(data[:end] for end in range(0, len(data), 97)), data[:-1], data + b"\0"]:
        with pytest.raises(SignbitError, match="truncated, damaged or not a model file"):
            load(damaged)


def test_a_flipped_bit_anywhere(load):
    data = VERSION_1.read_bytes()
    for index in range(0, len(data), 7):
        damaged = bytearray(data)
        damaged[index] ^= 1 << index % 8
        with pytest.raises(SignbitError, match=r"cannot read .*net\.safetensors"):
            load(damaged)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "not a signbit model"),
        ({"signbit": "{"}, "damaged"),
        ({"signbit": "[" * 100_000}, "damaged"),
        ({"signbit": "[]"}, "Expected `object`, got `array`"),
        ({"signbit": '{"version": 3}'}, "format version 3.*Upgrade signbit"),
        ({"signbit": '{"version": 1, "graph": NaN}'}, "damaged"),
    ],
)
def test_a_foreign_or_newer_file(metadata, message, load):
    with pytest.raises(SignbitError, match=message):
        load(safetensors.numpy.save({"weight": np.zeros(3, np.float32)}, metadata))


def test_what_is_no_model_file(tmp_path, load):
    with pytest.raises(SignbitError, match="No such file"):
        file.load(tmp_path / "absent")
    with pytest.raises(SignbitError, match="not a file"):
        file.load(tmp_path)
    with pytest.raises(SignbitError, match="not a model file"):
        load(b"PK\3\4" + bytes(100))
    os.truncate(tmp_path / "net.safetensors", limits.MAX_FILE_BYTES + 1)
    with pytest.raises(SignbitError, match="past the limit"):
        file.load(tmp_path / "net.safetensors")


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("input", "shape"), [2, 2**20, 2**20], "past the limit"),
        (("input", "dtype"), "int8", "its input"),
        (("classes",), ["one"], "class names"),
        (("nodes", 0, "op"), "Exec", "unknown op.*Upgrade"),
        (("nodes", 0, "inputs"), ["nowhere"], "not computed before it"),
        (
            ("nodes", 0, "parameters", "groups"),
            True,
            r"layer .* Expected `int`, got `bool` - at `\$.groups`",
        ),
        (("nodes", 0, "parameters", "byte_scale"), 2**70, "past 64 bits"),
        (("nodes", 0, "parameters", "extra"), 1, "unknown field, 'extra'.*Upgrade"),
        (("nodes", 0, "parameters", "window", "skew"), 1, "unknown field, 'skew'"),
        (("nodes", 0, "parameters", "window", "stride"), [0, 1], "steps from 1"),
        (("nodes", 0, "parameters", "window", "size"), [3], "of length 2"),
        (("nodes", 0, "parameters", "weights", "shape"), [2**30, 2, 3, 3], "size of shape"),
        (("nodes", 2, "parameters", "flips", "tensor"), "0.weights", "missing or used twice"),
        (("nodes", 0, "parameters", "groups"), "\ud800", "malformed"),
        (("nodes", 0, "parameters", "window"), {"\ud800": 1}, "malformed|unknown field"),
    ],
)
def test_a_right_checksum_does_not_excuse_a_wrong_graph(path, value, message, load):
    with pytest.raises(SignbitError, match=message):
        load(resealed(path, value))


@pytest.mark.parametrize("stored", [VERSION_1, VERSION_2], ids=["1", "2"])
def test_any_resealed_change_is_refused_or_runs(stored, load):
    pick = random.Random(0).choice
    values = [None, True, -1, 0, 1, 3, 2**62, 0.5, 1e300, "", "input", [], [1], [[1, 1]], {}]
    for path in list(places(parts(stored)[0]["graph"])) * 2:
        try:
            graph = load(resealed(path, pick(values), stored))
        except SignbitError:
            continue
        values_of = reference.trace(graph, *(random_batch(x.tensor, 1) for x in graph.inputs))
        assert all(values_of[name].shape == (1, *x.shape) for name, x in graph.tensors.items())


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "net.safetensors"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(SignbitError, match="No space left"):
        file.save(random_graph(0), path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]
