"""The ONNX targets of parsers.py: raw bytes, and edits that keep the protobuf well formed."""

import atheris
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_models import Sketch
from random_graphs import random_graph, random_input

from signbit.graph import file, reference
from signbit.graph.onnx_names import CHANNELS_LAST_DOMAIN
from signbit.importers.onnx import constants, converters
from signbit.onnx import read, to_proto

OP_TYPES = sorted({*converters.CONVERTERS, *constants.POINTWISE, *constants.OTHERS})
INTEGERS = [0, 1, 1, 2, 2, 3, 4, 8, -1, -2, 255, 2**16, 2**24, 2**31, 2**63 - 1, -(2**63)]
FLOATS = [0.0, 1.0, -1.0, 0.5, 2.0, 8.0, 255.0, 1e-45, 3e38, np.inf, -np.inf, np.nan]
TEXTS = [b"SAME_UPPER", b"SAME_LOWER", b"VALID", b"NHWC", b"NC", b"FLOOR", b"", b"\xff"]
ATTRIBUTES = {
    "axis group keepdims ceil_mode count_include_pad transB signed narrow to start": INTEGERS,
    "axes perm pads strides dilations kernel_shape starts ends value_ints": None,
    "kernel_size stride pad_amount": None,
    "pad_value output_dtype": INTEGERS,
    "alpha beta epsilon out_scale out_bias min value": FLOATS,
    "auto_pad data_layout rounding_mode mode": TEXTS,
}


def foreign_models():
    """What other tools write and the exporter does not."""
    weights, vector = np.resize([1.0, -1, -1], (4, 2, 2, 2)), [1.0, 2.5, -3, 0.5]
    larq = s = Sketch(3, 3, 2)
    x = s.Pad(s.Sign(s.Add(s.Sign("x"), 0.1)), [0, 1, 0, 0] * 2, 1.0)
    x = s.Conv(s.Transpose(x, perm=[0, 3, 1, 2]), weights / 3, vector)
    x = s.Transpose(s.Sign(s.MaxPool(x, kernel_shape=[2, 2])), perm=[0, 2, 3, 1])
    s.Softmax(s.Gemm(s.ReduceMean(x, axes=[1, 2], keepdims=0), weights.reshape(4, 8), [1.0]))
    brevitas = s = Sketch(2, 2, batch=1)
    batch = s.Unsqueeze(s.Gather(s.Shape("x"), 0), [0])
    x = s.Quant(s.Reshape("x", s.Concat(batch, [-1], axis=0)), 0.25, 0.0, 8.0, signed=1)
    x = s.MatMul(x, s.Transpose(s.Quant(np.eye(4) - 0.5, 1.0, 0.0, 1.0, signed=1)))
    x = s.MultiThreshold(s.BatchNormalization(x, vector, vector, vector, [1.0] * 4), [[0.0]])
    s.TopK(s.Div(s.XnorPopcountMatMul(x, np.eye(4)), s.Pow(2.0, 0.5)), [1])
    lowered = s = Sketch(3, 3, 2, batch=1)
    x = s.Quant("x", 0.25, 1, 4.0, signed=0, rounding_mode="HALF_UP")
    x = s.Im2Col(s.Trunc(x, 0.25, 0.0, 4.0, 2.0), kernel_size=[2, 2], stride=[1, 1])
    x = s.MatMul(x, s.Transpose(s.Quant(np.eye(4, 8), np.full((4, 1), 0.3), 0.0, s.Ceil(2.5))))
    x = s.MultiThreshold(s.Trunc(x, 1.0, 0.0, 8.0, 2.0, 3.0), [vector], data_layout="NHWC")
    s.Conv(x, np.eye(4).reshape(1, 2, 2, 4), domain=CHANNELS_LAST_DOMAIN)
    pairs = s = Sketch(4)
    x = s.Mul(s.Cast(s.Greater(s.Abs("x"), 0.5), to=1), s.Sign("x"))
    x = s.Clip(s.QuantizeLinear(x, 0.3, np.int8(1)), np.int8(-2), np.int8(1))
    codes = s.QuantizeLinear(np.eye(4) * 300, vector, np.uint8([0, 9, 99, 255]))
    x = s.MatMul(s.DequantizeLinear(x, 0.3), s.DequantizeLinear(codes, vector, np.uint8([7] * 4)))
    s.Cast(s.MatMulInteger(s.QuantizeLinear(x, 2.0), codes, np.uint8(3), np.uint8(128)), to=1)
    decoder = s = Sketch(4, 3, 3, opset=18)
    x = s.ConvTranspose("x", np.ones((4, 2, 3, 3)), strides=[2, 2], pads=[1] * 4, group=2)
    x = s.Resize(s.Resize(x, "", [1, 1, 2.0, 1.5]), "", "", [4, 4], axes=[2, 3], mode="linear")
    x = s.Mul(x, s.Expand(s.ReduceL2(x, [1]), [1, 4, 1, 1]))
    x = s.Slice(s.DepthToSpace(x, blocksize=2, mode="CRD"), [1], [-1], [2], [1])
    x = s.SpaceToDepth(
        s.Pad(s.Tile(x, [1, 2, 1, 1]), [0, 0, 1, 1] * 2, mode="reflect"), blocksize=2
    )
    s.LpNormalization(s.Pow(s.Gather(s.Split(x, [8], axis=1), [2, 0], axis=1), 2.0))
    return [model.model() for model in (larq, brevitas, lowered, pairs, decoder)]


