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

from signbit import SignbitError
from signbit.graph import file, limits, ops, reference

VERSION_1 = Path(__file__).with_name("version1.safetensors")  # has every op; never write it again


@pytest.fixture
def load(tmp_path):
    def from_bytes(data):
        (tmp_path / "net.safetensors").write_bytes(data)
        return file.load(tmp_path / "net.safetensors")

    return from_bytes


def parts():
    with safetensors.safe_open(VERSION_1, "numpy") as opened:
        header = json.loads(opened.metadata()["signbit"])
    return header, safetensors.numpy.load_file(VERSION_1)


def places(value, path=()):
    """The path to each value in some JSON."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def resealed(path, value):
    header, arrays = parts()
    parent = header["graph"]
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = copy.deepcopy(value)
    return file.seal(header["graph"], arrays)


@pytest.mark.parametrize("seed", range(20))
def test_a_graph_comes_back_and_saves_to_the_same_bytes(seed, load):
    graph = random_graph(seed)
    data, x = file.to_bytes(graph), random_input(graph, 2)
    loaded = load(data)
    assert file.to_bytes(loaded) == data == file.to_bytes(random_graph(seed))
    np.testing.assert_array_equal(reference.run(loaded, x), reference.run(graph, x))


def test_version_1_stays_readable():
    graph, expected = file.load(VERSION_1), json.loads(VERSION_1.with_suffix(".json").read_text())
    assert {type(node.op).__name__ for node in graph.nodes} == set(ops.OPS)
    assert graph.classes == ("cat", "naïve", "犬")
    np.testing.assert_allclose(reference.run(graph, expected["x"]), expected["scores"], rtol=1e-6)
    assert file.to_bytes(graph) == VERSION_1.read_bytes()


def test_the_bytes_do_not_depend_on_an_arrays_layout():
    graph = file.load(VERSION_1)
    nodes = [
        replace(node, op=replace(node.op, weights=np.asfortranarray(node.op.weights)))
        if isinstance(node.op, ops.Conv)
        else node
        for node in graph.nodes
    ]
    assert file.to_bytes(replace(graph, nodes=tuple(nodes))) == VERSION_1.read_bytes()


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
        ({"signbit": "[]"}, "in place of dict"),
        ({"signbit": '{"version": 2}'}, "format version 2.*Upgrade signbit"),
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
        (("input", "dtype"), "int8", "unknown"),
        (("classes",), ["one"], "class names"),
        (("nodes", 0, "op"), "Exec", "unknown op"),
        (("nodes", 0, "inputs"), ["nowhere"], "not computed before it"),
        (("nodes", 0, "parameters", "groups"), True, "in place of int"),
        (("nodes", 0, "parameters", "byte_scale"), 2**70, "past 64 bits"),
        (("nodes", 0, "parameters", "extra"), 1, "must have the fields"),
        (("nodes", 0, "parameters", "window", "stride"), [0, 1], "steps from 1"),
        (("nodes", 0, "parameters", "window", "size"), [3], "not a pair"),
        (("nodes", 0, "parameters", "weights", "shape"), [2**30, 2, 3, 3], "size of shape"),
        (("nodes", 2, "parameters", "flips", "tensor"), "0.weights", "missing or used twice"),
    ],
)
def test_a_right_checksum_does_not_excuse_a_wrong_graph(path, value, message, load):
    with pytest.raises(SignbitError, match=message):
        load(resealed(path, value))


def test_any_resealed_change_is_refused_or_runs(load):
    pick = random.Random(0).choice
    values = [None, True, -1, 0, 1, 3, 2**62, 0.5, 1e300, "", "input", [], [1], [[1, 1]], {}]
    for path in list(places(parts()[0]["graph"])) * 2:
        try:
            graph = load(resealed(path, pick(values)))
        except SignbitError:
            continue
        assert reference.run(graph, random_input(graph, 1)).shape == (1, *graph.output.shape)


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "net.safetensors"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(SignbitError, match="No space left"):
        file.save(random_graph(0), path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]
