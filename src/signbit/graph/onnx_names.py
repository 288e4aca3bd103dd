"""The names and ranges by which a file says what plain ONNX cannot."""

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
INPUT_FIELDS = ("pixels", "decimal", "layout", "bits", "is_rescaled")


def integer_range(bits: int, signed: bool, narrow: bool = False) -> tuple[int, int]:
    """The lowest and highest integer of a width. A narrow range drops the farthest from 0."""
    if signed:
        return -(2 ** (bits - 1)) + narrow, 2 ** (bits - 1) - 1
    return 0, 2**bits - 1 - narrow
