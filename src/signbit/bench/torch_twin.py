"""A float twin as a torch module."""

import torch

from signbit.backends.torch_ops import TorchOp
from signbit.graph import INPUT, Graph


class TorchTwin(torch.nn.Module):
    """Runs a graph from `float_twin` with torch's own ops, in the type that it is converted to."""

    def __init__(self, twin: Graph) -> None:
        super().__init__()
        self.nodes, types = twin.nodes, twin.tensors
        self.ops = torch.nn.ModuleList(
            TorchOp(node.op, types[node.inputs[0]], types[node.name]) for node in twin.nodes
        )
        self.like = torch.nn.Buffer(torch.zeros(()))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.to(self.like.dtype)
        values = {INPUT: x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x}
        for node, op in zip(self.nodes, self.ops, strict=True):
            values[node.name] = x = op(*(values[name] for name in node.inputs))
        return x.float()
