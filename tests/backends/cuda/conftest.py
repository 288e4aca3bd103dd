import numpy as np
import pytest
import torch

from signbit.backends.cuda.layout import Encoding
from signbit.graph import reference
from signbit.nn import backend


@pytest.fixture(scope="session", autouse=True)
def without_gpu(missing):
    """The module that interprets kernels and compiles them offline. It needs Triton."""
    try:
        import without_gpu
    except ModuleNotFoundError as error:
        missing(error.name)
    return without_gpu


@pytest.fixture(autouse=True)
def unchecked_kernels(without_gpu, monkeypatch):
    """Every test meets the first-run checks afresh, and so would show a false alarm."""
    monkeypatch.setattr(without_gpu.first_run, "_passed", set())


@pytest.fixture
def pretend_gpu(without_gpu):
    with without_gpu.pretended():
        yield


@pytest.fixture
def kernels_on_cpu(without_gpu, monkeypatch):
    monkeypatch.setitem(backend.BACKENDS, "cpu", backend.BACKENDS["cuda"])


@pytest.fixture(params=["interpreted", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, without_gpu):
    """A device on which layers and optimisers use the GPU's kernels."""
    torch.manual_seed(0)
    if request.param == "cuda":
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield request.getfixturevalue("cuda")
    else:
        request.getfixturevalue("kernels_on_cpu")
        with without_gpu.interpreted():
            yield torch.device("cpu")


@pytest.fixture
def interpreter(without_gpu):
    with without_gpu.interpreted():
        yield


@pytest.fixture(params=Encoding, ids=lambda encoding: encoding.instruction)
def encoding(request):
    return request.param


@pytest.fixture(params=["interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def checked(request, encoding):
    """A function that runs a graph, requires the reference's scores, and returns them."""
    from signbit.backends.cuda.executor import GpuExecutor
    from signbit.backends.cuda.program import GpuProgram

    request.getfixturevalue(request.param)

    def run(graph, x, rtol=0):
        if request.param == "cuda":
            scores = GpuExecutor(graph, encoding=encoding)(x)
        else:
            scores = GpuProgram(graph, encoding, torch.device("cpu"))(torch.tensor(x)).numpy()
        np.testing.assert_allclose(scores, reference.run(graph, x), rtol=rtol, strict=True)
        return scores

    return run
