"""Float32 and int8 engines, each set up to run a float twin as fast as it can."""

import importlib.util
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np

from signbit.bench.twin import float_twin
from signbit.graph import INPUT, Graph
from signbit.graph.inputs import random_batch

Engine = Callable[[np.ndarray], object]

# Both engines report usage over the network, from the moment they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]


# Each peer, and the packages that it needs. ONNX Runtime makes the int8 model for both engines.
PEERS = {
    "ONNX Runtime float32": ("onnx", "onnxruntime"),
    "OpenVINO float32": ("onnx", "openvino"),
    "ONNX Runtime int8": ("onnx", "onnxruntime"),
    "OpenVINO int8": ("onnx", "onnxruntime", "openvino"),
    "PyTorch float32": ("torch",),
}


class Peers:
    """Whichever of the named peers are installed."""

    def __init__(self, graph: Graph, names: Iterable[str] = PEERS) -> None:
        self.twin = float_twin(graph)
        self._names = [name for name in names if all(map(importlib.util.find_spec, PEERS[name]))]

    def engines(self, batch: int, threads: int) -> dict[str, Engine]:
        return {name: self._engine(name, batch, threads) for name in self._names}

    def _engine(self, name: str, batch: int, threads: int) -> Engine:
        if name.startswith("PyTorch"):
            return _pytorch(self.twin, threads)
        model = self.int8 if name.endswith("int8") else self._float32
        if name.startswith("OpenVINO"):
            return _openvino(model, (batch, *self.twin.input.shape), threads)
        return _onnx_runtime(model, threads)

    @cached_property
    def _float32(self) -> bytes:
        from signbit.onnx import to_proto

        return to_proto(self.twin).SerializeToString()

    @cached_property
    def int8(self) -> bytes:
        return _quantized(self._float32, random_batch(self.twin.input, 2))


def _quantized(model: bytes, calibration: np.ndarray) -> bytes:
    """Unsigned activations and signed weights, which both engines run on their int8 kernels."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{INPUT: calibration}])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(model)
        logging.disable(logging.WARNING)  # it advises steps that this model has no need of
        try:
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(source, result, Reader(), activation_type=unsigned)
        finally:
            logging.disable(logging.NOTSET)
        return result.read_bytes()


def _onnx_runtime(model: bytes, threads: int) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Its threads still spin within a run, but not on into the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {INPUT: x})


def _openvino(model: bytes, shape: tuple[int, ...], threads: int) -> Engine:
    import openvino

    core = openvino.Core()
    # Loading its CPU plugin gives the thread a signal stack so small that Ctrl-C overflows it.
    with ThreadPoolExecutor(1) as loader:
        loader.submit(core.get_versions, "CPU").result()
    network = core.read_model(model)
    network.reshape(list(shape))
    # Left to itself it computes "float32" in bfloat16 where the CPU has that.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    # Pinning would bind this thread, and the threads that it starts, to one core.
    settings |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda x: request.infer(x, share_inputs=True, share_outputs=True)


def _pytorch(twin: Graph, threads: int) -> Engine:
    import torch

    from signbit.bench.torch_twin import TorchTwin

    net = TorchTwin(twin).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    torch.set_num_threads(threads)
    return torch.inference_mode()(lambda x: net(torch.from_numpy(x)))
