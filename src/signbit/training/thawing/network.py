"""A graph as a torch module, with a layer for each op."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import has_torch_function

from signbit.api import Model
from signbit.errors import require
from signbit.graph import Draft, Graph, Grid, Node, Output, ops
from signbit.graph.ports import nested
from signbit.nn.op_layer import OpLayer
from signbit.training.thawing.convolution import thawed_convolution
from signbit.training.thawing.fixed import FixedOp
from signbit.training.thawing.norm import RestoredNorm


def thaw(model: Model, layers: int | None = None) -> "Thawed":
    """A torch module that computes what `model` does, to train further and freeze again.

    >>> net = signbit.thaw(signbit.load("quicknet.tflite"), layers=4)

    It comes in evaluation mode. With `layers`, only so many of the last layers with weights learn,
    and on the CPU the others go on running as bit operations.
    """
    require(
        isinstance(model, Model),
        f"expected a model from signbit.load or signbit.freeze, not a {type(model).__name__}.",
    )
    require(
        layers is None or (isinstance(layers, int) and layers >= 0),
        f"layers must be 0 or more, or None for all, not {layers!r}.",
    )
    return Thawed(model.graph, layers).eval()


def learning_layers(graph: Graph) -> list[Node]:
    """The convolutions and dense layers, but for those that are pools: one filter, repeated."""
    return [
        node
        for node in graph.nodes
        if isinstance(conv := node.op, ops.Conv)
        and not (conv.groups > 1 and (conv.weights == conv.weights[0]).all())
    ]


class Thawed(torch.nn.Module):
    """`layers` has the ops in running order. Those that no learning reaches are the *trunk*."""

    def __init__(self, graph: Graph, layers: int | None) -> None:
        super().__init__()
        learning = {node.name for node in learning_layers(graph)[::-1][:layers]}
        graph, norms = _with_norms(_unpacked(graph), learning)
        self._inputs, self._outputs = [port.name for port in graph.inputs], graph.outputs
        self._sources = [node.inputs for node in graph.nodes]
        self.layers = torch.nn.ModuleList(_layer(graph, node, norms) for node in graph.nodes)
        for node, layer in zip(graph.nodes, self.layers, strict=True):
            layer.requires_grad_(node.name in learning | norms)
        self._trunk = {node.name for node in graph.nodes} - _reached_from(graph, learning)
        self._engine = _engine(graph, self._trunk)
        self._last_reader = {name: node.name for node in graph.nodes for name in node.inputs}
        for port in graph.outputs:
            self._last_reader.pop(port.node, None)

    def forward(self, *inputs: Tensor) -> Any:
        """The model's outputs, as float32 tensors."""
        wanted = len(self._inputs)
        require(len(inputs) == wanted, f"the model takes {wanted} inputs, not {len(inputs)}.")
        values = {name: x.float() for name, x in zip(self._inputs, inputs, strict=True)}
        from_engine = self._from_engine(inputs)
        values |= from_engine
        for layer, sources in zip(self.layers, self._sources, strict=True):
            assert isinstance(layer, OpLayer)
            if not (from_engine and layer.name in self._trunk):
                values[layer.name] = layer(*(values[name] for name in sources))
                for name in sources:
                    if self._last_reader.get(name) == layer.name:
                        values.pop(name, None)
        return nested(self._outputs, [values[port.node] for port in self._outputs])

    def constants(self) -> list[Tensor]:
        """The weights and other values that no training changes."""
        fixed = (layer for layer in self.layers if isinstance(layer, FixedOp))
        weights = [weight for weight in self.parameters() if not weight.requires_grad]
        return [*weights, *(buffer for layer in fixed for buffer in layer.buffers())]

    def _from_engine(self, inputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
        """The trunk's results, unless torch has to see how they come about, as freezing must."""
        is_plain = all(x.is_cpu and not x.requires_grad for x in inputs)
        if self._engine is None or not is_plain or has_torch_function(inputs):
            return {}
        results = self._engine.named_outputs(*(x.numpy() for x in inputs))
        return {name: torch.from_numpy(result) for name, result in results.items()}


def _unpacked(graph: Graph) -> Graph:
    """The graph with signs in place of packed bits, through which no gradient could pass."""
    signs = {x.name: x.inputs[0] for x in graph.nodes if isinstance(x.op, ops.PackBits)}
    outputs = (replace(x, node=signs.get(x.node, x.node), is_bytes=False) for x in graph.outputs)
    return Draft.of(graph).finish(*outputs)


def _with_norms(graph: Graph, learning: set[str]) -> tuple[Graph, set[str]]:
    """Find where batch norms were folded: at the first scaling or step after a layer's sums.

    Return the graph with an `Affine` at each such place, and their names.
    """
    draft, renamed = Draft(*graph.inputs), {port.name: port.name for port in graph.inputs}
    sums, norms = set(learning), set()
    for node in graph.nodes:
        op, inputs = node.op, [renamed[name] for name in node.inputs]
        takes_sums = not isinstance(op, ops.Conv) and not sums.isdisjoint(node.inputs)
        if takes_sums and isinstance(op, ops.Threshold):
            x = graph.tensors[node.inputs[0]]
            ones = np.ones(x.channels, np.float32)
            identity = ops.Affine(ones, 0 * ones, learned=True)
            inputs = [draft.add(f"{node.name}.norm", identity, *inputs)]
            norms.update(inputs)
            op = _between_levels(op, x.grid)
        renamed[node.name] = name = draft.add(node.name, op, *inputs)
        if takes_sums and isinstance(op, ops.Affine) and not graph.tensors[node.name].is_whole:
            norms.add(name)
        elif takes_sums and not isinstance(op, ops.Threshold | ops.Quantize):
            sums.add(node.name)
    outputs = (replace(port, node=renamed[port.node]) for port in graph.outputs)
    return draft.finish(*outputs), norms


def _between_levels(op: ops.Threshold, grid: Grid | None) -> ops.Threshold:
    """The same steps on a grid, where the least change to its levels moves none across them."""
    return replace(op, thresholds=grid.rounded_up(op.thresholds) - grid.step / 2) if grid else op


def _layer(graph: Graph, node: Node, norms: set[str]) -> OpLayer:
    tensors = graph.tensors[node.inputs[0]], graph.tensors[node.name]
    match node.op:
        case ops.Conv() as conv:
            return thawed_convolution(node.name, conv, *tensors)
        case ops.Affine() as affine if node.name in norms:
            return RestoredNorm(node.name, affine)
    return FixedOp(node.name, node.op, *tensors)


def _reached_from(graph: Graph, names: set[str]) -> set[str]:
    reached = set(names)
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.add(node.name)
    return reached


def _engine(graph: Graph, trunk: set[str]) -> Model | None:
    """A model that returns the trunk's results, if it has layers that would gain."""
    if not any(isinstance(node.op, ops.Conv) for node in graph.nodes if node.name in trunk):
        return None
    results = [
        Output(name, name)
        for name, readers in graph.consumers().items()
        if name in trunk and not all(isinstance(x, Node) and x.name in trunk for x in readers)
    ]
    nodes = tuple(node for node in graph.nodes if node.name in trunk)
    return Model(Graph(graph.inputs, nodes, tuple(results)), torch.get_num_threads())
