"""The benchmark's plumbing. What the times are is no business of a test."""

import json

import numpy as np
import pytest
from random_graphs import random_graph, random_input

from signbit import Model, SignbitError, models
from signbit.bench import cases, networks, training
from signbit.bench.peers import Peers
from signbit.bench.twin import float_twin
from signbit.cli import main
from signbit.graph import ops, reference


def test_every_peer_and_every_kernel_is_timed(tmp_path, capsys):
    graph, path = random_graph(0, modern=False), tmp_path / "net.safetensors"
    Model(graph).save(path)
    options = ["--batch", "2", "--threads", "1", "--seconds", "0", "--profile", "--json"]
    with pytest.raises(SystemExit, match="0"):
        main(["bench", str(path), *options])
    report = json.loads(capsys.readouterr().out)
    assert {row["engine"] for row in report["times"]} == {
        "signbit",
        "PyTorch float32",
        *(
            f"{peer} {kind}"
            for peer in ("ONNX Runtime", "OpenVINO")
            for kind in ("float32", "int8")
        ),
    }
    layers = {node.name for node in graph.nodes if isinstance(node.op, ops.Conv)}
    assert {row["layer"] for row in report["profile"] if row["rate"]} == layers


@pytest.mark.parametrize("seed", range(4))
def test_the_peers_run_the_same_shapes(seed):
    graph = random_graph(seed)
    twin, peers = float_twin(graph), Peers(graph)

    def shapes(graph):
        return [node.op.weights.shape for node in graph.nodes if isinstance(node.op, ops.Conv)]

    assert shapes(twin) == shapes(graph)
    x = random_input(twin, 2)
    expected, engines = reference.run(twin, x), peers.engines(2, 1)
    for scores in (
        engines["PyTorch float32"](x),
        engines["ONNX Runtime float32"](x)[0],
        engines["OpenVINO float32"](x)[0],
    ):
        np.testing.assert_allclose(scores, expected, atol=1e-4 * np.abs(expected).max())


def test_wrong_scores_are_not_timed():
    graph = random_graph(0, modern=False)
    with pytest.raises(SignbitError, match="differ from the reference"):
        networks.check(graph, lambda x: Model(graph)(x) + 1, 1)


def test_every_engine_takes_a_training_step(monkeypatch):
    case = cases.Case(lambda: models.convnet(4, hidden=8), (3, 3, 32, 32))
    monkeypatch.setitem(cases.CASES, "small", case)
    (rows,) = training.measure("small", [1], seconds=0)
    assert [row.engine for row in rows] == training.engines(case)
