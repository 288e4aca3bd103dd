"""From an ONNX or QONNX file to a graph.

Nodes are taken in order. Those on constants are computed, the others become a literal graph, and
`fold` turns that into bits and thresholds. The file is untrusted throughout.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from signbit.errors import require
from signbit.files import reading
from signbit.graph import Graph, limits
from signbit.importers.builder import Activation, Builder
from signbit.importers.onnx import ports
from signbit.importers.onnx.call import NodeCall, Ranking, Value, name_of, naming
from signbit.importers.onnx.converters import convert
from signbit.importers.onnx.storage import Storage

OLDEST_OPSET = 7  # earlier ones broadcast by other rules
_MAX_FILE_NODES = 10 * limits.MAX_NODES
# These may be given an activation's shape. Any other op would compute with the batch's size.
_TAKE_SHAPES = ("Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile", "Upsample")


def read(path: str | os.PathLike[str]) -> Graph:
    """The folded graph of an `.onnx` file. What cannot be run is refused by the node's name."""
    with reading(path), np.errstate(all="ignore"):
        return _to_graph(Storage(Path(path)))


def _to_graph(storage: Storage) -> Graph:
    model = storage.model
    batch, inputs = ports.inputs_of(model.graph)
    builder, values = Builder(inputs, storage.reserve), dict[str, Value]()
    for port, declared in zip(inputs, ports.declared_inputs(model.graph), strict=True):
        is_integer = declared.type.tensor_type.elem_type != TensorProto.FLOAT
        values[declared.name] = replace(Activation.of(builder, port.name), is_integer=is_integer)
    _convert_nodes(builder, storage, batch, values)
    return ports.with_metadata(builder.folded(*ports.outputs_of(model, values)), model)


def _convert_nodes(
    builder: Builder, storage: Storage, batch: int, values: dict[str, Value]
) -> None:
    """Add the value of every tensor that the outputs need to `values`."""
    proto, opset = storage.model.graph, _opset(storage.model)
    stored = {tensor.name: tensor for tensor in proto.initializer}
    measured: set[str] = set()  # constants from Shape, which may hold the batch size

    def value_of(name: str) -> Value:
        if name not in values:
            require(name in stored, f"its input {name!r} is unsupported or not computed before it")
            values[name] = storage.array(stored[name])
        return values[name]

    for node in _needed_nodes(proto):
        builder.name = builder.scope = name_of(node)
        with naming(node):
            call = NodeCall(
                node, [value_of(x) if x else None for x in node.input], opset, batch, storage
            )
            result = convert(call)
            if not isinstance(result, np.ndarray):
                require(
                    node.op_type in _TAKE_SHAPES or measured.isdisjoint(node.input),
                    "it computes with a tensor's shape, which only a Reshape or the like may use",
                )
            elif node.op_type == "Shape" or measured.intersection(node.input):
                measured.add(node.output[0])
        if isinstance(result, Ranking):  # it stands for both a TopK's values and its indices
            values.update(dict.fromkeys(node.output[:2], result))
            continue
        results = result if isinstance(result, tuple) else [result]
        values.update(zip(node.output, results, strict=False))


def _needed_nodes(proto: onnx.GraphProto) -> list[onnx.NodeProto]:
    limits.require_within(len(proto.node), _MAX_FILE_NODES, "nodes")
    names, nodes = {output.name for output in proto.output}, []
    for node in reversed(proto.node):
        if names.intersection(filter(None, node.output)):
            names.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _opset(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    require(
        versions and versions[0] >= OLDEST_OPSET,
        f"it is truncated, or older than opset {OLDEST_OPSET}. Export it again",
    )
    return versions[0]
