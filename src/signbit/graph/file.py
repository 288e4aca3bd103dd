"""The model file: one safetensors file, described in docs/file-format.md.

A file is untrusted input to a compiler. Every field is checked against its annotated type here,
and `Graph` checks the values.
"""

import dataclasses
import hashlib
import json
import math
import os
import types
import typing
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from signbit.errors import SignbitError, require
from signbit.files import reading, refuse_foreign, replacing
from signbit.graph import limits
from signbit.graph.network import Graph, Node
from signbit.graph.ops import OPS, Op
from signbit.graph.tensor import Kind, Tensor
from signbit.sizes import ceil_div

VERSION = 1
METADATA_KEY = "signbit"
_INPUT_KINDS = {"uint8": Kind.BYTE, "float32": Kind.FLOAT}

Arrays = dict[str, np.ndarray]


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    with replacing(path) as file:
        file.write(to_bytes(graph))


def to_bytes(graph: Graph) -> bytes:
    arrays: Arrays = {}
    description = {
        "input": {
            "shape": graph.input.shape,
            "dtype": "uint8" if graph.input.kind is Kind.BYTE else "float32",
        },
        "classes": graph.classes,
        "columns": graph.columns,
        "nodes": [
            {
                "name": node.name,
                "op": type(node.op).__name__,
                "inputs": node.inputs,
                "parameters": _encode(node.op, str(index), arrays),
            }
            for index, node in enumerate(graph.nodes)
        ],
    }
    return seal(description, arrays)


def seal(description: object, arrays: Arrays) -> bytes:
    """The file that holds a graph's description and arrays, with its version and checksum."""
    header = {"version": VERSION, "sha256": _checksum(description, arrays), "graph": description}
    return safetensors.numpy.save(arrays, {METADATA_KEY: _canonical(header)})


def load(path: str | os.PathLike[str]) -> Graph:
    with reading(path):
        return _decode_graph(*_unseal(Path(path)))


def _unseal(path: Path) -> tuple[Any, Arrays]:
    require(
        path.stat().st_size <= limits.MAX_FILE_BYTES,
        f"it is past the limit of {limits.MAX_FILE_BYTES:,} bytes",
    )
    require(path.is_file(), "it is not a file. A run's model is model.safetensors, in its folder")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            require(
                METADATA_KEY in metadata,
                "it is a safetensors file, but not a signbit model. Make one with signbit.freeze",
            )
            header = _expect(json.loads(metadata[METADATA_KEY]), dict)
            version = _expect(header.get("version"), int)
            require(
                version == VERSION,
                f"it has format version {version}, and this release reads version {VERSION}. "
                "Upgrade signbit",
            )
            names = file.keys()
            require(
                all(file.get_slice(name).get_dtype() in ("U8", "F32") for name in names),
                "it holds a tensor that is neither uint8 nor float32",
            )
            arrays = {name: file.get_tensor(name) for name in names}
        checksum = _checksum(header.get("graph"), arrays)
    except (safetensors.SafetensorError, ValueError, RecursionError) as error:
        refuse_foreign(path)
        raise SignbitError(f"it is truncated, damaged or not a model file ({error})") from error
    require(header.get("sha256") == checksum, "its checksum is wrong: it was damaged or altered")
    return header.get("graph"), arrays


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _checksum(description: object, arrays: Arrays) -> str:
    digest = hashlib.sha256(_canonical(description).encode())
    for name, array in sorted(arrays.items()):
        digest.update(_canonical([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _encode(value: Any, key: str, arrays: Arrays) -> object:
    if dataclasses.is_dataclass(value):
        return {
            field.name: _encode(getattr(value, field.name), f"{key}.{field.name}", arrays)
            for field in dataclasses.fields(value)
        }
    if isinstance(value, np.ndarray):
        is_bits = value.dtype == np.bool_
        arrays[key] = np.packbits(value, bitorder="little") if is_bits else value.flatten()
        return {"tensor": key, "shape": value.shape}
    if isinstance(value, tuple):
        return [_encode(item, key, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode_graph(description: Any, arrays: Arrays) -> Graph:
    def field(entry: Any, name: str, annotation: Any) -> Any:
        return _decode(_expect(entry, dict).get(name), annotation, arrays)

    input = field(description, "input", dict)
    dtype = field(input, "dtype", str)
    require(dtype in _INPUT_KINDS, f"its input type {dtype!r} is unknown")
    entries = field(description, "nodes", list)
    require(len(entries) <= limits.MAX_NODES, f"it is past the limit of {limits.MAX_NODES:,} ops")
    bits = sum(8 * array.size for array in arrays.values() if array.dtype == np.uint8)
    require(
        bits <= 2 * limits.MAX_WEIGHTS, f"it is past the limit of {limits.MAX_WEIGHTS:,} weights"
    )
    nodes = []
    for entry in entries:
        op_name = field(entry, "op", str)
        require(op_name in OPS, f"it uses an unknown op, {op_name!r}")
        op: Op = field(entry, "parameters", OPS[op_name])
        nodes.append(Node(field(entry, "name", str), op, field(entry, "inputs", tuple[str, ...])))
    return Graph(
        Tensor(field(input, "shape", tuple[int, ...]), _INPUT_KINDS[dtype]),
        tuple(nodes),
        field(description, "classes", tuple[str, ...]),
        field(description, "columns", tuple[str, ...]),
    )


def _decode(value: Any, annotation: Any, arrays: Arrays) -> Any:
    """`value` from JSON as the annotated type."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in (int, bool, str, list, dict):
        return _expect(value, annotation)
    if annotation is float:
        return float(_expect(value, int) if type(value) is int else _expect(value, float))
    if origin is tuple:
        items = _expect(value, list)
        require(... in arguments or len(items) == len(arguments), f"{items!r:.40} is not a pair")
        return tuple(_decode(item, arguments[0], arrays) for item in items)
    if types.NoneType in arguments:
        return None if value is None else _decode(value, arguments[0], arrays)
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        fields = {field.name: field.type for field in dataclasses.fields(annotation)}
        require(
            _expect(value, dict).keys() == fields.keys(),
            f"{annotation.__name__} must have the fields {sorted(fields)}",
        )
        return annotation(**{name: _decode(value[name], fields[name], arrays) for name in fields})
    return _decode_array(_expect(value, dict), arrays)


def _decode_array(entry: dict[str, Any], arrays: Arrays) -> np.ndarray:
    name = _expect(entry.get("tensor"), str)
    shape = _decode(entry.get("shape"), tuple[int, ...], arrays)
    # Taking each tensor once keeps a small file from unpacking into a huge graph.
    require(name in arrays, f"tensor {name!r} is missing or used twice")
    array = arrays.pop(name)
    require(1 <= len(shape) <= 4 and min(shape) >= 1, f"tensor {name!r} has shape {shape}")
    size, is_bits = math.prod(shape), array.dtype == np.uint8
    require(
        array.shape == (ceil_div(size, 8) if is_bits else size,),
        f"tensor {name!r} does not have the size of shape {shape}",
    )
    if is_bits:
        array = np.unpackbits(array, count=size, bitorder="little").view(np.bool_)
    return array.reshape(shape)


def _expect(value: Any, kind: type) -> Any:
    require(type(value) is kind, f"its description has {value!r:.40} in place of {kind.__name__}")
    require(kind is not int or abs(value) < 2**63, "its description has a number past 64 bits")
    return value
