"""A wrong kernel is caught when it first runs, a right one never is, and later calls are free."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from random_graphs import Grower, random_input

from signbit import SignbitError
from signbit.backends.cuda.layout import Encoding
from signbit.graph import BYTE, INPUT, Window, reference
from signbit.nn import BinaryBlock, BinaryConv2d, BinaryLinear, Sign

SAME = Window((3, 3), before=(1, 1), after=(1, 1))


@pytest.fixture(params=["pretend_gpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def executor(request):
    from signbit.backends.cuda.executor import GpuExecutor

    request.getfixturevalue(request.param)
    return GpuExecutor


@contextmanager
def planted(function, old, new):
    """Put a copy of a Triton function, with one piece of its source changed, in its module."""
    import linecache

    import triton

    assert function.src.count(old) == 1
    source, name = function.src.replace(old, new), f"<{new}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    module, defined = function.fn.__globals__, {}
    exec(compile(source, name, "exec"), module, defined)
    with mock.patch.dict(module, {function.__name__: triton.jit(defined[function.__name__])}):
        yield


@contextmanager
def counted_references():
    with mock.patch.object(reference, "apply", wraps=reference.apply) as apply:
        yield apply


def network(grid=None):
    """With floats, the first layer has real sums and runs in torch."""
    grower = Grower(0, (3, 4, 4), grid)
    x = grower.threshold(grower.conv(INPUT, 40, SAME))
    x = grower.threshold(grower.conv(x, 40, SAME, pad_value=-1))
    return grower.draft.finish(grower.affine(grower.conv(grower.flatten(x), 7, Window())))


def test_a_wrong_fill_is_refused_on_every_call(executor, encoding, monkeypatch):
    from signbit.backends.cuda import steps

    right = steps._operand
    monkeypatch.setattr(steps, "_operand", lambda *args: replace(right(*args), fill=0x55))
    graph = network()
    running = executor(graph, encoding=encoding)
    for _ in range(2):
        with pytest.raises(SignbitError, match=r"layer 'conv#2' gave other results.*device='cpu'"):
            running(random_input(graph, 3))


@pytest.mark.parametrize(
    ("kernel", "old", "new", "message"),
    [
        ("encode", ">= tl.load", "< tl.load", "packs signs"),
        ("product", "inside = position < positions", "inside = position < positions - 1", "conv#2"),
        (
            "product",
            "if SHAPE.packing == 0:",
            "if SHAPE.packing == 0:\n        best += 2",
            "conv#3",
        ),
    ],
    ids=["signs", "last position", "scores"],
)
def test_a_planted_fault_is_caught(executor, encoding, monkeypatch, kernel, old, new, message):
    from signbit.backends.cuda import kernels, steps

    empty = steps._empty  # whose memory could hold the right answer from an earlier test
    monkeypatch.setattr(steps, "_empty", lambda *args: empty(*args).zero_())
    graph = network()
    with planted(getattr(kernels, kernel), old, new), pytest.raises(SignbitError, match=message):
        executor(graph, encoding=encoding)(random_input(graph, 5))


def test_recorded_kernels_are_checked_on_the_callers_samples(executor):
    graph = network(BYTE)
    x = random_input(graph, 3)
    with counted_references() as apply:
        executor(graph)(x)
    (checked,) = apply.call_args_list[0].args[1]
    assert np.array_equal(checked, x[[0, 1, 0]])


def test_later_calls_and_new_weights_are_not_checked(executor):
    graph = network()
    running, x = executor(graph), random_input(graph, 4)
    with counted_references() as apply:
        running(x)
        assert apply.called
        apply.reset_mock()
        running(x)
        running.update(graph)
        running(x)
    assert not apply.called


def test_pairs_unpack_to_what_was_packed():
    values = np.random.default_rng(0).integers(-1, 2, (3, 64), dtype=np.int8)
    assert np.array_equal(Encoding.PAIRS.unpack(Encoding.PAIRS.pack(values)), values)


def real_layer(features=64):
    return BinaryLinear(features, 16, binarize_input=False)


def random_block():
    layer = BinaryLinear(64, 16, binarize_input=Sign(stochastic=True), input_dropout=0.3)
    return BinaryBlock(layer, torch.nn.BatchNorm1d(16))


@pytest.mark.parametrize("build", [lambda: BinaryLinear(64, 16), real_layer, random_block])
def test_a_wrong_training_sum_is_refused_before_statistics_change(device, build):
    from signbit.backends.cuda.training.kernels import sums

    module, x = build().to(device), torch.randn(5, 64, device=device)
    before = [buffer.clone() for buffer in module.buffers()]
    with planted(sums._convolve, "sums.to(out", "(sums + (row == rows - 1)[:, None]).to(out"):
        for _ in range(2):
            with pytest.raises(SignbitError, match=r"other results.*SIGNBIT_PLAIN_PYTORCH"):
                module(x)
    assert all(map(torch.equal, before, module.buffers()))


def test_whole_training_sums_must_be_exact(device):
    from signbit.backends.cuda.training.kernels import sums

    layer, pixels = real_layer(784).to(device), torch.randint(256, (2, 784), device=device)
    fault = planted(sums._convolve, "sums.to(out", "(sums + 1).to(out")
    with fault, pytest.raises(SignbitError, match="other results"):
        layer(pixels.float())


def test_wrong_training_signs_are_refused(device):
    from signbit.backends.cuda.training.kernels import operands

    layer = BinaryLinear(64, 16).to(device)
    fault = planted(operands._pack_both, "_pack(x, x_values", "_pack(x + 1, x_values")
    with fault, pytest.raises(SignbitError, match="other results"):
        layer(torch.randn(6, 64, device=device)[:5])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, on infinity
@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x + 1e6,
        lambda x: x * 1e-41,
        lambda x: x * 5e37,
        lambda x: (x * 2**23).round(),
        lambda x: x * (8 * x).exp(),
        lambda x: x.masked_fill(x > 3, torch.nan),
        lambda x: x.masked_fill(x > 3, torch.inf),
        lambda x: x.half(),
    ],
    ids=["offset", "denormal", "overflow", "large whole", "wide", "nan", "inf", "half"],
)
def test_real_inputs_under_autocast_raise_no_false_alarm(device, spoil):
    layer = BinaryConv2d(32, 6, 3, padding=1, groups=2, padding_value=-1, binarize_input=False)
    x = spoil(torch.randn(3, 32, 5, 5)).to(device)
    with counted_references() as apply, torch.autocast(device.type, torch.float16):
        layer.to(device)(x)
    assert apply.called


def test_the_bound_on_real_sums_allows_for_tensor_cores_that_truncate():
    from signbit.backends.cuda.training.kernels.check import sums_are_right
    from signbit.backends.cuda.training.kernels.operands import Rule

    def truncated(value, bits):
        mantissa, exponent = np.frexp(value)
        return np.ldexp(np.trunc(np.ldexp(mantissa, bits)), exponent - bits)

    x, total = torch.rand(1, 4096, 1, 1, generator=torch.Generator().manual_seed(0)), 0.0
    for term in x.flatten().tolist():  # all positive, so that no error cancels another
        high = truncated(term, 11)
        total = truncated(truncated(total + high, 24) + truncated(term - high, 11), 24)
    pair, rules = (x, torch.ones_like(x)), (Rule(False, False), Rule(True, False))
    sums = torch.full((1, 1, 1, 1), total)
    assert total < x.double().sum() - 0.1
    assert sums_are_right(sums, pair, pair, rules, (Window(), 1, 0))
    assert not sums_are_right(sums * 1.01, pair, pair, rules, (Window(), 1, 0))


def test_a_layer_is_checked_once_and_never_while_recording(kernels_on_cpu, interpreter):
    layer, x = BinaryLinear(64, 16), torch.randn(5, 64)
    recording = mock.patch.multiple(
        torch.cuda, is_initialized=lambda: True, is_current_stream_capturing=lambda: True
    )
    with counted_references() as apply:
        with recording:
            layer(x)
        assert not apply.called
        layer(x)
        assert apply.called
        apply.reset_mock()
        layer(x[:4])
    assert not apply.called


@pytest.mark.gpu
def test_a_layer_not_yet_checked_can_be_recorded(cuda, without_gpu):
    layer, x = BinaryLinear(64, 16).to(cuda), torch.randn(5, 64, device=cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        expected = layer(x)
        without_gpu.first_run._passed.clear()
        with torch.cuda.graph(graph):
            found = layer(x)
    graph.replay()
    assert torch.equal(found, expected)
