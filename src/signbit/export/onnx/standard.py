"""A graph in the standard ops of ONNX."""

import json
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from signbit.errors import SignbitError
from signbit.graph import (
    BIT,
    BYTE,
    INPUT,
    INT8,
    Graph,
    Grid,
    Input,
    Node,
    Output,
    Tensor,
    Window,
    limits,
    onnx_names,
    ops,
)
from signbit.graph.inputs import dtype_of

OPSET = 13
DILATED_AVERAGE_OPSET = 19

# These have no settings, and a twin in ONNX.
_PLAIN_OPS: dict[type[ops.Op], str] = {
    ops.Add: "Add",
    ops.Maximum: "Max",
    ops.Minimum: "Min",
    ops.Multiply: "Mul",
    ops.Reciprocal: "Reciprocal",
    ops.Sigmoid: "Sigmoid",
    ops.Sqrt: "Sqrt",
    ops.Tanh: "Tanh",
}


class OnnxWriter:
    """Standard ops. Activations on any grid are float32, channels first."""

    batch: ClassVar[int | str] = "N"
    has_integer_sums: ClassVar[bool] = True

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.proto = helper.make_graph([], "signbit", [], [])
        averages = (node.op for node in graph.nodes if isinstance(node.op, ops.AvgPool))
        is_dilated = any(op.window.dilation != (1, 1) for op in averages)
        self.opsets = {"": DILATED_AVERAGE_OPSET if is_dilated else OPSET}
        self.names = {*graph.tensors, *(port.name for port in graph.outputs)}
        self.layer = INPUT
        self.named: set[str] = set()

    def model(self) -> onnx.ModelProto:
        values = {port.name: self.input(port) for port in self.graph.inputs}
        for node in self.graph.nodes:
            self.layer = node.name
            values[node.name] = self.convert(node, *(values[name] for name in node.inputs))
        for port in self.graph.outputs:
            self.output(port, values[port.node])
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        model = helper.make_model(
            self.proto,
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
            producer_name="signbit",
        )
        entries = onnx_names.metadata(self.graph)
        helper.set_model_props(model, {key: json.dumps(x) for key, x in entries.items()})
        return model

    def convert(self, node: Node, x: str, *others: str) -> str:
        source, result = self.graph.tensors[node.inputs[0]], self.graph.tensors[node.name]
        match op := node.op:
            case ops.Conv():
                return self.convolve(op, x, source, result)
            case ops.Threshold() if op.grid != BIT:
                if op.flips.any():
                    x = self.emit("Mul", x, per_channel(np.where(op.flips, -1, 1), source))
                return self.count(x, _rising_thresholds(op, source), source)
            case ops.Threshold():
                return self.threshold(op, x, source)
            case ops.Affine(scales, offsets):
                scaled = self.main("Mul", x, per_channel(scales, source))
                return self.emit("Add", scaled, per_channel(offsets, source))
            case ops.PRelu(slopes):
                return self.main("PRelu", x, per_channel(slopes, source))
            case ops.Clamp(0, None):
                return self.main("Relu", x)
            case ops.Clamp():
                return self.main("Clip", x, *op.ends)
            case _ if type(op) in _PLAIN_OPS:
                return self.main(_PLAIN_OPS[type(op)], x, *others)
            case ops.Quantize():
                return self.quantize(op, x)
            case ops.MaxPool() | ops.AvgPool():
                return self.slide(x, op.window, source, result, lambda x, n: self.pool(op, x, n))
            case ops.Pad():
                spatial = len(source.shape) - 1
                # Before 1.32, ONNX Runtime loses a border of +0 ahead of a max pool.
                return self.main("Pad", x, _borders(op.window, spatial), op.value or -0.0)
            case ops.Concat():
                return self.main("Concat", x, *others, axis=1)
            case ops.Softmax(log):
                return self.main("LogSoftmax" if log else "Softmax", x, axis=1)
            case ops.ReduceChannels("max") if self.opsets[""] == OPSET:
                return self.main("ReduceMax", x, axes=[1])  # later opsets take an input
            case ops.ReduceChannels(kind):
                return self.main(f"Reduce{kind.title()}", x, np.ones(1, np.int64))
            case ops.PackBits():
                return self.pack_bits(x, source, result)
            case ops.Gather(indices):
                for axis, each in enumerate(indices, 1):
                    x = self.main("Gather", x, np.array(each, np.int64), axis=axis) if each else x
                return x
            case ops.DepthToSpace():
                return self.depth_to_space(op, x, source, result)
            case ops.Resize():
                return self.resize(op, x, result)
            case ops.Reshape(shape):
                return self.main("Reshape", x, np.array([-1, *shape], np.int64))
            case ops.Permute(axes):
                return self.main("Transpose", x, perm=[0, *(axis + 1 for axis in axes)])
        raise AssertionError(op)

    def input(self, port: Input) -> str:
        self.layer, is_whole = port.name, port.tensor.is_whole
        dtype = helper.np_dtype_to_tensor_dtype(dtype_of(port.tensor))
        self.proto.input.append(self.declare(port.name, port.tensor.shape, dtype))
        return self.emit("Cast", port.name, to=TensorProto.FLOAT) if is_whole else port.name

    def output(self, port: Output, x: str) -> None:
        is_taken = any(port.name == each.name for each in self.graph.inputs)
        self.layer, name = port.node, self.fresh(port.name) if is_taken else port.name
        is_last = any(node.output[0] == x for node in self.proto.node[-1:])
        if port.is_bytes:
            self.emit("QuantizeLinear", x, 1.0, np.array(0, np.uint8))
        elif len(self.graph.outputs) > 1 or not is_last:
            self.emit("Identity", x)
        self.proto.node[-1].output[0] = name
        dtype = TensorProto.UINT8 if port.is_bytes else TensorProto.FLOAT
        self.proto.output.append(self.declare(name, self.graph.tensors[port.node].shape, dtype))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.emit("Reshape", x, np.array([-1, *shape], np.int64))

    def pack_bits(self, x: str, source: Tensor, result: Tensor) -> str:
        borders = np.array([0, 0, 0, -source.size % 8], np.int64)
        bits = self.reshape(self.emit("Pad", self.emit("Relu", x), borders), (result.size, 8))
        powers = 2 ** np.arange(8, dtype=np.float32)[:, None]
        return self.reshape(self.main("MatMul", bits, powers), result.shape)

    def depth_to_space(self, op: ops.DepthToSpace, x: str, source: Tensor, result: Tensor) -> str:
        if len(source.shape) == 3 and op.block[0] == op.block[1]:
            return self.main("DepthToSpace", x, blocksize=op.block[0])
        blocks = self.reshape(x, (*op.block, result.channels, *source.plane))
        return self.reshape(self.main("Transpose", blocks, perm=[0, 3, 4, 1, 5, 2]), result.shape)

    def resize(self, op: ops.Resize, x: str, result: Tensor) -> str:
        how = {"mode": "linear", "coordinate_transformation_mode": op.alignment}
        if op.scales:
            scales = (1, 1, *op.scales[3 - len(result.shape) :])
            return self.main("Resize", x, "", np.array(scales, np.float32), **how)
        sizes: str | np.ndarray = np.array([1, *result.shape], np.int64)
        if self.batch != 1:
            batch = self.emit("Gather", self.emit("Shape", x), np.zeros(1, np.int64))
            sizes = self.emit("Concat", batch, np.array(result.shape, np.int64), axis=0)
        return self.main("Resize", x, "", "", sizes, **how)

    def threshold(self, op: ops.Threshold, x: str, source: Tensor) -> str:
        # ONNX's own Sign would send a tie to 0.
        reached = self.main("GreaterOrEqual", x, per_channel(op.thresholds, source))
        signs = per_channel(np.where(op.flips, -1, 1), source)
        return self.emit("Where", reached, signs, -signs)

    def count(self, x: str, thresholds: np.ndarray, source: Tensor) -> str:
        first, *others = (per_channel(column, source) for column in thresholds.T)
        reached = [self.main("GreaterOrEqual", x, first)]
        reached += [self.emit("GreaterOrEqual", x, column) for column in others]
        return self.emit("Sum", *(self.emit("Cast", y, to=TensorProto.FLOAT) for y in reached))

    def quantize(self, op: ops.Quantize, x: str) -> str:
        codes = self.main("QuantizeLinear", x, 1.0, np.array(op.zero_point, np.uint8))
        if op.top < BYTE.high:
            codes = self.emit("Clip", codes, np.array(0, np.uint8), np.array(op.top, np.uint8))
        return self.emit("Cast", codes, to=TensorProto.FLOAT)

    def whole_weights(self, levels: np.ndarray, grid: Grid) -> str:
        # ONNX Runtime may fuse a DequantizeLinear into a product that rounds its other operand.
        return self.emit("Cast", levels, to=TensorProto.FLOAT)

    def whole_number(self, value: int) -> str:
        return self.constant(value)

    def whole_sums(self, x: str) -> str:
        # Rounding changes no whole number, but it keeps a runtime from folding the next scale into
        # the weights or the next addend into the sum, which would round differently.
        return self.emit("Round", x)

    def convolve(self, op: ops.Conv, x: str, source: Tensor, result: Tensor) -> str:
        in_integers = self.has_integer_sums and _needs_integer_sums(op, source)

        def product(op_type: str, x: str, values: np.ndarray, **attributes: Any) -> str:
            if in_integers:
                sums = self.integer_product(op_type, x, values, -op.byte_offset, **attributes)
            else:
                weights = self.whole_weights(values, op.grid) if op.grid else values
                sums = self.main(op_type, x, weights, **attributes)
            return self.whole_sums(sums) if op.sums(source) else sums

        def convolution(x: str, spatial: int) -> str:
            attributes = _window_attributes(op.window, spatial)
            if op.pad_value and op.window.is_padded:
                x = self.emit("Pad", x, _borders(op.window, spatial), op.pad_value)
                del attributes["pads"]
            values = op.values() if spatial == 2 else op.values()[:, :, 0]
            return product("Conv", x, values, group=op.groups, **attributes)

        if op.byte_scale != 1:
            x = self.emit("Mul", x, self.whole_number(op.byte_scale))
        if op.byte_offset and not in_integers:
            x = self.emit("Add", x, self.whole_number(op.byte_offset))
        if len(source.shape) == 1 and op.groups == 1 and not op.window.is_padded:
            return product("MatMul", x, op.values()[:, :, 0, 0].T)
        return self.slide(x, op.window, source, result, convolution)

    def integer_product(
        self, op_type: str, x: str, levels: np.ndarray, zero_point: int, **attributes: Any
    ) -> str:
        # With signed weights, ONNX Runtime's sums of pairs can saturate on chips without VNNI.
        weights = (levels.astype(np.int16) - INT8.low).astype(np.uint8)
        zero_points = (np.array(value, np.uint8) for value in (zero_point, -INT8.low))
        x = self.emit("Cast", x, to=TensorProto.UINT8)
        sums = self.main(f"{op_type}Integer", x, weights, *zero_points, **attributes)
        return self.emit("Cast", sums, to=TensorProto.FLOAT)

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
        return self.main("AveragePool", x, count_include_pad=int(op.count_padding), **attributes)

    def slide(
        self, x: str, window: Window, source: Tensor, result: Tensor, op: Callable[[str, int], str]
    ) -> str:
        """Apply `op(x, spatial_axes)`, on a plane if the window needs axes that `x` lacks."""
        spatial = len(source.shape) - 1
        if spatial == 2 or (spatial == 1 and window.before[0] == window.after[0] == 0):
            return op(x, spatial)
        plane = self.reshape(x, (source.channels, *source.plane))
        return self.reshape(op(plane, 2), result.shape)

    def main(self, op_type: str, *inputs: str | np.ndarray | float, **attributes: Any) -> str:
        """Emit the node that bears the layer's own name, which the importer gives back to it."""
        output = self.emit(op_type, *inputs, **attributes)
        if self.layer not in self.named:  # a name is for one node
            self.proto.node[-1].name = self.layer
            self.named.add(self.layer)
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


def _needs_integer_sums(op: ops.Conv, x: Tensor) -> bool:
    """Whether float32 could round a layer's partial sums, and ONNX's integer ops can make them."""
    fits = op.byte_scale == 1 and -op.byte_offset in range(BYTE.levels)
    if not (fits and x.grid and x.is_within(BYTE) and op.sums(x)):
        return False
    if op.pad_value and op.window.is_padded:
        return False
    totals = np.abs(op.values().astype(np.int16)).sum((1, 2, 3), np.int64)
    return int(totals.max()) * x.grid.scaled(1, op.byte_offset).bound > limits.MAX_EXACT


def _rising_thresholds(op: ops.Threshold, x: Tensor) -> np.ndarray:
    """Sorted thresholds that count the same with no flips, once flipped channels are negated."""
    # Being below t is having a negation that reaches the first value past -t.
    past = 1 - np.ceil(op.thresholds) if x.is_whole else np.nextafter(-op.thresholds, np.inf)
    return np.sort(np.where(op.flips[:, None], past, op.thresholds))


def per_channel(vector: np.ndarray, x: Tensor) -> np.ndarray:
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
