"""Time a QONNX model in signbit beside the `qonnx` package's executor, which Brevitas uses.

python benchmarks/qonnx_executor.py MODEL.onnx
"""

import os
import sys
from functools import partial

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the executor imports ONNX Runtime

import numpy as np
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.util.cleanup import cleanup_model

import signbit
from signbit.bench import timing

model, theirs = signbit.load(sys.argv[1], threads=1), cleanup_model(ModelWrapper(sys.argv[1]))
x = np.random.default_rng(0).random((1, *model.input_shape), np.float32)
calls = {"signbit": partial(model, x), "qonnx": partial(execute_onnx, theirs, {"global_in": x})}
np.testing.assert_allclose(calls["signbit"](), calls["qonnx"]()["global_out"], atol=1e-4)
for row in timing.compare("", 1, 1, calls, seconds=1):
    print(f"{row.engine}: {row.seconds * 1e3:.3f} ms, {row.ratio:.0f} times signbit's")
