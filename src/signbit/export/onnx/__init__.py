"""From a graph to ONNX, in standard ops or in QONNX's."""

import json
import os
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from signbit.errors import SignbitError, require
from signbit.export.onnx import finn
from signbit.files import replacing
from signbit.graph import BIT, INPUT, Graph, Node, Tensor, Window, limits, onnx_names, ops
from signbit.graph.network import only

Dialect = Literal["onnx", "qonnx"]
OPSET = 13
DILATED_AVERAGE_OPSET = 19


def write(graph: Graph, path: str | os.PathLike[str], dialect: Dialect = "onnx") -> None:
    """Write an `.onnx` file. An earlier file stays whole until the new one is complete."""
    contents = to_proto(graph, dialect).SerializeToString()
    with replacing(path) as file:
        file.write(contents)


def to_proto(graph: Graph, dialect: Dialect = "onnx") -> onnx.ModelProto:
    """The graph in standard ops with a free batch size ("onnx"), or for FPGA flows ("qonnx")."""
    writers = {"onnx": _OnnxWriter, "qonnx": _QonnxWriter}
    require(dialect in writers, f"the dialect must be 'onnx' or 'qonnx', not {dialect!r}.")
    size = 4 * sum(node.op.weights.size for node in graph.nodes if isinstance(node.op, ops.Conv))
    require(
        size < limits.MAX_FILE_BYTES,
        f"the weights take {size:,} bytes as float32, and an ONNX file holds 2 GiB. "
        "Save the model as .safetensors.",
    )
    return writers[dialect](graph).model()


