"""Timing frozen networks on a GPU beside their float twins, and one large product beside cuBLAS.

Every contender starts from a tensor on the GPU and ends with scores of its own there. A time is
the median wait from making the call to its result being ready, so Python's share counts.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch

from signbit.backends.cuda.executor import GpuExecutor, cuda_device, encodings
from signbit.backends.cuda.layout import Encoding
from signbit.backends.cuda.program import GpuProgram
from signbit.bench import networks
from signbit.bench.timing import Call, Row, compare
from signbit.bench.torch_twin import TorchTwin
from signbit.bench.twin import float_twin
from signbit.errors import require
from signbit.graph import INPUT, Draft, Graph, Tensor, ops
from signbit.graph.inputs import random_batch

PRODUCT_SIZE = 8192  # as in the paper


def describe(device: str) -> str:
    """The card and the software, to print with the figures."""
    card = torch.cuda.get_device_name(cuda_device(device))
    return f"{card}, CUDA {torch.version.cuda}, torch {torch.__version__}"


def measure(
    task: str, graph: Graph, batches: Sequence[int], device: str, seconds: float
) -> Iterator[list[Row]]:
    """For each batch size, signbit's rows and its float twin's. Outputs are checked first."""
    gpu = cuda_device(device)
    executors = {
        engine: GpuExecutor(graph, device, encoding)
        for engine, encoding in _engines(device).items()
    }
    for batch in batches:
        for executor in executors.values():
            networks.check(graph, executor, batch)
        with torch.cuda.device(gpu), torch.no_grad():
            x = torch.tensor(random_batch(graph.input, batch), device=gpu)
            calls: dict[str, Call] = {
                engine: partial(executor, x) for engine, executor in executors.items()
            }
            calls["torch.compile bf16"] = _twin(graph, x)
            rows = compare_on_gpu(task, batch, calls, seconds)
        yield rows


def product_graph(size: int) -> Graph:
    """The signs of the input, times a random square matrix of +1 and -1."""
    weights = np.random.default_rng(0).integers(2, size=(size, size, 1, 1), dtype=np.bool_)
    draft = Draft(Tensor((size,)))
    signs = draft.add("sign", ops.Threshold.sign(size), INPUT)
    return draft.finish(draft.add("sums", ops.Conv(weights), signs))


def measure_product(device: str, seconds: float, size: int = PRODUCT_SIZE) -> list[Row]:
    """Time a square product of +1 and -1, with each contender's operands ready in its own form."""
    gpu, graph, rng = cuda_device(device), product_graph(size), np.random.default_rng(1)
    conv = graph.nodes[-1].op
    assert isinstance(conv, ops.Conv)
    a = torch.tensor(rng.integers(2, size=(size, size), dtype=np.int8) * 2 - 1, device=gpu)
    b = torch.tensor(conv.values().reshape(size, size), device=gpu).T

    with torch.cuda.device(gpu):
        calls: dict[str, Call] = {}
        for engine, encoding in _engines(device).items():
            program = GpuProgram(graph, encoding, gpu)
            calls[engine] = partial(program.finish, program.start((a.float(),)))
        calls["cuBLAS bf16"] = partial(torch.mm, a.bfloat16(), b.bfloat16())
        calls["cuBLAS int8"] = partial(torch._int_mm, a, b)
        exact = a.double() @ b.double()
        for engine, call in calls.items():
            sums = call()
            sums = sums[0] if isinstance(sums, tuple) else sums  # ours is a program's one output
            require(torch.equal(sums, exact.to(sums.dtype)), f"{engine} gives a wrong product.")
        return compare_on_gpu(f"{size}^3 product", size, calls, seconds)


def _engines(device: str) -> dict[str, Encoding]:
    """What a model on this GPU uses, then the other encodings that the GPU has."""
    default, *others = encodings(device)
    return {"signbit": default} | {f"signbit {other.instruction}": other for other in others}


def _twin(graph: Graph, x: torch.Tensor) -> Call:
    """The float network in bf16 and channels-last, compiled, and recorded as one CUDA graph.

    Recording it here spares it the checks that mode="reduce-overhead" makes on every call.
    """
    twin = TorchTwin(float_twin(graph)).to(x.device)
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

    def call(owner: TorchTwin) -> torch.Tensor:  # the recording reads its owner's weights
        staged.copy_(x)
        recording.replay()
        return scores.clone()

    require(
        (call(twin) - expected).norm() <= 0.1 * expected.norm(),
        "the float network gives other scores in bf16 than in float32, so nothing was timed.",
    )
    return partial(call, twin)


def compare_on_gpu(
    task: str, batch: int, calls: Mapping[str, Call], seconds: float, repeats: int = 1
) -> list[Row]:
    """Each call's time, with a wait for the GPU after every `repeats` calls."""
    stream = torch.cuda.current_stream()

    def finish(call: Call) -> None:
        for _ in range(repeats):
            call()
        stream.synchronize()

    waits = {engine: partial(finish, call) for engine, call in calls.items()}
    rows = compare(task, batch, 0, waits, seconds)
    return [row._replace(seconds=row.seconds / repeats) for row in rows]
