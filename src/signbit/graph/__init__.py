"""The frozen network: its grids, ports and ops, their meaning, folding, and the model file."""

from signbit.graph.grid import BIT, BYTE, INT8, INT16, Grid
from signbit.graph.network import Draft, Graph, Node
from signbit.graph.ports import INPUT, Input, Output
from signbit.graph.tensor import Tensor, Window

__all__ = [
    "BIT",
    "BYTE",
    "INPUT",
    "INT8",
    "INT16",
    "Draft",
    "Graph",
    "Grid",
    "Input",
    "Node",
    "Output",
    "Tensor",
    "Window",
]