class _OnnxWriter:
    """Standard ops. Activations on any grid are float32, channels first."""

    batch: ClassVar[int | str] = "N"

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.proto = helper.make_graph([], "signbit", [], [])
        self.opsets = {"": OPSET}
        self.names = set(graph.tensors)
        self.layer = INPUT

    def model(self) -> onnx.ModelProto:
        values = {only(self.graph.inputs).name: self.input()}
        for node in self.graph.nodes:
            self.layer = node.name
            values[node.name] = self.convert(node, *(values[name] for name in node.inputs))
        port = only(self.graph.outputs)
        self.layer, output = port.node, self.fresh(port.name)
        if self.proto.node[-1].output[0] != values[port.node]:
            self.emit("Identity", values[port.node])
        self.proto.node[-1].output[0] = output
        self.proto.output.append(self.declare(output, self.graph.output.shape))
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        model = helper.make_model(
            self.proto,
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
            producer_name="signbit",
        )
        lists = {
            onnx_names.CLASSES_KEY: self.graph.classes,
            onnx_names.COLUMNS_KEY: self.graph.columns,
        }
        helper.set_model_props(model, {key: json.dumps(lists[key]) for key in lists if lists[key]})
        return model

    def convert(self, node: Node, x: str, *others: str) -> str:
        source, result = self.graph.tensors[node.inputs[0]], self.graph.tensors[node.name]
        match op := node.op:
            case ops.Conv():
                return self.convolve(op, x, source, result)
            case ops.Threshold() if op.grid != BIT:
                return self.count_thresholds(op, x, source)
            case ops.Threshold():
                return self.threshold(op, x, source)
            case ops.Affine(scales, offsets):
                scaled = self.main("Mul", x, _per_channel(scales, source))
                return self.emit("Add", scaled, _per_channel(offsets, source))
            case ops.PRelu(slopes):
                return self.main("PRelu", x, _per_channel(slopes, source))
            case ops.Clamp(0, None):
                return self.main("Relu", x)
            case ops.Clamp():
                return self.main("Clip", x, *op.ends)
            case ops.Sigmoid():
                return self.main("Sigmoid", x)
            case ops.Quantize(zero_point, top):
                x = x if top == 255 else self.emit("Clip", x, -zero_point, top - zero_point)
                return self.quantize(x, zero_point)
            case ops.MaxPool() | ops.AvgPool():
                return self.slide(x, op.window, source, result, lambda x, n: self.pool(op, x, n))
            case ops.Pad():
                spatial = len(source.shape) - 1
                # Before 1.32, ONNX Runtime loses a border of +0 ahead of a max pool.
                return self.main("Pad", x, _borders(op.window, spatial), op.value or -0.0)
            case ops.Add():
                return self.main("Add", x, *others)
            case ops.Concat():
                return self.main("Concat", x, *others, axis=1)
            case ops.Softmax(log):
                return self.main("LogSoftmax" if log else "Softmax", x, axis=1)
            case ops.Reshape(shape):
                return self.main("Reshape", x, np.array([-1, *shape], np.int64))
            case ops.Permute(axes):
                return self.main("Transpose", x, perm=[0, *(axis + 1 for axis in axes)])
        raise AssertionError(op)

    def input(self) -> str:
        is_bytes = self.graph.input.is_whole
        dtype = TensorProto.UINT8 if is_bytes else TensorProto.FLOAT
        self.proto.input.append(self.declare(INPUT, self.graph.input.shape, dtype))
        return self.emit("Cast", INPUT, to=TensorProto.FLOAT) if is_bytes else INPUT

    def threshold(self, op: ops.Threshold, x: str, source: Tensor) -> str:
        # ONNX's own Sign would send a tie to 0.
        reached = self.main("GreaterOrEqual", x, _per_channel(op.thresholds, source))
        signs = _per_channel(np.where(op.flips, -1, 1), source)
        return self.emit("Where", reached, signs, -signs)

    def count_thresholds(self, op: ops.Threshold, x: str, source: Tensor) -> str:
        flips = _per_channel(op.flips, source)
        reached = [
            self.emit("GreaterOrEqual", x, _per_channel(row, source)) for row in op.thresholds.T
        ]
        return self.main("Sum", *(self.emit("Where", each, 1 - flips, flips) for each in reached))

    def quantize(self, x: str, zero_point: int) -> str:
        levels = self.main("QuantizeLinear", x, 1.0, np.array(zero_point, np.uint8))
        return self.emit("Cast", levels, to=TensorProto.FLOAT)

    def binary_weights(self, values: np.ndarray) -> str | np.ndarray:
        return values

    def whole_number(self, value: int) -> str:
        return self.constant(value)

    def whole_sums(self, x: str) -> str:
        # Rounding changes no whole number, but it keeps a runtime from folding the next scale into
        # the weights or the next addend into the sum, which would round differently.
        return self.emit("Round", x)

    def convolve(self, op: ops.Conv, x: str, source: Tensor, result: Tensor) -> str:
        def product(op_type: str, x: str, values: np.ndarray, **attributes: Any) -> str:
            values = values.astype(np.float32)
            weights = self.binary_weights(values) if op.grid == BIT else values
            sums = self.main(op_type, x, weights, **attributes)
            return self.whole_sums(sums) if result.is_whole else sums

        def convolution(x: str, spatial: int) -> str:
            attributes = _window_attributes(op.window, spatial)
            if op.pad_value and op.window.is_padded:
                x = self.emit("Pad", x, _borders(op.window, spatial), op.pad_value)
                del attributes["pads"]
            values = op.values() if spatial == 2 else op.values()[:, :, 0]
            return product("Conv", x, values, group=op.groups, **attributes)

        if op.byte_scale != 1:
            x = self.emit("Mul", x, self.whole_number(op.byte_scale))
        if op.byte_offset:
            x = self.emit("Add", x, self.whole_number(op.byte_offset))
        if len(source.shape) == 1 and op.groups == 1 and not op.window.is_padded:
            return product("MatMul", x, op.values()[:, :, 0, 0].T)
        return self.slide(x, op.window, source, result, convolution)

    def pool(self, op: ops.MaxPool | ops.AvgPool, x: str, spatial: int) -> str:
        window = op.window
        attributes = _window_attributes(window, spatial)
        # ONNX Runtime refuses padding as wide as the kernel, which a dilated window can have.
        is_wide = np.any(np.maximum(window.before, window.after) >= window.size)
        if isinstance(op, ops.MaxPool):
            if is_wide:
                x = self.emit("Pad", x, _borders(window, spatial), -np.inf)
                del attributes["pads"]
            return self.main("MaxPool", x, **attributes)
        if is_wide:
            raise SignbitError(
                f"layer {self.layer!r} (AvgPool) has padding as wide as its window, "
                "which ONNX Runtime does not run. Use less padding."
            )
        if window.dilation == (1, 1):
            del attributes["dilations"]
        else:
            self.opsets[""] = DILATED_AVERAGE_OPSET
        return self.main("AveragePool", x, count_include_pad=int(op.count_padding), **attributes)

    def slide(
        self, x: str, window: Window, source: Tensor, result: Tensor, op: Callable[[str, int], str]
    ) -> str:
        """Apply `op(x, spatial_axes)`, on a plane if the window needs axes that `x` lacks."""
        spatial = len(source.shape) - 1
        if spatial == 2 or (spatial == 1 and window.before[0] == window.after[0] == 0):
            return op(x, spatial)
        plane = self.emit("Reshape", x, np.array([-1, source.channels, *source.plane], np.int64))
        return self.emit("Reshape", op(plane, 2), np.array([-1, *result.shape], np.int64))

    def main(self, op_type: str, *inputs: str | np.ndarray | float, **attributes: Any) -> str:
        """Emit the node that bears the layer's own name, which the importer gives back to it."""
        output = self.emit(op_type, *inputs, **attributes)
        self.proto.node[-1].name = self.layer
        return output

    def emit(self, op_type: str, *inputs: str | np.ndarray | float, **attributes: Any) -> str:
        """Add a node, with an initialiser for each input that is not a name."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = self.fresh(f"{self.layer}/{op_type}")
        self.proto.node.append(helper.make_node(op_type, names, [output], output, **attributes))
        return output

    def constant(self, value: np.ndarray | float) -> str:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        name = self.fresh(f"{self.layer}/constant")
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name

    def fresh(self, name: str) -> str:
        unique, repeats = name, 1
        while unique in self.names:
            repeats += 1
            unique = f"{name}_{repeats}"
        self.names.add(unique)
        return unique

    def declare(
        self, name: str, shape: tuple[int, ...], dtype: int = TensorProto.FLOAT
    ) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, dtype, [self.batch, *shape])


class _QonnxWriter(_OnnxWriter):
    """QONNX's quantisers, with a fixed shape on every tensor, as its executor demands."""

    batch = 1

    def __init__(self, graph: Graph) -> None:
        super().__init__(finn.rearranged(graph))
        self.zero_padded = finn.zero_padded(self.graph)

    def model(self) -> onnx.ModelProto:
        self.opsets[onnx_names.QONNX_DOMAIN] = 1
        model = super().model()
        # Shape inference does not know QONNX's ops, but each keeps its input's shape.
        plain = onnx.ModelProto()
        plain.CopyFrom(model)
        for node in plain.graph.node:
            if node.domain:
                node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))
        model.graph.value_info.extend(onnx.shape_inference.infer_shapes(plain).graph.value_info)
        model.graph.value_info.extend(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in model.graph.initializer
        )
        return model

    def input(self) -> str:
        self.proto.input.append(self.declare(INPUT, self.graph.input.shape))
        if self.graph.input.is_whole:
            self.annotate(INPUT, "UINT8")
        return INPUT

    def threshold(self, op: ops.Threshold, x: str, source: Tensor) -> str:
        # FINN would pad a BIPOLAR tensor with -1. Two equal steps give a sign that has room for 0.
        steps, datatype = (2, "INT2") if self.layer in self.zero_padded else (1, "BIPOLAR")
        bits = self.main(
            "MultiThreshold",
            x,
            np.repeat(op.thresholds, steps, axis=1),
            domain=onnx_names.QONNX_DOMAIN,
            out_dtype=datatype,
            out_scale=2 / steps,
            out_bias=-1.0,
            data_layout="NCHW",  # channels first, for any number of axes
        )
        if op.flips.any():
            return self.emit("Mul", bits, _per_channel(np.where(op.flips, -1, 1), source))
        return bits

    def quantize(self, x: str, zero_point: int) -> str:
        # FINN refuses an unsigned Quant here, and would round a signed one's ties upwards.
        levels = self.main("Round", self.emit("Clip", x, -zero_point, 255 - zero_point))
        self.annotate(levels, "INT9" if zero_point else "UINT8")
        return self.emit("Add", levels, self.whole_number(zero_point)) if zero_point else levels

    def binary_weights(self, values: np.ndarray) -> str:
        # FINN converts a file only if it has a Quant, so BipolarQuant would not do.
        how = {"signed": 1, "narrow": 0, "rounding_mode": "ROUND"}
        return self.emit("Quant", values, 1.0, 0.0, 1.0, domain=onnx_names.QONNX_DOMAIN, **how)

    def whole_number(self, value: int) -> str:
        name = self.constant(value)
        self.annotate(name, "INT32")
        return name

    def annotate(self, tensor: str, datatype: str) -> None:
        note = self.proto.quantization_annotation.add(tensor_name=tensor)
        note.quant_parameter_tensor_names.add(key=onnx_names.DATATYPE_KEY, value=datatype)

    def whole_sums(self, x: str) -> str:
        return x  # QONNX runs one node at a time, and fuses nothing


def _per_channel(vector: np.ndarray, x: Tensor) -> np.ndarray:
    return vector.astype(np.float32).reshape(1, -1, *[1] * (len(x.shape) - 1))


def _borders(window: Window, spatial: int) -> np.ndarray:
    """A window's padding as the Pad op takes it."""
    first = 2 - spatial
    return np.array([0, 0, *window.before[first:], 0, 0, *window.after[first:]], np.int64)


def _window_attributes(window: Window, spatial: int) -> dict[str, tuple[int, ...]]:
    return {
        "kernel_shape": window.size[-spatial:],
        "strides": window.stride[-spatial:],
        "dilations": window.dilation[-spatial:],
        "pads": window.before[-spatial:] + window.after[-spatial:],
    }
