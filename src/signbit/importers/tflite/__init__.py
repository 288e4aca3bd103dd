"""From a `.tflite` file, with Larq Compute Engine's binary ops or without, to a graph.

Operators are taken in order, and become a literal graph for `fold`. The file is untrusted.
"""

import os
import struct
from pathlib import Path

import numpy as np

from signbit.errors import SignbitError, require
from signbit.files import reading
from signbit.graph import INPUT, Graph, Input, Output, Tensor
from signbit.graph.ports import SCORES
from signbit.importers.builder import Activation, Builder
from signbit.importers.tflite.call import OperatorCall, Value
from signbit.importers.tflite.converters import convert
from signbit.importers.tflite.flatbuffer import ModelFile, Operator, Slot

# What the schema's readers raise on a damaged file, and NumPy on operands that do not fit.
_MISFITS = (struct.error, ValueError, TypeError, LookupError, OverflowError, ZeroDivisionError)
# A result declares its shape, so nothing that works out these inputs is needed.
_SHAPE_INPUTS = {
    "RESHAPE": 1,
    "RESIZE_BILINEAR": 1,
    "RESIZE_NEAREST_NEIGHBOR": 1,
    "TRANSPOSE_CONV": 0,
}


def read(path: str | os.PathLike[str]) -> Graph:
    """The folded graph of a `.tflite` file. What cannot be run is refused by the layer's name."""
    with reading(path, *_MISFITS), np.errstate(all="ignore"):
        return _to_graph(ModelFile(Path(path)))


def _to_graph(file: ModelFile) -> Graph:
    require(file.inputs and file.outputs, "it has no input, or no output")
    types = {name: _input_type(slot) for name, slot in file.inputs.items()}
    ports = [Input(name if len(types) > 1 else INPUT, type) for name, type in types.items()]
    builder, slots = Builder(ports, file.reserve), list(file.inputs.values())
    values: dict[Slot, Value] = {
        slot: Activation.of(builder, port.name) for slot, port in zip(slots, ports, strict=True)
    }
    for operator in _needed(file):
        builder.name = builder.scope = operator.outputs[0].name
        try:
            call = OperatorCall(operator, values, slots[0].shape[0])
            values.update(zip(operator.outputs, call.checked(convert(call)), strict=True))
        except (SignbitError, *_MISFITS) as error:
            raise SignbitError(f"layer {builder.name!r} ({operator.kind}): {error}") from None
    outputs = []
    for name, slot in file.outputs.items():
        if not isinstance(result := values.get(slot), Activation) or slot.dtype != "float32":
            raise SignbitError(f"its output {name!r} is not floats computed from its input")
        outputs.append(Output(name if len(file.outputs) > 1 else SCORES, result.in_order().tensor))
    return builder.folded(*outputs)


def _input_type(input: Slot) -> Tensor:
    require(
        input.dtype == "float32",
        f"its input {input.name!r} has type {input.dtype}. Convert the model with float32 inputs, "
        "and without quantising it to integers",
    )
    require(
        len(input.shape) >= 2 and input.is_fixed,
        f"its input {input.name!r} needs the batch first, and a fixed length on every other axis",
    )
    return Tensor(input.shape[1:])


def _needed(file: ModelFile) -> list[Operator]:
    slots, found = set(file.outputs.values()), []
    for operator in reversed(file.operators):
        if slots.intersection(operator.outputs):
            unread = _SHAPE_INPUTS.get(operator.kind)
            slots.update(x for index, x in enumerate(operator.inputs) if x and index != unread)
            found.append(operator)
    return found[::-1]
