"""From a graph to ONNX, in standard ops or in QONNX's."""

import os
from typing import Literal

import onnx

from signbit.errors import require
from signbit.export.onnx.qonnx import QonnxWriter
from signbit.export.onnx.standard import OnnxWriter
from signbit.files import replacing
from signbit.graph import Graph, limits, ops

Dialect = Literal["onnx", "qonnx"]


def write(graph: Graph, path: str | os.PathLike[str], dialect: Dialect = "onnx") -> None:
    """Write an `.onnx` file. An earlier file stays whole until the new one is complete."""
    contents = to_proto(graph, dialect).SerializeToString()
    with replacing(path) as file:
        file.write(contents)


def to_proto(graph: Graph, dialect: Dialect = "onnx") -> onnx.ModelProto:
    """The graph in standard ops with a free batch size ("onnx"), or for FPGA flows ("qonnx")."""
    writers = {"onnx": OnnxWriter, "qonnx": QonnxWriter}
    require(dialect in writers, f"the dialect must be 'onnx' or 'qonnx', not {dialect!r}.")
    weights = [node.op.weights for node in graph.nodes if isinstance(node.op, ops.Conv)]
    size = sum(array.nbytes if dialect == "onnx" else 4 * array.size for array in weights)
    require(
        size < limits.MAX_FILE_BYTES,
        f"the weights take {size:,} bytes in this dialect, and an ONNX file holds 2 GiB. "
        "Save the model as .safetensors.",
    )
    return writers[dialect](graph).model()
