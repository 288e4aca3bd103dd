"""Timing frozen networks on a GPU beside their float twins, and one large product beside cuBLAS.

Every contender starts from a tensor on the GPU and ends with scores of its own there. A time is
the median wait from making the call to its result being ready, so Python's share counts.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from signbit import models
from signbit.api import freeze
from signbit.bench.cuda_twin import FloatTwin
from signbit.errors import require
from signbit.gpu import GpuExecutor
from signbit.gpu.executor import cuda_device
from signbit.gpu.program import Program
from signbit.graph import INPUT, Draft, Graph, Kind, Tensor, ops, reference

BATCHES = (1, 1024)
PRODUCT_SIZE = 8192
SECONDS = 0.3  # spent timing each contender, after as long again to warm it up
CHECKED_SAMPLES = 8  # of a batch, against the NumPy reference


class Row(NamedTuple):
    """One contender's time for one call. `speedup` is over the bf16 row of its task and batch."""

    task: str
    batch: int
    engine: str
    seconds: float
    speedup: float


def measure(
    graph: Graph | None = None, device: str = "cuda", batches: Sequence[int] = BATCHES
) -> list[Row]:
    """Time `graph`, or else Conv-128, MLP-4096 and the 8192^3 product. Outputs are checked first.

    >>> rows = measure(signbit.load("net.safetensors").graph)
    """
    with torch.cuda.device(cuda_device(device)), torch.no_grad():
        if graph is not None:
            return time_network("model", graph, batches)
        rows = [
            row
            for task, network in paper_networks().items()
            for row in time_network(task, network, batches)
        ]
        return rows + time_product(PRODUCT_SIZE)


def describe(device: str = "cuda") -> str:
    """The card and the software, to print with the figures."""
    card = torch.cuda.get_device_name(cuda_device(device))
    return f"{card}, CUDA {torch.version.cuda}, torch {torch.__version__}"


def paper_networks() -> dict[str, Graph]:
    """Conv-128 and MLP-4096 with random weights. Speed does not depend on training."""
    return {
        "Conv-128": freeze(models.convnet(128), np.zeros((1, 3, 32, 32), np.uint8)).graph,
        "MLP-4096": freeze(models.mlp(4096), np.zeros((1, 1, 28, 28), np.uint8)).graph,
    }


def time_network(task: str, graph: Graph, batches: Sequence[int]) -> list[Row]:
    """Time a graph and its float twin on the current GPU."""
    executor = GpuExecutor(graph)
    rows = []
    for batch in batches:
        x = torch.tensor(_random_batch(graph.input, batch), device="cuda")
        check_scores(graph, x, executor(x))
        twin = _compiled_twin(graph, x)
        rows += _timed(task, batch, {"torch.compile bf16": twin, "signbit": partial(executor, x)})
    return rows


def time_product(size: int) -> list[Row]:
    """Time a square product of +1 and -1 on the current GPU, each operand ready in its own form."""
    rng = np.random.default_rng(0)
    conv = ops.Conv(rng.integers(2, size=(size, size, 1, 1), dtype=np.bool_))
    draft = Draft(Tensor((size,), Kind.FLOAT))
    graph = draft.finish(
        draft.add("sums", conv, draft.add("sign", ops.Threshold.sign(size), INPUT))
    )
    a = torch.tensor(rng.integers(2, size=(size, size), dtype=np.int8) * 2 - 1, device="cuda")
    b = torch.tensor(conv.values().reshape(size, size), device="cuda").T

    program = Program(graph, a.device)
    calls: dict[str, Callable[[], torch.Tensor]] = {
        "cuBLAS bf16": partial(torch.mm, a.bfloat16(), b.bfloat16()),
        "cuBLAS int8": partial(torch._int_mm, a, b),
        "signbit": partial(program.finish, program.start(a.float())),
    }
    exact = a.double() @ b.double()
    for engine, call in calls.items():
        sums = call()
        require(torch.equal(sums, exact.to(sums.dtype)), f"{engine} gives a wrong product.")
    return _timed(f"{size}^3 product", size, calls)


def check_scores(graph: Graph, x: torch.Tensor, scores: torch.Tensor) -> None:
    """Refuse to time a model whose scores, for samples from all over `x`, are wrong."""
    chosen = np.unique(np.linspace(0, len(x) - 1, CHECKED_SAMPLES, dtype=int)).tolist()
    expected = reference.run(graph, x[chosen].cpu().numpy())
    # Real sums are taken in another order, which can move a score by its last bit.
    require(
        np.allclose(scores[chosen].cpu().numpy(), expected, rtol=1e-6, atol=0),
        "the GPU gives other scores than the reference, so it was not timed.",
    )


def _compiled_twin(graph: Graph, x: torch.Tensor) -> Callable[[], torch.Tensor]:
    """The float network in bf16 and channels-last, compiled, and recorded as one CUDA graph.

    Recording it here spares it the checks that mode="reduce-overhead" makes on every call.
    """
    twin = FloatTwin(graph).cuda()
    expected = twin(x)
    twin.to(torch.bfloat16, memory_format=torch.channels_last)  # type: ignore[call-overload]
    torch.compiler.reset()  # it compiles only a few variants of one function
    compiled = torch.compile(twin, dynamic=False, fullgraph=True)
    staged, recording = x.clone(), torch.cuda.CUDAGraph()
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for _ in range(3):
            compiled(staged)
        with torch.cuda.graph(recording):
            scores = compiled(staged)

    def call(keep_alive: object = twin) -> torch.Tensor:
        staged.copy_(x)
        recording.replay()
        return scores.clone()

    require(
        (call() - expected).norm() <= 0.1 * expected.norm(),
        "the float network gives other scores in bf16 than in float32, so it was not timed.",
    )
    return call


def _timed(task: str, batch: int, calls: dict[str, Callable[[], torch.Tensor]]) -> list[Row]:
    times = {engine: _median_seconds(call) for engine, call in calls.items()}
    baseline = next(iter(times.values()))
    return [Row(task, batch, engine, taken, baseline / taken) for engine, taken in times.items()]


def _median_seconds(call: Callable[[], object]) -> float:
    stream, times = torch.cuda.current_stream(), list[float]()
    end = time.perf_counter() + 2 * SECONDS
    while len(times) < 10 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        stream.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 2 :])


def _random_batch(input: Tensor, batch: int) -> np.ndarray:
    rng, shape = np.random.default_rng(0), (batch, *input.shape)
    if input.kind is Kind.BYTE:
        return rng.integers(256, size=shape, dtype=np.uint8)
    return rng.standard_normal(shape, np.float32)
