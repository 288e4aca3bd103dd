"""The names and ranges by which a file says what plain ONNX cannot."""

import msgspec

from signbit.graph.network import Graph
from signbit.graph.ports import Port

QONNX_DOMAIN = "qonnx.custom_op.general"
QONNX_DOMAINS = (QONNX_DOMAIN, "onnx.brevitas", "finn.custom_op.general", "finn", "")
CHANNELS_LAST_DOMAIN = "qonnx.custom_op.channels_last"

# QONNX keeps every tensor in float32, and notes the values it may hold under this key.
DATATYPE_KEY = "finn_datatype"

# Metadata entries, each a JSON list of names.
CLASSES_KEY = "signbit.classes"
COLUMNS_KEY = "signbit.columns"
# A metadata entry with a JSON object: these fields of the input port, where they are set.
INPUT_KEY = "signbit.input"
INPUT_FIELDS = (
    *("pixels", "decimal", "layout", "bits", "is_rescaled", "table", "label"),
    *("front_end", "sliding"),
)
# In place of those, for several ports or an output that is more than scores: an object for each.
INPUTS_KEY = "signbit.inputs"
OUTPUTS_KEY = "signbit.outputs"
OUTPUT_FIELDS = ("name", "path", "is_bytes", "task", "false_alarms", "normal")


def metadata(graph: Graph) -> dict[str, object]:
    """The entries that describe a graph's ports."""

    def fields(port: Port, *names: str) -> dict[str, object]:
        return {name: msgspec.to_builtins(x) for name in names if (x := getattr(port, name))}

    (input, *more_inputs), (output, *more_outputs) = graph.inputs, graph.outputs
    entries: dict[str, object] = {}
    if more_inputs:
        entries[INPUTS_KEY] = [fields(x, "labels", *INPUT_FIELDS) for x in graph.inputs]
    else:
        entries |= {COLUMNS_KEY: input.labels, INPUT_KEY: fields(input, *INPUT_FIELDS)}
    if more_outputs or output.path or output.is_bytes or output.task != "classification":
        entries[OUTPUTS_KEY] = [fields(x, "labels", *OUTPUT_FIELDS) for x in graph.outputs]
    else:
        entries[CLASSES_KEY] = output.labels
    return {key: entry for key, entry in entries.items() if entry}


def integer_range(bits: int, signed: bool, narrow: bool = False) -> tuple[int, int]:
    """The lowest and highest integer of a width. A narrow range drops the farthest from 0."""
    if signed:
        return -(2 ** (bits - 1)) + narrow, 2 ** (bits - 1) - 1
    return 0, 2**bits - 1 - narrow
