"""The model file: one safetensors file, described in docs/file-format.md.

A file is untrusted input to a compiler. msgspec checks each field against its annotated type, and
`Graph` checks the values. A field at its default is left out, so a later release may add ops and
fields: only the files that use them are refused by this one.
"""

import dataclasses
import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from signbit.errors import SignbitError, require
from signbit.files import reading, refuse_foreign, replacing
from signbit.graph import limits
from signbit.graph.grid import BYTE
from signbit.graph.network import Graph, Node
from signbit.graph.ops import OPS, Affine, Conv
from signbit.graph.packing import pack_codes, unpack_codes
from signbit.graph.ports import INPUT, SCORES, Input, Output
from signbit.sizes import ceil_div

VERSION = 2
METADATA_KEY = "signbit"
_UPGRADE = "A later release may have written it. Upgrade signbit"

Arrays = dict[str, np.ndarray]
T = TypeVar("T")


@dataclasses.dataclass
class _Header:
    version: int
    sha256: str = ""
    graph: Any = None


@dataclasses.dataclass
class _StoredNode:
    name: str
    op: str
    inputs: tuple[str, ...]
    parameters: dict[str, Any]


@dataclasses.dataclass
class _StoredGraph:
    inputs: tuple[Input, ...]
    nodes: list[_StoredNode]
    outputs: tuple[Output, ...]


@dataclasses.dataclass
class _StoredArray:
    tensor: str
    shape: tuple[int, ...]
    bits: int = 1  # of each code, if the tensor is packed


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    with replacing(path) as file:
        file.write(to_bytes(graph))


def to_bytes(graph: Graph) -> bytes:
    arrays: Arrays = {}
    nodes = []
    for index, node in enumerate(graph.nodes):
        # After folding, `learned` matters only where whole values would give a result a grid.
        source = graph.tensors[node.inputs[0]]
        is_moot = isinstance(node.op, Affine) and not node.op.keeps_whole(source)
        parameters = _encode(dataclasses.replace(node.op, learned=False) if is_moot else node.op)
        for name, array in parameters.items():
            if isinstance(array, np.ndarray):
                bits = node.op.grid.bits if isinstance(node.op, Conv) and node.op.grid else 1
                key, is_real = f"{index}.{name}", array.dtype == np.float32
                arrays[key] = array.flatten() if is_real else pack_codes(array, bits)
                parameters[name] = _encode(_StoredArray(key, array.shape, bits))
        nodes.append(_StoredNode(node.name, type(node.op).__name__, node.inputs, parameters))
    return seal(_encode(_StoredGraph(graph.inputs, nodes, graph.outputs)), arrays)


def seal(description: object, arrays: Arrays, version: int = VERSION) -> bytes:
    """The file that holds a graph's description and arrays, with its version and checksum."""
    header = _Header(version, _checksum(description, arrays), description)
    return safetensors.numpy.save(arrays, {METADATA_KEY: _canonical(vars(header))})


def load(path: str | os.PathLike[str]) -> Graph:
    with reading(path):
        return _decode_graph(*unseal(Path(path)))


def unseal(path: Path) -> tuple[Any, Arrays]:
    """A file's description, in the present version's form, and its arrays."""
    limits.require_within(path.stat().st_size, limits.MAX_FILE_BYTES, "bytes")
    require(path.is_file(), "it is not a file. A run's model is model.safetensors, in its folder")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            require(
                METADATA_KEY in metadata,
                "it is a safetensors file, but not a signbit model. Make one with signbit.freeze",
            )
            header = msgspec.convert(json.loads(metadata[METADATA_KEY], parse_int=_int64), _Header)
            require(
                1 <= header.version <= VERSION,
                f"it has format version {header.version}, and this release reads up to version "
                f"{VERSION}. Upgrade signbit",
            )
            names = file.keys()
            require(
                all(file.get_slice(name).get_dtype() in ("U8", "F32") for name in names),
                "it holds a tensor that is neither uint8 nor float32",
            )
            arrays = {name: file.get_tensor(name) for name in names}
        checksum = _checksum(header.graph, arrays)
        require(header.sha256 == checksum, "its checksum is wrong: it was damaged or altered")
        return _from_version_1(header.graph) if header.version == 1 else header.graph, arrays
    except (safetensors.SafetensorError, msgspec.MsgspecError, ValueError, RecursionError) as error:
        refuse_foreign(path)
        raise SignbitError(f"it is truncated, damaged or not a model file ({error})") from error


