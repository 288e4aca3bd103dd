"""A `.tflite` file's tensors and operators, read through the schema's generated classes."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from signbit.errors import require
from signbit.graph import limits
from signbit.importers.builder.allowance import Allowance

_MAX_OPERATORS = 10 * limits.MAX_NODES
_LONGEST_NAME = 200


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


_TYPES, _OPERATORS = _names(tflite.TensorType), _names(tflite.BuiltinOperator)
_OPTIONS = _names(tflite.BuiltinOptions)


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor as the file declares it, with the batch's axis. A constant has `data`."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    is_fixed: bool  # only the batch's length may change
    data: np.ndarray | None  # bytes

    def array(self) -> np.ndarray:
        """A constant's values."""
        require(self.data is not None, f"its input {self.name!r} is not computed before it")
        require(
            self.dtype in ("float16", "float32", "int32", "int64"),
            f"its input {self.name!r} has type {self.dtype}. Convert the model without quantising "
            "it to integers",
        )
        return np.asarray(self.data).view(self.dtype).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Operator:
    """`kind` is a built-in operator's name, such as CONV_2D, or a custom one's."""

    kind: str
    inputs: list[Slot | None]
    outputs: list[Slot]
    table: tflite.Operator

    def options(self, schema: type) -> Any:
        """A built-in operator's options, which must be of this class of the schema."""
        stored = self.table.BuiltinOptions()
        is_right = _OPTIONS.get(self.table.BuiltinOptionsType()) == schema.__name__
        require(stored and is_right, "its options are missing")
        options = schema()
        options.Init(stored.Bytes, stored.Pos)
        return options

    def custom_option(self, name: str) -> int:
        """One of a custom operator's options, which are a flexbuffer."""
        require(self.table.CustomOptionsLength(), "its options are missing")
        options = flexbuffers.GetRoot(self.table.CustomOptionsAsNumpy().tobytes()).AsMap
        try:
            value = options[name]
        except KeyError:
            value = None
        require(
            value is not None and value.IsInt,
            f"it has no whole number for {name!r}. Convert it with a newer Larq Compute Engine",
        )
        return value.AsInt


class ModelFile(Allowance):
    """The main subgraph of a file."""

    def __init__(self, path: Path) -> None:
        super().__init__(elements_a_byte=8)
        self.admit(path)
        content = path.read_bytes()
        require(
            tflite.Model.ModelBufferHasIdentifier(content, 0),
            "it is empty, truncated or not a TensorFlow Lite model",
        )
        self._model = tflite.Model.GetRootAs(content)
        require(self._model.SubgraphsLength(), "it holds no network")
        self._graph = self._model.Subgraphs(0)
        self._slot, self._kind = functools.cache(self._read_slot), functools.cache(self._read_kind)
        self.inputs, self.outputs = self._ports("Inputs"), self._ports("Outputs")
        count = self._graph.OperatorsLength()
        limits.require_within(count, _MAX_OPERATORS, "operators")
        self.operators = [self._operator(self._graph.Operators(index)) for index in range(count)]

    def _ports(self, side: str) -> dict[str, Slot]:
        """The subgraph's "Inputs" or "Outputs" in order, by the names in its signature, if any."""
        indices, names = self._numbers(getattr(self._graph, f"{side}AsNumpy")()), {}
        limits.require_within(len(indices), limits.MAX_NODES, side.lower())
        if self._model.SignatureDefsLength():
            signature = self._model.SignatureDefs(0)
            for number in range(min(len(indices), getattr(signature, f"{side}Length")())):
                entry = getattr(signature, side)(number)
                names[entry.TensorIndex()] = self._text(entry.Name())
        ports = {names.get(index) or self._slot(index).name: self._slot(index) for index in indices}
        require(len(ports) == len(indices), f"its {side.lower()} need distinct names")
        return ports

    def _operator(self, table: tflite.Operator) -> Operator:
        inputs = [None if x < 0 else self._slot(x) for x in self._numbers(table.InputsAsNumpy())]
        outputs = list(map(self._slot, self._numbers(table.OutputsAsNumpy())))
        self.reserve([table.CustomOptionsLength()])
        return Operator(self._kind(table.OpcodeIndex()), inputs, outputs, table)

    def _read_kind(self, index: int) -> str:
        require(index < self._model.OperatorCodesLength(), "it names an operator that it lacks")
        code = self._model.OperatorCodes(index)
        builtin = _OPERATORS.get(code.BuiltinCode(), f"operator {code.BuiltinCode()}")
        return ascii(self._text(code.CustomCode()))[1:-1] if builtin == "CUSTOM" else builtin

    def _read_slot(self, index: int) -> Slot:
        require(0 <= index < self._graph.TensorsLength(), "it names a tensor that it lacks")
        tensor = self._graph.Tensors(index)
        require(tensor.Buffer() < self._model.BuffersLength(), "it names a buffer that it lacks")
        buffer = self._model.Buffers(tensor.Buffer())
        # The converter joins the names of the layers that it fuses.
        name = self._text(tensor.Name()).partition(";")[0] or f"tensor {index}"
        return Slot(
            name,
            _TYPES.get(tensor.Type(), "unknown").lower(),
            tuple(self._numbers(tensor.ShapeAsNumpy())),
            -1 not in self._numbers(tensor.ShapeSignatureAsNumpy())[1:],
            buffer.DataAsNumpy() if buffer.DataLength() else None,
        )

    def _numbers(self, vector: np.ndarray | int) -> list[int]:
        """The schema gives 0 for a vector that is absent."""
        self.reserve(np.shape(vector))
        return vector.tolist() if isinstance(vector, np.ndarray) else []

    def _text(self, stored: bytes | None) -> str:
        self.reserve([len(stored or b"")])
        return (stored or b"")[:_LONGEST_NAME].decode(errors="replace")
