"""Float32 and int8 engines, each set up to run a float twin as fast as it can."""

import importlib.util
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from signbit.bench.networks import random_batch
from signbit.bench.twin import float_twin
from signbit.graph import INPUT, Graph

Engine = Callable[[np.ndarray], object]

# Both engines report usage over the network, from the moment they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]


class Peers:
    """Whichever of ONNX Runtime, OpenVINO and PyTorch are installed."""

    def __init__(self, graph: Graph) -> None:
        self.twin = float_twin(graph)

    def engines(self, batch: int, threads: int) -> dict[str, Engine]:
        engines = {}
        for precision, model in self._onnx_models.items():
            if _has("onnxruntime"):
                engines[f"ONNX Runtime {precision}"] = _onnx_runtime(model, threads)
            if _has("openvino"):
                shape = (batch, *self.twin.input.shape)
                engines[f"OpenVINO {precision}"] = _openvino(model, shape, threads)
        if _has("torch"):
            engines["PyTorch float32"] = _pytorch(self.twin, threads)
        return engines

    @cached_property
    def _onnx_models(self) -> dict[str, bytes]:
        if not _has("onnx"):
            return {}
        from signbit.onnx import to_proto

        model = to_proto(self.twin).SerializeToString()
        if not _has("onnxruntime"):
            return {"float32": model}
        return {"float32": model, "int8": _quantized(model, random_batch(self.twin.input, 2))}


def _has(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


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
