"""Small ONNX models for tests, and the two executors that say what they mean."""

import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from signbit.graph.onnx_names import QONNX_DOMAIN
from signbit.report.summary import summarize

QONNX_OPS = {"BipolarQuant", "Quant", "IntQuant", "MultiThreshold", "XnorPopcountMatMul"}
QONNX_OPS |= {"Trunc", "Im2Col"}


class Sketch:
    """A model under construction. `sketch.Mul("x", 2.0)` adds a node and names its output."""

    def __init__(self, *shape, batch="N", dtype=onnx.TensorProto.FLOAT, opset=13):
        declared = helper.make_tensor_value_info("x", dtype, [batch, *shape])
        self.graph = helper.make_graph([], "sketch", [declared], [])
        self.opset = opset

    def __getattr__(self, op_type):
        def add(*inputs, name=None, **attributes):
            names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
            output = f"{op_type}_{len(self.graph.node)}"
            attributes.setdefault("domain", QONNX_DOMAIN if op_type in QONNX_OPS else "")
            node = helper.make_node(op_type, names, [output], name or output, **attributes)
            self.graph.node.append(node)
            return output

        return add

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = f"constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def model(self):
        """The model whose output is the last node's."""
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(QONNX_DOMAIN, 1)]
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=9)
        output = self.graph.node[-1].output[0]
        model.graph.output.append(helper.make_tensor_value_info(output, 1, None))
        return model


def run_onnxruntime(model, x, optimize=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def run_qonnx(model, x, infer_shapes=False):
    """Run a model with a batch size of 1 on each sample."""
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.core.onnx_exec import execute_onnx
    from qonnx.transformation.infer_shapes import InferShapes

    with warnings.catch_warnings(action="ignore"):
        wrapper = ModelWrapper(model, make_deepcopy=True)
        if infer_shapes:
            wrapper = wrapper.transform(InferShapes())
        input, output = wrapper.graph.input[0].name, wrapper.graph.output[0].name
        rows = [execute_onnx(wrapper, {input: row[None].astype(np.float32)}) for row in x]
    return np.concatenate([row[output] for row in rows])


def layers(graph):
    """The operands of each convolution, such as "bit x bits"."""
    found = summarize(graph, dict.fromkeys(graph.tensors, "")).layers
    return [f"{layer.operands}s" for layer in found if layer.operands]
