"""ONNX and QONNX files, to a graph and back. docs/onnx.md says what is supported."""

from signbit.export.onnx import to_proto, write
from signbit.importers.onnx import read

__all__ = ["read", "to_proto", "write"]
