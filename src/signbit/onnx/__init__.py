"""ONNX and QONNX files, to a graph and back. docs/onnx.md says what is supported."""

from signbit.onnx.exporter import to_proto, write

__all__ = ["to_proto", "write"]
