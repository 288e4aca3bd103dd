"""The names by which a file says what plain ONNX cannot."""

QONNX_DOMAIN = "qonnx.custom_op.general"
QONNX_DOMAINS = (QONNX_DOMAIN, "onnx.brevitas", "finn.custom_op.general", "finn")

# QONNX keeps every tensor in float32, and notes the values it may hold under this key.
DATATYPE_KEY = "finn_datatype"

# Metadata entries, each a JSON list of names.
CLASSES_KEY = "signbit.classes"
COLUMNS_KEY = "signbit.columns"