def small_exports():
    models = (to_proto(random_graph(n), ("onnx", "qonnx")[n // 2 % 2]) for n in range(200))
    return [model for model in models if model.ByteSize() < 8_000][:12]


MODELS = [model.SerializeToString() for model in foreign_models() * 8 + small_exports()]


def graph_seeds(folder):
    return [np.random.default_rng(seed).bytes(64) for seed in range(500)]


def onnx_bytes(content, folder):
    (folder / "model.onnx").write_bytes(content)
    graph = read(folder / "model.onnx")
    file.to_bytes(graph)
    if sum(tensor.size for tensor in graph.tensors.values()) < 20_000:
        with np.errstate(all="ignore"):
            reference.run(graph, random_input(graph, 1))


def onnx_graph(content, folder):
    onnx_bytes(edited_model(content).SerializeToString(), folder)


def edited_model(content):
    choose = atheris.FuzzedDataProvider(content)
    model = onnx.load_model_from_string(choose.PickValueInList(MODELS))
    for _ in range(choose.ConsumeIntInRange(1, 5)):
        edit(model.graph, choose.PickValueInList)
    return model


def edit(graph, pick):
    def some(values):
        return [pick(values) for _ in range(pick([0, 1, 1, 2, 2, 3, 4, 8]))]

    def new_constant():
        values = np.array(
            pick([some(INTEGERS), np.float32(some(FLOATS)), np.float32(pick(FLOATS))])
        )
        shape = pick([values.shape, values.shape, (-1, 1), (-1, 1, 1)])
        name = f"new{len(graph.initializer)}"
        graph.initializer.append(numpy_helper.from_array(values.reshape(shape), name))
        return name

    def operand():
        earlier = [graph.input[0].name, "", *(other.output[0] for other in graph.node[:index])]
        return pick(earlier) if pick([True, False]) else new_constant()

    index = pick(list(range(len(graph.node))))
    node = graph.node[index]
    match pick(["type", "insert", "insert", "input", "input", "attribute", "shape", "tensor"]):
        case "type":
            node.op_type = pick(OP_TYPES)
        case "insert" if node.input:
            slot, name = pick(list(range(len(node.input)))), f"inserted{len(graph.node)}"
            inputs = [node.input[slot], *(operand() for _ in range(pick([0, 1, 1, 2, 3])))]
            new = helper.make_node(pick(OP_TYPES), inputs, [name], domain=pick(["", node.domain]))
            node.input[slot] = name
            graph.node.insert(index, new)
        case "input":
            slot = pick(list(range(len(node.input) + 1)))
            node.input[:] = [
                *node.input[:slot],
                *[operand()] * pick([0, 1, 1]),
                *node.input[slot + 1 :],
            ]
        case "attribute":
            names, values = pick(list(ATTRIBUTES.items()))
            name, value = pick(names.split()), pick(values) if values else some(INTEGERS) or [0]
            kept = [attribute for attribute in node.attribute if attribute.name != name]
            del node.attribute[:]
            node.attribute.extend([*kept, helper.make_attribute(name, value)])
        case "shape":
            pick(list(graph.input[0].type.tensor_type.shape.dim)).dim_value = pick(INTEGERS)
        case "tensor":
            tensor = pick(list(graph.initializer))
            if pick([True, False]):
                tensor.dims[:] = some(INTEGERS)
            else:
                tensor.data_type = pick(list(range(28)))
