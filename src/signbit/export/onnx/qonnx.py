"""A graph with QONNX's quantisers, which state each width."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from signbit.export.onnx import finn
from signbit.export.onnx.standard import OnnxWriter, per_channel
from signbit.graph import (
    BIT,
    BYTE,
    Graph,
    Grid,
    Input,
    Tensor,
    onnx_names,
    ops,
)
from signbit.graph.inputs import dtype_of


class QonnxWriter(OnnxWriter):
    """QONNX's quantisers, with a fixed shape on every tensor, as its executor demands."""

    batch = 1
    has_integer_sums = False

    def __init__(self, graph: Graph) -> None:
        super().__init__(finn.rearranged(graph))
        self.zero_padded = finn.zero_padded(self.graph)
        self.before_layers = finn.before_layers(self.graph)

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

    def input(self, port: Input) -> str:
        self.proto.input.append(self.declare(port.name, port.tensor.shape))
        if port.tensor.is_whole:
            self.annotate(port.name, dtype_of(port.tensor).name.upper())
        return port.name

    def threshold(self, op: ops.Threshold, x: str, source: Tensor) -> str:
        # FINN would pad a BIPOLAR tensor with -1. Two equal steps give a sign that has room for 0.
        steps, datatype = (2, "INT2") if self.layer in self.zero_padded else (1, "BIPOLAR")
        thresholds = np.repeat(op.thresholds, steps, axis=1)
        bits = self.multi_threshold(x, thresholds, datatype, out_scale=2 / steps, out_bias=-1.0)
        if op.flips.any():
            return self.emit("Mul", bits, per_channel(np.where(op.flips, -1, 1), source))
        return bits

    def count(self, x: str, thresholds: np.ndarray, source: Tensor) -> str:
        return self.multi_threshold(x, thresholds, f"UINT{thresholds.shape[1].bit_length()}")

    def multi_threshold(self, x: str, thresholds: np.ndarray, datatype: str, **scaling: Any) -> str:
        return self.main(
            "MultiThreshold",
            x,
            thresholds,
            domain=onnx_names.QONNX_DOMAIN,
            out_dtype=datatype,
            data_layout="NCHW",  # channels first, for any number of axes
            **scaling,
        )

    def quantize(self, op: ops.Quantize, x: str) -> str:
        def codes(levels: str) -> str:
            if not op.zero_point:
                return levels
            return self.emit("Add", levels, self.whole_number(op.zero_point))

        grid = Grid(-op.zero_point, op.top - op.zero_point)
        # On the input, FINN refuses an unsigned Quant, and would round a signed one's ties upwards.
        is_on_host = op.top == BYTE.high and self.layer in self.before_layers
        form = _quant_form(grid)
        if not is_on_host and onnx_names.integer_range(*form) == (grid.low, grid.high):
            return codes(self.quant(x, *form))
        # A Quant adds its zero point before it rounds, which would move ties.
        levels = self.main("Round", self.emit("Clip", x, grid.low, grid.high))
        self.annotate(levels, "INT9" if op.zero_point else "UINT8")
        return (
            codes(levels)
            if is_on_host
            else self.quant(codes(levels), *_quant_form(Grid(0, op.top)))
        )

    def whole_weights(self, levels: np.ndarray, grid: Grid) -> str:
        values = levels.astype(np.float32)
        if grid == BIT:  # FINN converts a file only if it has a Quant, so BipolarQuant would not do
            return self.quant(values, 1, True, False)
        if grid.step > 2:  # dividing by it might round
            grid = Grid(grid.low, grid.high)
        form = _quant_form(grid)
        lowest, highest = onnx_names.integer_range(*form)
        fits = lowest <= grid.low and grid.high <= highest and grid.step == 1
        return self.quant(values, *form, grid.step, 0 if fits else lowest - grid.low / grid.step)

    def quant(
        self,
        x: str | np.ndarray,
        bits: int,
        signed: bool,
        narrow: bool,
        scale: float = 1,
        zero_point: float = 0,
    ) -> str:
        how = {"signed": int(signed), "narrow": int(narrow), "rounding_mode": "ROUND"}
        return self.emit("Quant", x, scale, zero_point, bits, domain=onnx_names.QONNX_DOMAIN, **how)

    def whole_number(self, value: int) -> str:
        name = self.constant(value)
        self.annotate(name, "INT32")
        return name

    def annotate(self, tensor: str, datatype: str) -> None:
        note = self.proto.quantization_annotation.add(tensor_name=tensor)
        note.quant_parameter_tensor_names.add(key=onnx_names.DATATYPE_KEY, value=datatype)

    def whole_sums(self, x: str) -> str:
        return x  # QONNX runs one node at a time, and fuses nothing


def _quant_form(grid: Grid) -> tuple[int, bool, bool]:
    """The width of a Quant with room for a grid's levels, and whether it is signed and narrow."""
    return grid.bits, grid.low < 0 and grid.bits > 1, grid.levels < 2**grid.bits
