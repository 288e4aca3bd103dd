"""A file's inputs and outputs, with what its metadata says of them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any, TypeVar

import msgspec
import onnx
from onnx import TensorProto

from signbit.errors import SignbitError, require
from signbit.graph import INPUT, Graph, Input, Output, Tensor, limits, onnx_names
from signbit.graph.inputs import grid_of
from signbit.graph.network import AnyPort
from signbit.graph.ports import SCORES
from signbit.importers.builder import Activation, formulas
from signbit.importers.onnx.call import Ranking, Value
from signbit.importers.onnx.storage import type_name

T = TypeVar("T")

# Stands in for a free batch size. It is prime, so no product of other lengths is mistaken for it.
_FREE_BATCH = 1_000_003


def declared_inputs(proto: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    # Old files list their initialisers as inputs too.
    stored = {tensor.name for tensor in proto.initializer}
    inputs = [declared for declared in proto.input if declared.name not in stored]
    require(inputs, "it has 0 inputs")
    limits.require_within(len(inputs), limits.MAX_PORTS, "inputs")
    return inputs


def inputs_of(proto: onnx.GraphProto) -> tuple[int, list[Input]]:
    """The batch size that the file's shapes assume, and a port for each input."""
    declared = declared_inputs(proto)
    batches, types = zip(*(_input_type(each, proto) for each in declared), strict=True)
    require(
        len(set(batches) - {_FREE_BATCH}) <= 1,
        "its inputs must all have the same batch as their first axis",
    )
    names = [str(each.name) for each in declared] if len(declared) > 1 else [INPUT]
    return min(batches), list(map(Input, names, types))


def outputs_of(model: onnx.ModelProto, values: Mapping[str, Value]) -> list[Output]:
    """A port for each output, or one if they all rank or repeat the same scores."""
    limits.require_within(len(model.graph.output), limits.MAX_PORTS, "outputs")
    found: dict[str, Activation] = {}
    for declared in model.graph.output:
        value = values.get(declared.name)
        value = value.scores if isinstance(value, Ranking) else value
        if not isinstance(value, formulas.Value):
            raise SignbitError(f"its output {declared.name!r} is not computed from its input")
        found[str(declared.name)] = formulas.realized(value).in_order()
    require(found, "it has no output that is computed from its input")
    tensors = {x.tensor for x in found.values()}
    lists_ports = any(entry.key == onnx_names.OUTPUTS_KEY for entry in model.metadata_props)
    if len(tensors) == 1 and not lists_ports:
        return [Output(SCORES, tensors.pop())]
    return [Output(name, x.tensor) for name, x in found.items()]


def with_metadata(graph: Graph, model: onnx.ModelProto) -> Graph:
    """The graph with the labels, the ways of reading and the places that the file records."""
    entries = {entry.key: entry.value for entry in model.metadata_props}

    def read(key: str, kind: type[T], default: Any, fault: str = "damaged") -> T:
        try:
            return msgspec.convert(json.loads(entries[key]) if key in entries else default, kind)
        except (msgspec.ValidationError, ValueError, RecursionError):
            raise SignbitError(f"its metadata entry {key!r} is {fault}") from None

    columns, classes = (
        read(key, tuple[str, ...], (), "not a JSON list of names")
        for key in (onnx_names.COLUMNS_KEY, onnx_names.CLASSES_KEY)
    )
    input = read(onnx_names.INPUT_KEY, dict[str, object], {}) | {"labels": columns}
    inputs = read(onnx_names.INPUTS_KEY, list[dict[str, object]], [input])
    outputs = read(onnx_names.OUTPUTS_KEY, list[dict[str, object]], [{"labels": classes}])
    return replace(
        graph,
        inputs=_with_fields(graph.inputs, inputs, onnx_names.INPUT_FIELDS),
        outputs=_with_fields(graph.outputs, outputs, onnx_names.OUTPUT_FIELDS),
    )


def _with_fields(
    ports: Sequence[AnyPort], entries: list[dict[str, object]], names: Sequence[str]
) -> tuple[AnyPort, ...]:
    def described(port: AnyPort, entry: dict[str, object]) -> AnyPort:
        fields = {name: entry[name] for name in ("labels", *names) if name in entry}
        try:
            return msgspec.convert(msgspec.to_builtins(port) | fields, type(port))
        except (SignbitError, msgspec.ValidationError, ValueError) as error:
            raise SignbitError(f"its metadata for {port.name!r} is damaged: {error}") from None

    return tuple(map(described, ports, chain(entries, repeat({}))))


def _input_type(declared: onnx.ValueInfoProto, proto: onnx.GraphProto) -> tuple[int, Tensor]:
    """The batch size that the file's shapes assume, and the type of one sample."""
    dtype, dims = declared.type.tensor_type.elem_type, declared.type.tensor_type.shape.dim
    require(
        dtype in (TensorProto.FLOAT, TensorProto.UINT8, TensorProto.INT16),
        f"its input {declared.name!r} has type {type_name(dtype)}. "
        "Export it as float32, uint8 or int16",
    )
    lengths = [dim.dim_value for dim in dims]
    require(
        len(lengths) >= 2 and min(lengths[1:]) >= 1,
        f"its input {declared.name!r} has shape {[dim.dim_value or '?' for dim in dims]!s:.80}. "
        "Export it with the batch first, and a fixed length on every other axis",
    )
    noted = (
        entry.value
        for note in proto.quantization_annotation
        if note.tensor_name == declared.name
        for entry in note.quant_parameter_tensor_names
        if entry.key == onnx_names.DATATYPE_KEY
    )
    grid = grid_of(type_name(dtype).lower()) or grid_of(str(next(noted, "")).lower())
    batch = lengths[0] if lengths[0] > 0 else _FREE_BATCH
    return batch, Tensor(tuple(lengths[1:]), grid)
