import importlib

import pytest
import torch
from random_graphs import random_graph, random_input

from signbit import SignbitError
from signbit.bench.cuda_twin import FloatTwin
from signbit.graph import reference


@pytest.fixture(scope="module")
def bench(missing):
    try:
        return importlib.import_module("signbit.bench.cuda")
    except ModuleNotFoundError as error:
        missing(error.name)


@pytest.mark.parametrize("seed", range(30))
def test_the_float_twin_has_the_graphs_shapes(seed):
    graph = random_graph(seed)
    scores = FloatTwin(graph)(torch.tensor(random_input(graph, 2)))
    assert scores.shape == (2, *graph.output.shape)
    assert scores.isfinite().all()


def test_wrong_scores_are_not_timed(bench):
    graph = random_graph(0)
    x = random_input(graph, 20)
    scores = torch.tensor(reference.run(graph, x))
    bench.check_scores(graph, torch.tensor(x), scores)
    scores[-1, -1] += 1
    with pytest.raises(SignbitError, match="the GPU gives other scores"):
        bench.check_scores(graph, torch.tensor(x), scores)


@pytest.mark.gpu
def test_a_given_graph_is_timed_beside_its_twin(bench, cuda, monkeypatch):
    monkeypatch.setattr(bench, "SECONDS", 0)
    rows = bench.measure(random_graph(1), batches=[3])
    assert (rows[0].engine, rows[0].speedup) == ("torch.compile bf16", 1)
    assert rows[-1][:3] == ("model", 3, "signbit")


@pytest.mark.gpu
def test_the_product_is_timed_beside_cublas(bench, cuda, monkeypatch):
    monkeypatch.setattr(bench, "SECONDS", 0)
    engines = {row.engine for row in bench.time_product(256)}
    assert engines >= {"cuBLAS bf16", "cuBLAS int8", "signbit"}
