import numpy as np
import pytest
import torch

from signbit.graph import reference


@pytest.fixture(scope="session", autouse=True)
def without_gpu(missing):
    """The module that interprets kernels and compiles them offline. It needs Triton."""
    try:
        import without_gpu
    except ModuleNotFoundError as error:
        missing(error.name)
    return without_gpu


@pytest.fixture
def interpreter(without_gpu):
    with without_gpu.interpreted():
        yield


@pytest.fixture(params=["interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def checked(request):
    """A function that runs a graph, requires the reference's scores, and returns them."""
    from signbit.gpu import GpuExecutor
    from signbit.gpu.program import Program

    request.getfixturevalue(request.param)

    def run(graph, x, rtol=0):
        if request.param == "cuda":
            scores = GpuExecutor(graph)(x)
        else:
            scores = Program(graph, torch.device("cpu"))(torch.tensor(x)).numpy()
        np.testing.assert_allclose(scores, reference.run(graph, x), rtol=rtol, strict=True)
        return scores

    return run
