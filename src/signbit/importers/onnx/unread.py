"""Refusing a node with an attribute or input that its converter did not read.

ONNX gives old ops new attributes, which change what they compute. So only those listed here may go
unread.
"""

from onnx import TensorProto, helper

from signbit.errors import require
from signbit.importers.onnx.call import NodeCall

# Attributes by name, and inputs by position, that change no score where they go unread.
_HARMLESS: dict[str, tuple[str | int, ...]] = {
    "ArgMax": ("keepdims",),
    "BatchNormalization": ("momentum",),
    "Cast": ("saturate", "round_mode"),  # for 8-bit floats, which are refused
    "DequantizeLinear": ("axis",),  # with a single scale
    "Dropout": ("ratio", "seed", 1),
    "Gemm": ("beta",),  # with no bias
    "Im2Col": ("depthwise", "input_shape"),
    "MaxPool": ("storage_order",),  # of the indices, which are refused
    "MultiThreshold": ("out_dtype",),
    "QuantizeLinear": ("axis", "saturate"),
    "RMSNormalization": ("stash_type",),
    "ReduceL1": ("noop_with_empty_axes",),
    "ReduceL2": ("noop_with_empty_axes",),
    "ReduceMax": ("noop_with_empty_axes",),  # with axes
    "ReduceMean": ("noop_with_empty_axes",),
    "ReduceMin": ("noop_with_empty_axes",),
    "ReduceProd": ("noop_with_empty_axes",),
    "ReduceSum": ("noop_with_empty_axes",),
    "Resize": ("cubic_coeff_a", "exclude_outside", "extrapolation_value", 1),  # for other modes
    "TopK": ("k", "sorted", 1),
}

# Attributes with the values that the converters take for granted.
_ASSUMED: dict[str, tuple[int, ...]] = {
    "block_size": (0,),
    "output_dtype": (TensorProto.UNDEFINED, TensorProto.FLOAT),
    "precision": (TensorProto.UNDEFINED, TensorProto.FLOAT),
    "select_last_index": (0,),
    "spatial": (1,),
}


def refuse_unread(call: NodeCall) -> None:
    """Check a node after its conversion."""
    known = {0, *call.read, *_HARMLESS.get(call.node.op_type, ())}
    for attribute in call.node.attribute:
        require(
            attribute.name in known
            or helper.get_attribute_value(attribute) in _ASSUMED.get(attribute.name, ()),
            f"its attribute {attribute.name!r} is not supported. Export the model without it",
        )
    for index, value in enumerate(call.inputs):
        require(value is None or index in known, f"its input {index} is not supported")