def _from_version_1(old: Any) -> dict[str, Any]:
    """It had one input, and its last node gave the scores. Its ops read as they are."""
    match old:
        case {
            "input": {"shape": shape, "dtype": "uint8" | "float32" as dtype},
            "nodes": [*_, dict(last)],
        }:
            tensor = {"shape": shape, "grid": vars(BYTE) if dtype == "uint8" else None}
            return {
                "inputs": [{"name": INPUT, "tensor": tensor, "labels": old.get("columns")}],
                "nodes": old["nodes"],
                "outputs": [
                    {"name": SCORES, "node": last.get("name"), "labels": old.get("classes")}
                ],
            }
    raise ValueError("its input or its layers are missing")


def _int64(digits: str) -> int:
    require(len(digits) <= 19, "its description has a number past 64 bits")
    return int(digits)


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _checksum(description: object, arrays: Arrays) -> str:
    digest = hashlib.sha256(_canonical(description).encode())
    for name, array in sorted(arrays.items()):
        digest.update(_canonical([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {
            field.name: _encode(item)
            for field in dataclasses.fields(value)
            if isinstance(item := getattr(value, field.name), np.ndarray) or item != field.default
        }
    if isinstance(value, tuple | list):
        return [_encode(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode_graph(description: Any, arrays: Arrays) -> Graph:
    stored = _decode(description, _StoredGraph, "its description", arrays)
    limits.require_within(len(stored.nodes), limits.MAX_NODES, "ops")
    packed = sum(array.size for array in arrays.values() if array.dtype == np.uint8)
    limits.require_within(4 * packed, limits.MAX_WEIGHTS, "weights")  # before they are unpacked
    nodes = []
    for node in stored.nodes:
        require(node.op in OPS, f"it uses an unknown op, {node.op!r}. {_UPGRADE}")
        op = _decode(node.parameters, OPS[node.op], f"layer {node.name!r}", arrays)
        nodes.append(Node(node.name, op, node.inputs))
    return Graph(stored.inputs, tuple(nodes), stored.outputs)


def _decode(value: Any, kind: type[T], place: str, arrays: Arrays) -> T:
    def array(_: type, entry: Any) -> np.ndarray:
        return _take_array(_decode(entry, _StoredArray, place, arrays), arrays)

    try:
        result = msgspec.convert(value, kind, dec_hook=array)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise SignbitError(f"{place} is malformed: {error}") from None
    _require_known_fields(value, result, place)
    return result


def _require_known_fields(value: Any, result: Any, place: str) -> None:
    """msgspec passes over the fields that a dataclass lacks, and one may change the scores."""
    if dataclasses.is_dataclass(result) and isinstance(value, dict):
        for name, item in value.items():
            require(name in vars(result), f"{place} has an unknown field, {name!r}. {_UPGRADE}")
            _require_known_fields(item, getattr(result, name), place)
    elif isinstance(result, tuple | list):
        for item, part in zip(value, result, strict=True):
            _require_known_fields(item, part, place)


def _take_array(stored: _StoredArray, arrays: Arrays) -> np.ndarray:
    name, shape, bits = stored.tensor, stored.shape, stored.bits
    # Taking each tensor once keeps a small file from unpacking into a huge graph.
    require(name in arrays, f"tensor {name!r} is missing or used twice")
    array = arrays.pop(name)
    require(1 <= len(shape) <= 4 and min(shape) >= 1, f"tensor {name!r} has shape {shape}")
    require(1 <= bits <= 8, f"tensor {name!r} has codes of {bits} bits")
    size, is_packed = math.prod(shape), array.dtype == np.uint8
    require(
        array.shape == (ceil_div(size * bits, 8) if is_packed else size,),
        f"tensor {name!r} does not have the size of shape {shape}",
    )
    return (unpack_codes(array, size, bits) if is_packed else array).reshape(shape)
