"""From an ONNX or QONNX file to a graph.

Nodes are taken in order. Those on constants are computed, the others become a literal graph, and
`fold` turns that into bits and thresholds. The file is untrusted throughout.
"""

import json
import os
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import onnx
from onnx import TensorProto

from signbit.errors import SignbitError, require
from signbit.files import reading
from signbit.graph import BYTE, INPUT, Graph, Input, Tensor, limits, onnx_names
from signbit.importers.builder import Activation, Builder, formulas
from signbit.importers.onnx.call import NodeCall, Ranking, Value, name_of, naming
from signbit.importers.onnx.converters import convert
from signbit.importers.onnx.storage import Storage, type_name

OLDEST_OPSET = 7  # earlier ones broadcast by other rules
_MAX_FILE_NODES = 10 * limits.MAX_NODES
# Stands in for a free batch size. It is prime, so no product of other lengths is mistaken for it.
_FREE_BATCH = 1_000_003


def read(path: str | os.PathLike[str]) -> Graph:
    """The folded graph of an `.onnx` file. What cannot be run is refused by the node's name."""
    with reading(path), np.errstate(all="ignore"):
        return _to_graph(Storage(Path(path)))


def _to_graph(storage: Storage) -> Graph:
    proto = storage.model.graph
    # Old files list their initialisers as inputs too.
    stored = {tensor.name for tensor in proto.initializer}
    inputs = [declared for declared in proto.input if declared.name not in stored]
    require(len(inputs) == 1, f"it has {len(inputs)} inputs, and signbit runs models with one")
    batch, input = _input_type(inputs[0], proto)
    is_integer = inputs[0].type.tensor_type.elem_type == TensorProto.UINT8
    builder = Builder(input, storage.reserve)
    values: dict[str, Value] = {
        inputs[0].name: replace(Activation.of(builder, INPUT), is_integer=is_integer)
    }
    _convert_nodes(builder, storage, batch, values)
    output = formulas.realized(_scores(proto, values)).in_order().tensor
    graph = builder.folded(output)
    keys = onnx_names.CLASSES_KEY, onnx_names.COLUMNS_KEY
    return _with_input_fields(graph, storage.model).labelled(
        *(_names(storage.model, key) for key in keys)
    )


def _input_type(declared: onnx.ValueInfoProto, proto: onnx.GraphProto) -> tuple[int, Tensor]:
    """The batch size that the file's shapes assume, and the type of one sample."""
    dtype, dims = declared.type.tensor_type.elem_type, declared.type.tensor_type.shape.dim
    require(
        dtype in (TensorProto.FLOAT, TensorProto.UINT8),
        f"its input {declared.name!r} has type {type_name(dtype)}. Export it as float32 or uint8",
    )
    lengths = [dim.dim_value for dim in dims]
    require(
        len(lengths) >= 2 and min(lengths[1:]) >= 1,
        f"its input {declared.name!r} has shape {[dim.dim_value or '?' for dim in dims]!s:.80}. "
        "Export it with the batch first, and a fixed length on every other axis",
    )
    is_bytes = dtype == TensorProto.UINT8 or any(
        (entry.key, entry.value) == (onnx_names.DATATYPE_KEY, "UINT8")
        for note in proto.quantization_annotation
        if note.tensor_name == declared.name
        for entry in note.quant_parameter_tensor_names
    )
    batch = lengths[0] if lengths[0] > 0 else _FREE_BATCH
    return batch, Tensor(tuple(lengths[1:]), BYTE if is_bytes else None)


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
                    node.op_type == "Reshape" or measured.isdisjoint(node.input),
                    "it computes with an activation's shape, which only a Reshape may use",
                )
            elif node.op_type == "Shape" or measured.intersection(node.input):
                measured.add(node.output[0])
        values.update(dict.fromkeys(node.output[: 2 if isinstance(result, Ranking) else 1], result))


def _needed_nodes(proto: onnx.GraphProto) -> list[onnx.NodeProto]:
    limits.require_within(len(proto.node), _MAX_FILE_NODES, "nodes")
    names, nodes = {output.name for output in proto.output}, []
    for node in reversed(proto.node):
        if names.intersection(filter(None, node.output)):
            names.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _scores(proto: onnx.GraphProto, values: dict[str, Value]) -> formulas.Value:
    outputs = [values.get(output.name) for output in proto.output]
    scores = [value.scores if isinstance(value, Ranking) else value for value in outputs]
    if not scores or not isinstance(scores[0], formulas.Value):
        raise SignbitError("it has no output that is computed from its input")
    require(
        all(value is scores[0] for value in scores),
        f"it has {len(scores)} outputs, and signbit runs models with one",
    )
    return scores[0]


def _opset(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    require(
        versions and versions[0] >= OLDEST_OPSET,
        f"it is truncated, or older than opset {OLDEST_OPSET}. Export it again",
    )
    return versions[0]


def _names(model: onnx.ModelProto, key: str) -> tuple[str, ...]:
    try:
        return msgspec.convert(json.loads(_metadata(model).get(key, "[]")), tuple[str, ...])
    except (msgspec.ValidationError, ValueError, RecursionError):
        raise SignbitError(f"its metadata entry {key!r} is not a JSON list of names") from None


def _with_input_fields(graph: Graph, model: onnx.ModelProto) -> Graph:
    """The graph with what the file records of how its input is read."""
    key, (port,) = onnx_names.INPUT_KEY, graph.inputs
    try:
        stored = msgspec.convert(json.loads(_metadata(model).get(key, "{}")), dict[str, object])
        fields = {name: stored[name] for name in onnx_names.INPUT_FIELDS if name in stored}
        port = msgspec.convert(msgspec.to_builtins(port) | fields, Input)
    except (SignbitError, msgspec.ValidationError, ValueError, RecursionError) as error:
        raise SignbitError(f"its metadata entry {key!r} is damaged: {error}") from None
    return replace(graph, inputs=(port,))


def _metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}
