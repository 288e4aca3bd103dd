"""The GPU benchmark runs from end to end: on hardware, and with CUDA's calls as stand-ins."""

import importlib
from unittest import mock

import pytest
import torch
from random_graphs import random_graph

from signbit import SignbitError


@pytest.fixture(scope="module")
def bench(missing):
    try:
        return importlib.import_module("signbit.bench.cuda")
    except ModuleNotFoundError as error:
        missing(error.name)


@pytest.fixture(params=["pretend_gpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request, bench, monkeypatch):
    if request.param == "cuda":
        yield request.getfixturevalue("cuda")
        return
    import without_gpu

    monkeypatch.setattr(torch, "compile", lambda module, **options: module)
    monkeypatch.setattr(bench, "cuda_device", lambda name: torch.device("cpu"))
    with without_gpu.pretended():
        yield


def ours(bench):
    return ["signbit", "signbit int8"][: len(bench.encodings("cuda"))]


def test_a_network_is_timed_beside_its_twin(bench, gpu):
    (rows,) = bench.measure("net", random_graph(1), [3], "cuda", seconds=0)
    engines = [*ours(bench), "torch.compile bf16"]
    assert [row[:4] for row in rows] == [("net", 3, 0, engine) for engine in engines]


def test_the_product_is_timed_beside_cublas(bench, gpu):
    rows = bench.measure_product("cuda", seconds=0, size=64)
    assert [row.engine for row in rows] == [*ours(bench), "cuBLAS bf16", "cuBLAS int8"]


def test_a_wrong_product_is_not_timed(bench, gpu, monkeypatch):
    monkeypatch.setattr(
        bench.GpuProgram, "finish", mock.Mock(return_value=torch.zeros(64, 64, device=gpu))
    )
    with pytest.raises(SignbitError, match="signbit gives a wrong product"):
        bench.measure_product("cuda", seconds=0, size=64)
