import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import port_graphs
import pytest
import torch
from random_graphs import Grower, random_input

import signbit
from signbit import SignbitError
from signbit.graph import BYTE, INPUT, Tensor, Window, inputs, ops, reference

BYTES, FLOATS = Tensor((2,), BYTE), Tensor((2,))


@pytest.fixture(scope="module")
def executor():
    from signbit.backends.cuda import executor

    return executor


def network(grid=BYTE):
    grower = Grower(0, (3, 5, 5), grid)
    x = grower.threshold(grower.conv(INPUT, 40, grower.same_window(INPUT)))
    return grower.draft.finish(grower.affine(grower.conv(grower.flatten(x), 7, Window())))


def negated(graph):
    """The same structure with other weights in every layer."""
    nodes = tuple(
        replace(node, op=replace(node.op, weights=node.op.weights == 0))
        if isinstance(node.op, ops.Conv)
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=nodes)


def assert_right(scores, graph, x):
    scores = scores.cpu().numpy() if isinstance(scores, torch.Tensor) else scores
    np.testing.assert_array_equal(scores, reference.run(graph, x), strict=True)


def test_a_missing_triton_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "signbit.backends.cuda.executor", raising=False)
    for name in ["triton", *(name for name in sys.modules if name.startswith("triton."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(SignbitError, match=r"package triton.*'gpu' extra"):
        signbit.Model(network(), device="cuda")


@pytest.mark.parametrize(
    ("device", "version", "capability", "message"),
    [
        ("cuda", None, None, "needs PyTorch built for CUDA"),
        ("cuda", "13.0", None, "no CUDA GPU was found"),
        ("cuda", "13.0", (7, 5), "T4 has compute capability 7.5"),
        ("cuda:1", "13.0", (9, 0), "no GPU cuda:1: the last one is cuda:0"),
        ("cuda:-1", "13.0", (9, 0), "like 'cuda:0', not 'cuda:-1'"),
        ("cuda:", "13.0", (9, 0), "like 'cuda:0', not 'cuda:'"),
    ],
)
def test_a_missing_gpu_is_named(monkeypatch, device, version, capability, message):
    monkeypatch.setattr(torch.version, "cuda", version)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "T4")
    with pytest.raises(SignbitError, match=message):
        signbit.Model(network(), device=device)


@pytest.mark.parametrize(
    ("capability", "instruction"),
    [((8, 0), "1-bit"), ((8, 9), "1-bit"), ((9, 0), "1-bit"), ((10, 0), "int8"), ((12, 0), "int8")],
)
def test_signs_use_the_one_bit_instruction_where_there_is_one(pretend_gpu, capability, instruction):
    with mock.patch.object(torch.cuda, "get_device_capability", lambda device: capability):
        kernels = signbit.Model(network(), device="cuda").kernels()
    assert kernels["conv"] == "int8 tensor cores"  # it reads bytes
    assert kernels["conv#2"] == f"{instruction} tensor cores"


def test_importing_the_package_loads_neither_torch_nor_triton():
    code = "import sys, signbit.backends.cuda; assert not {'torch', 'triton'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("input", [BYTES, FLOATS], ids=["bytes", "floats"])
@pytest.mark.parametrize(
    "x",
    [
        np.float32([[0, 255]]),
        np.float32([[1, 0.5]]),
        np.float32([[1, np.nan]]),
        np.float64([[1, 1e39]]),
        np.float16([[1, -np.inf]]),
        np.int8([[1, -1]]),
        np.uint16([[1, 256]]),
        np.int64([[1, 2**40]]),
        np.bool_([[True, False]]),
        np.uint8([1, 2]),
        np.uint8([[[1], [2]]]),
        np.array(1),
    ],
    ids=repr,
)
def test_tensors_are_checked_as_arrays_are(executor, input, x):
    try:
        expected = inputs.converted(inputs.as_batch(x, input), input)
    except SignbitError as error:
        expected = str(error)
    try:
        executor.check_tensor(torch.tensor(x), input)
        found = executor.converted(torch.tensor(x), input).numpy()
    except SignbitError as error:
        found = str(error)
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("x", [torch.ones(1, 2) * 1j, torch.ones(1, 2).to_sparse()])
def test_complex_and_sparse_tensors_are_refused(executor, x):
    with pytest.raises(SignbitError, match="real numbers in a dense tensor"):
        executor.check_tensor(x, FLOATS)


@pytest.mark.parametrize("grid", [BYTE, None])
@pytest.mark.parametrize("limits", [{}, {"PIECE_BYTES": 2**13}, {"REPLAY_BYTES": 0}], ids=str)
def test_pieces_replays_and_updates(executor, pretend_gpu, monkeypatch, grid, limits):
    for name, value in limits.items():
        monkeypatch.setattr(executor, name, value)
    graph = network(grid)
    running, x = executor.GpuExecutor(graph), random_input(graph, 5)
    batches = [x, x[:0], x[:1][::-1], x[:3], x[1:]]
    for batch, scores in [(batch, running(batch)) for batch in batches]:
        assert_right(scores, graph, batch)
    running.update(negated(graph))
    for batch, scores in [(batch, running(torch.tensor(batch.copy()))) for batch in batches]:
        assert_right(scores, negated(graph), batch)


@pytest.mark.parametrize("limits", [{}, {"PIECE_BYTES": 2**13}, {"REPLAY_BYTES": 0}], ids=str)
def test_several_inputs_and_outputs(executor, gpu, monkeypatch, limits):
    for name, value in limits.items():
        monkeypatch.setattr(executor, name, value)
    graph = port_graphs.network()
    running = executor.GpuExecutor(graph)
    for batches in map(port_graphs.batches, (3, 0, 4)):
        for found, expected in zip(running(*batches), reference.run(graph, *batches), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.fixture(params=["pretend_gpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    return request.getfixturevalue(request.param) or torch.device("cpu")


class TestWithOrWithoutHardware:
    @pytest.mark.parametrize("grid", [BYTE, None])
    def test_any_batch_size_as_array_or_tensor(self, gpu, grid):
        graph = network(grid)
        model = signbit.Model(graph, device="cuda")
        x = random_input(graph, 257)
        for count in (257, 0, 1, 3, 4, 3):
            assert_right(model(x[:count]), graph, x[:count])
            scores = model(torch.tensor(x[:count]).to(gpu))
            assert scores.is_cuda
            assert_right(scores, graph, x[:count])

    def test_a_saved_model_loads_and_predicts(self, gpu, tmp_path):
        graph = network()
        signbit.Model(graph, device="cuda").save(tmp_path / "net.safetensors")
        model, x = (
            signbit.load(tmp_path / "net.safetensors", device="cuda:0"),
            random_input(graph, 5),
        )
        assert model.predict(x).tolist() == reference.run(graph, x).argmax(1).tolist()
        assert "tensor cores" in model.kernels()["conv"]

    def test_awkward_arrays_and_tensors(self, gpu):
        graph = network()
        model, x = signbit.Model(graph, device="cuda"), random_input(graph, 6)
        for array in (x[::-2], x[:1][::-1], np.broadcast_to(x[:1], x.shape), np.asfortranarray(x)):
            assert_right(model(array), graph, array)
        tensor = torch.tensor(x).to(gpu)
        assert_right(model(tensor[1:]), graph, x[1:])  # starts at an odd address
        assert_right(model(tensor.to(memory_format=torch.channels_last)), graph, x)
        assert_right(model(tensor.bfloat16().requires_grad_()), graph, x)
        with pytest.raises(SignbitError, match=r"holds 0\.5"):
            model(tensor * 0 + 0.5)

    def test_scores_outlive_the_next_call(self, gpu):
        graph = network()
        model, x = signbit.Model(graph, device="cuda"), random_input(graph, 4)
        scores = [model(half) for half in torch.tensor(x).to(gpu).chunk(2)]
        assert_right(torch.cat(scores), graph, x)

    def test_real_layers_keep_their_precision_under_autocast(self, gpu):
        weights = np.random.default_rng(0).standard_normal((8, 3, 3, 3), np.float32)
        grower = Grower(0, (3, 5, 5), None)
        graph = grower.draft.finish(grower.add(ops.Conv(weights, Window((3, 3))), INPUT))
        x = random_input(graph, 2)
        with torch.autocast(gpu.type, torch.bfloat16):
            scores = signbit.Model(graph, device="cuda")(x)
        np.testing.assert_allclose(scores, reference.run(graph, x), rtol=2e-7, strict=True)

    def test_torchs_modes_change_nothing(self, gpu, request):
        matmul = torch.backends.cuda.matmul
        request.addfinalizer(partial(setattr, matmul, "allow_tf32", matmul.allow_tf32))
        matmul.allow_tf32 = True
        graph = network(None)
        x = random_input(graph, 2) * np.float32(1 + 2**-15)
        with torch.inference_mode(), torch.autocast(gpu.type):
            model = signbit.Model(graph, device="cuda")
            assert_right(model(x), graph, x)
        assert_right(model(x), graph, x)


@pytest.mark.gpu
@pytest.mark.usefixtures("cuda")
class TestOnHardware:
    def test_small_batches_replay_and_read_their_input_in_place(self):
        graph = network()
        model, x = signbit.Model(graph, device="cuda"), torch.tensor(random_input(graph, 2)).cuda()
        model(x)
        with torch.profiler.profile(record_shapes=True, acc_events=True) as profile:
            model(x)
        assert any("GraphLaunch" in event.name for event in profile.events())
        assert all(list(x.shape) not in (event.input_shapes or []) for event in profile.events())

    def test_memory_does_not_grow_with_the_batch(self, executor, monkeypatch):
        monkeypatch.setattr(executor, "PIECE_BYTES", 2**22)
        monkeypatch.setattr(executor, "REPLAY_BYTES", 0)
        graph = network()
        model, x = signbit.Model(graph, device="cuda"), random_input(graph, 7)
        many = np.tile(x, (30_000, 1, 1, 1))
        expected = np.tile(reference.run(graph, x), (30_000, 1))
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        np.testing.assert_array_equal(model(many), expected)
        assert torch.cuda.max_memory_allocated() - before < 2**22
        np.testing.assert_array_equal(model(torch.tensor(many).cuda()).cpu(), expected)

    def test_threads_on_their_own_streams_see_old_weights_or_new(self, executor):
        graphs = [network(), negated(network())]
        shared = executor.GpuExecutor(graphs[0])

        def call(seed):
            x = random_input(graphs[0], 1 + seed % 3, seed)
            allowed = [reference.run(graph, x).tolist() for graph in graphs]
            assert allowed[0] != allowed[1]
            with torch.cuda.stream(torch.cuda.Stream()):
                tensor = torch.tensor(x).cuda()
                for scores in [shared(tensor) for _ in range(200)]:
                    assert scores.tolist() in allowed

        with ThreadPoolExecutor(6) as pool:
            calls = [pool.submit(call, seed) for seed in range(6)]
            for turn in range(10):
                shared.update(graphs[turn % 2])
            for future in calls:
                future.result()
        x = random_input(graphs[1], 2)
        assert_right(shared(x), graphs[1], x)

    def test_update_compiles_nothing(self, executor, monkeypatch):
        import triton

        graph, x = network(), random_input(network(), 2)
        running = executor.GpuExecutor(graph)
        running(x)
        monkeypatch.setattr(triton.knobs.runtime, "jit_cache_hook", lambda **_: pytest.fail())
        running.update(negated(graph))
        assert_right(running(x), negated(graph), x)
