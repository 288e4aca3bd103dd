"""The frozen network: its ops, their meaning, folding, and the model file."""

from signbit.graph.network import INPUT, Draft, Graph, Node
from signbit.graph.tensor import Kind, Tensor, Window

__all__ = ["INPUT", "Draft", "Graph", "Kind", "Node", "Tensor", "Window"]
