"""ONNX and QONNX files, to a graph and back. docs/onnx.md says what is supported."""

from signbit.onnx.exporter import to_proto, write
from signbit.onnx.importer import read

__all__ = ["read", "to_proto", "write"]
