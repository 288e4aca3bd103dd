"""From a graph to the steps that run it on one device."""

from typing import Any, NamedTuple

import torch

from signbit.backends.cuda.fusion import fused_layers
from signbit.backends.cuda.layout import Encoding, padded
from signbit.backends.cuda.steps import Encode, TensorCoreProduct
from signbit.backends.torch_ops import ExactTorchOp
from signbit.graph import BIT, Graph, Node, Tensor, ops
from signbit.graph.flatten import absorb_flattening
from signbit.graph.inputs import dtype_of

GpuStep = TensorCoreProduct | Encode | ExactTorchOp
Batches = tuple[torch.Tensor, ...]  # one for each port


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

    A call is `program.finish(program.start(inputs))`. Only `start` touches the caller's tensors,
    so `finish` can be recorded once as a CUDA graph.
    """

    def __init__(self, graph: Graph, encoding: Encoding, device: torch.device) -> None:
        # Channels are padded at every position, which must not more than double a layer's work.
        lowered = absorb_flattening(
            graph,
            lambda _, image: image.grid == BIT and padded(image.channels) <= 2 * image.channels,
        )
        calls = _plan(lowered, encoding, device)
        inputs = tuple(GpuValue(port.name) for port in graph.inputs)
        self._results = [
            (GpuValue(port.node), torch_type(lowered.type_of(port))) for port in lowered.outputs
        ]
        kernels = {node.name: call.step.name for call in calls for node in call.covers}
        self.kernels = {node.name: kernels.get(node.name, "nothing to do") for node in graph.nodes}

        # The most memory that a sample needs.
        live = {
            GpuValue(x.name): x.tensor.size * torch_type(x.tensor).itemsize for x in graph.inputs
        }
        self.sample_bytes = 0
        for call in calls:
            live[call.output] = call.step.sample_bytes
            self.sample_bytes = max(self.sample_bytes, sum(live.values()))
            for value in call.spent:
                del live[value]

        first = calls[0]
        if isinstance(first.step, ExactTorchOp) or first.spent != set(inputs):
            self._first, self._started, self._rest = None, inputs, calls
        else:
            self._first, self._started, self._rest = first.step, (first.output,), calls[1:]

    def __call__(self, *inputs: torch.Tensor) -> Any:
        """The scores, or a tuple of them, for batches of the types that the graph's inputs have."""
        outputs = self.finish(self.start(inputs))
        return outputs if len(outputs) > 1 else outputs[0]

    def start(self, inputs: Batches, out: Batches = ()) -> Batches:
        """Do the work that reads `inputs`, into `out` if given, which may have spare samples."""
        if self._first is not None:
            return (self._first(*inputs, *out),)
        if not out:
            return inputs
        return tuple(room[: x.shape[0]].copy_(x) for x, room in zip(inputs, out, strict=True))

    def finish(self, started: Batches) -> Batches:
        """The outputs, each in memory of its own."""
        values = dict(zip(self._started, started, strict=True))
        for step, inputs, output, _, spent in self._rest:
            values[output] = step(*(values[value] for value in inputs))
            for value in spent:
                del values[value]
        outputs: list[torch.Tensor] = []
        for value, dtype in self._results:
            # With nothing else to do, a copy also spares CUDA an empty graph.
            copy = _memory(values[value]) in map(_memory, (*started, *outputs))
            outputs.append(values[value].to(dtype, copy=copy).contiguous())
        return tuple(outputs)


def torch_type(port: Tensor) -> torch.dtype:
    return getattr(torch, dtype_of(port).name)


def _memory(x: torch.Tensor) -> int:
    return x.untyped_storage().data_ptr()


def _plan(graph: Graph, encoding: Encoding, device: torch.device) -> list[GpuLaunch]:
    """Work back from the scores, so that each result is made only in the forms that are read."""
    layers = fused_layers(graph)
    calls: list[GpuLaunch] = []
    wanted = {GpuValue(port.node) for port in graph.outputs}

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
