"""From a graph to the steps that run it on one device."""

from typing import NamedTuple

import torch

from signbit.gpu.fusion import fused_layers
from signbit.gpu.layout import Encoding
from signbit.gpu.steps import Encode, Product
from signbit.gpu.torch_ops import TorchOp
from signbit.graph import INPUT, Graph, Kind, ops


class Value(NamedTuple):
    """A node's result: packed for our kernels, or a tensor of its own shape for torch."""

    name: str
    packed: bool = False


class Call(NamedTuple):
    step: Product | Encode | TorchOp
    inputs: tuple[Value, ...]
    output: Value
    covers: tuple[str, ...]  # the nodes that it computes


class Program:
    """A graph's steps. It holds no state between calls.

    `program(x)` is `program.finish(program.start(x))`. Only `start` touches the caller's tensor,
    so `finish` can be recorded once as a CUDA graph.
    """

    def __init__(self, graph: Graph, encoding: Encoding, device: torch.device) -> None:
        calls = _plan(graph, encoding, device)
        self._result = Value(graph.nodes[-1].name)
        self.kernels = {node.name: "nothing to do" for node in graph.nodes}
        self.kernels |= {name: call.step.name for call in calls for name in call.covers}

        # The values that each call is the last to read, and the most memory that a sample needs.
        last_reader = {value: call.output for call in calls for value in call.inputs}
        self._spent = {call.output: list[Value]() for call in calls}
        for value, reader in last_reader.items():
            self._spent[reader].append(value)
        live = {Value(INPUT): graph.input.size * (1 if graph.input.kind is Kind.BYTE else 4)}
        self.sample_bytes = 0
        for call in calls:
            live[call.output] = call.step.sample_bytes
            self.sample_bytes = max(self.sample_bytes, sum(live.values()))
            for value in self._spent[call.output]:
                del live[value]

        first = calls[0]
        if isinstance(first.step, TorchOp) or last_reader[Value(INPUT)] != first.output:
            self._first, self._started, self._rest = None, Value(INPUT), calls
        else:
            self._first, self._started, self._rest = first.step, first.output, calls[1:]

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        """The scores of a batch of uint8 or float32, as the graph's input says."""
        return self.finish(self.start(x))

    def start(self, x: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
        """Do the work that reads `x`, into `out` if given. That may have room for more samples."""
        if self._first is not None:
            return self._first(x, out)
        return x if out is None else out[: x.shape[0]].copy_(x)

    def finish(self, started: torch.Tensor) -> torch.Tensor:
        """The float32 scores, in memory of their own."""
        values = {self._started: started}
        for step, inputs, output, _ in self._rest:
            values[output] = step(*(values[value] for value in inputs))
            for value in self._spent[output]:
                del values[value]
        scores = values[self._result]
        # With nothing else to do, a copy also spares CUDA an empty graph.
        copy = scores.untyped_storage().data_ptr() == started.untyped_storage().data_ptr()
        return scores.to(torch.float32, copy=copy).contiguous()


def _plan(graph: Graph, encoding: Encoding, device: torch.device) -> list[Call]:
    """Work back from the scores, so that each result is made only in the forms that are read."""
    layers = fused_layers(graph)
    calls: list[Call] = []
    wanted = {Value(graph.nodes[-1].name)}

    def add(call: Call) -> None:
        calls.append(call)
        wanted.update(call.inputs)

    for node in reversed(graph.nodes):
        layer, tensor = layers.get(node.name), graph.tensors[node.name]
        plain, packed = Value(node.name), Value(node.name, packed=True)
        sources = tuple(map(Value, node.inputs))
        packs = packed in wanted and plain not in wanted
        if packed in wanted and layer is None and isinstance(node.op, ops.Threshold):
            add(Call(Encode(node.op, tensor, encoding, device), sources, packed, (node.name,)))
        elif packed in wanted and not (layer and packs):
            sign = ops.Threshold.sign(tensor.channels)
            add(Call(Encode(sign, tensor, encoding, device), (plain,), packed, ()))

        if layer and (packs or plain in wanted):
            source = Value(layer.source, packed=layer.input.kind is Kind.BIT)
            step = Product(layer, encoding, packs, device)
            add(Call(step, (source,), packed if packs else plain, layer.names))
        elif plain in wanted:
            op = TorchOp(node.op, graph.tensors[node.inputs[0]], tensor, device)
            add(Call(op, sources, plain, (node.name,)))
    return calls[::-1]
