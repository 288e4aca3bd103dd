"""From a graph to the steps that run it on one device."""

from typing import NamedTuple

import torch

from signbit.backends.cuda.fusion import fused_layers
from signbit.backends.cuda.layout import Encoding, padded
from signbit.backends.cuda.steps import Encode, TensorCoreProduct
from signbit.backends.torch_ops import ExactTorchOp
from signbit.graph import BIT, Graph, Node, ops
from signbit.graph.flatten import absorb_flattening
from signbit.graph.network import only

GpuStep = TensorCoreProduct | Encode | ExactTorchOp


class GpuValue(NamedTuple):
    """A node's result: packed for our kernels, or a tensor of its own shape for torch."""

    name: str
    packed: bool = False


class GpuLaunch(NamedTuple):
    step: GpuStep
    inputs: tuple[GpuValue, ...]
    output: GpuValue
    covers: tuple[Node, ...]  # what it computes
    spent: set[GpuValue]  # the inputs that nothing reads after it


class GpuProgram:
    """A graph's steps. It holds no state between calls.

    `program(x)` is `program.finish(program.start(x))`. Only `start` touches the caller's tensor,
    so `finish` can be recorded once as a CUDA graph.
    """

    def __init__(self, graph: Graph, encoding: Encoding, device: torch.device) -> None:
        # Channels are padded at every position, which must not more than double a layer's work.
        lowered = absorb_flattening(
            graph,
            lambda _, image: image.grid == BIT and padded(image.channels) <= 2 * image.channels,
        )
        calls = _plan(lowered, encoding, device)
        input, self._result = (
            GpuValue(only(graph.inputs).name),
            GpuValue(only(lowered.outputs).node),
        )
        kernels = {node.name: call.step.name for call in calls for node in call.covers}
        self.kernels = {node.name: kernels.get(node.name, "nothing to do") for node in graph.nodes}

        # The most memory that a sample needs.
        live = {input: graph.input.size * (1 if graph.input.is_whole else 4)}
        self.sample_bytes = 0
        for call in calls:
            live[call.output] = call.step.sample_bytes
            self.sample_bytes = max(self.sample_bytes, sum(live.values()))
            for value in call.spent:
                del live[value]

        first = calls[0]
        if isinstance(first.step, ExactTorchOp) or input not in first.spent:
            self._first, self._started, self._rest = None, input, calls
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
        for step, inputs, output, _, spent in self._rest:
            values[output] = step(*(values[value] for value in inputs))
            for value in spent:
                del values[value]
        scores = values[self._result]
        # With nothing else to do, a copy also spares CUDA an empty graph.
        copy = scores.untyped_storage().data_ptr() == started.untyped_storage().data_ptr()
        return scores.to(torch.float32, copy=copy).contiguous()


def _plan(graph: Graph, encoding: Encoding, device: torch.device) -> list[GpuLaunch]:
    """Work back from the scores, so that each result is made only in the forms that are read."""
    layers = fused_layers(graph)
    calls: list[GpuLaunch] = []
    wanted = {GpuValue(only(graph.outputs).node)}

    def add(step: GpuStep, inputs: tuple[GpuValue, ...], output: GpuValue, *covers: Node) -> None:
        calls.append(GpuLaunch(step, inputs, output, covers, set(inputs) - wanted))
        wanted.update(inputs)

    for node in reversed(graph.nodes):
        layer, tensor = layers.get(node.name), graph.tensors[node.name]
        plain, packed = GpuValue(node.name), GpuValue(node.name, packed=True)
        sources = tuple(map(GpuValue, node.inputs))
        gives_signs = layer is not None and isinstance(layer.tail, ops.Threshold)
        packs = gives_signs and packed in wanted and plain not in wanted
        if packed in wanted and layer is None and isinstance(node.op, ops.Threshold):
            add(Encode(node.op, tensor, encoding, device), sources, packed, node)
        elif packed in wanted and not packs:
            sign = ops.Threshold.sign(tensor.channels)
            add(Encode(sign, tensor, encoding, device), (plain,), packed)

        if layer and (packs or plain in wanted):
            source = GpuValue(layer.source, packed=layer.input.grid == BIT)
            step = TensorCoreProduct(layer, encoding, packs, device)
            add(step, (source,), packed if packs else plain, *layer.nodes)
        elif plain in wanted:
            op = ExactTorchOp(node.op, graph.tensors[node.inputs[0]], tensor, device)
            add(op, sources, plain, node)
    return calls[::-1]
