from unittest import mock

import numpy as np
import pytest
import torch

from signbit.gpu.layout import Encoding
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
def interpreter(without_gpu, monkeypatch):
    """Interpret every launch, with a NumPy model of the 1-bit instruction."""
    from triton.runtime import interpreter

    from signbit.gpu import compiler

    def and_popcount(a, b, total, *precision):
        both = a.data.view(np.uint8)[:, :, None] & b.data.view(np.uint8)[None]
        counts = np.bitwise_count(both).sum(1, dtype=np.int32)
        return interpreter.TensorHandle(total.data + counts, total.dtype)

    def build_one_bit(*args, **options):
        binary = compiler.build(*args, **options)

        def launch(*args):
            with mock.patch.object(interpreter.interpreter_builder, "create_dot", and_popcount):
                binary.launch(*args)

        return without_gpu.Launchable(launch)

    monkeypatch.setattr(compiler, "build_one_bit", build_one_bit)
    with without_gpu.interpreted():
        yield


@pytest.fixture(params=Encoding, ids=lambda encoding: encoding.instruction)
def encoding(request):
    return request.param


@pytest.fixture(params=["interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def checked(request, encoding):
    """A function that runs a graph, requires the reference's scores, and returns them."""
    from signbit.gpu import GpuExecutor
    from signbit.gpu.program import Program

    request.getfixturevalue(request.param)

    def run(graph, x, rtol=0):
        if request.param == "cuda":
            scores = GpuExecutor(graph, encoding=encoding)(x)
        else:
            scores = Program(graph, encoding, torch.device("cpu"))(torch.tensor(x)).numpy()
        np.testing.assert_allclose(scores, reference.run(graph, x), rtol=rtol, strict=True)
        return scores

    return run
