"""Calling a model: batches, array layouts, bad input, threads, forks and new weights."""

import multiprocessing
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from random_graphs import Grower, random_graph, random_input

from signbit import Model, SignbitError
from signbit.backends.cpu import CpuExecutor, cores
from signbit.compiler.codegen import llvm
from signbit.graph import BYTE, INPUT, reference


def worth_sharing(seed=0, grid=BYTE):
    """A network large enough that even a single sample is split between threads."""
    grower = Grower(seed, (3, 24, 22), grid)
    x = INPUT
    for width in (128, 128):
        x = grower.threshold(grower.conv(x, width, grower.same_window(x), pad_value=0))
    return grower.draft.finish(grower.conv(grower.flatten(x), 130, pad_value=0))


@pytest.fixture(scope="module")
def case():
    graph = worth_sharing()
    x = random_input(graph, 40)
    return graph, x, reference.run(graph, x)


@pytest.mark.parametrize("batch", [0, 1, 3, 257])
def test_each_row_equals_its_single_run(batch):
    graph = random_graph(1)
    model, x = Model(graph), random_input(graph, batch)
    scores = model(x)
    assert scores.shape == (batch, *graph.output.shape) and scores.dtype == np.float32
    for row in range(batch):
        np.testing.assert_array_equal(scores[row], model(x[row : row + 1])[0])


@pytest.mark.parametrize("count", [1, 2, 3, 16])
def test_any_number_of_threads(case, count):
    graph, x, expected = case
    model = Model(graph, threads=count)
    for batch in (1, 2, 3, 9, 40, 1):
        np.testing.assert_array_equal(model(x[:batch]), expected[:batch])


def test_eight_callers_at_once(case):
    graph, x, expected = case
    model = Model(graph, threads=2)

    def is_right(call):
        rows = slice(call % 20, call % 20 + [1, 3, 20][call % 3])
        return np.array_equal(model(x[rows]), expected[rows])

    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(is_right, range(400), timeout=120))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_and_compiles(case):
    graph, x, expected = case
    model, stop = Model(graph, threads=2), threading.Event()

    def keep_calling():
        while not stop.is_set():
            model(x[:1])

    def child():
        assert np.array_equal(model(x[:1]), expected[:1]) and np.array_equal(model(x), expected)

    model(x[:1])
    caller = threading.Thread(target=keep_calling)
    caller.start()
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    stop.set()
    caller.join()
    process.join(120)
    assert process.exitcode == 0


def test_a_model_can_be_sent_to_another_process(case):
    graph, x, expected = case
    model = Model(graph)
    model(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(x), expected)


def test_arrays_of_any_layout_and_type(case):
    graph, x, expected = case
    model, frozen = Model(graph), x.copy()
    frozen.flags.writeable = False
    for same in (frozen, np.asfortranarray(x), x.astype(">f8"), x.astype(np.int64), x.tolist()):
        np.testing.assert_array_equal(model(same), expected)
    np.testing.assert_array_equal(model(x[::-3]), expected[::-3])
    np.testing.assert_array_equal(model(np.broadcast_to(x[0], x.shape)), expected[[0] * len(x)])


@pytest.mark.parametrize("value", [0.5, -1, 256, np.nan])
def test_an_8_bit_model_refuses_other_values(case, value):
    graph, x, _ = case
    x = x.astype(np.float32)
    x[-1, -1, -1, -1] = value
    with pytest.raises(SignbitError, match="whole numbers from 0 to 255"):
        Model(graph)(x)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_float_model_refuses_what_is_not_finite(value):
    graph = worth_sharing(grid=None)
    model = Model(graph, threads=2)
    for batch, index in ((1, 0), (1, -1), (3, 777), (20, -1)):
        x = random_input(graph, batch)
        good = model(x)
        kept, x.flat[index] = x.flat[index], value
        with pytest.raises(SignbitError, match="NaN or infinity"):
            model(x)
        x.flat[index] = kept
        np.testing.assert_array_equal(model(x), good)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_memory_does_not_grow_with_the_batch(dtype):
    grower = Grower(0, (4000,), BYTE)
    model = Model(grower.draft.finish(grower.conv(INPUT, 4)))

    def extra_bytes(batch):
        x = np.ones((batch, 4000), dtype)
        tracemalloc.start()
        scores = model(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - scores.nbytes

    extra_bytes(2)
    assert extra_bytes(10_000) < extra_bytes(2_500) + 10_000


def test_new_weights_need_no_compiling_and_never_mix(monkeypatch):
    graphs = [worth_sharing(seed, None) for seed in (0, 1)]
    x = random_input(graphs[0], 12)
    expected = [reference.run(graph, x) for graph in graphs]
    executor = CpuExecutor(graphs[0], 2)
    executor(x)
    monkeypatch.setattr(llvm, "Library", None)
    with ThreadPoolExecutor(2) as callers:
        calls = [callers.submit(executor, x) for _ in range(100)]
        for turn in range(1, 6):
            executor.update(graphs[turn % 2])
    for call in calls:
        assert any(np.array_equal(call.result(), scores) for scores in expected)
    np.testing.assert_array_equal(executor(x), expected[1])


@pytest.mark.parametrize(("quota", "expected"), [("max 100000", 8), ("250000 100000", 3)])
def test_default_threads_follow_affinity_and_quota(monkeypatch, tmp_path, quota, expected):
    (tmp_path / "cpu.max").write_text(quota + "\n")
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    assert cores.usable_cores() == expected
