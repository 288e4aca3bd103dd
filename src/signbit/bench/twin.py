"""The float network that a frozen one is timed against."""

import math

import numpy as np

from signbit.graph import INPUT, Draft, Graph, Tensor, ops
from signbit.graph.network import only


def float_twin(graph: Graph) -> Graph:
    """The same shapes with random real weights, in the form that is quickest for a float engine.

    Scales and offsets are taken as folded into the weights. A sign or a quantiser becomes a ReLU,
    placed straight after its convolution where it costs nothing, or is dropped if it branches off a
    residual sum. A pool that sums becomes an average.
    """
    rng, readers = np.random.default_rng(0), graph.only_reader()
    draft, names = Draft(Tensor(graph.input.shape)), {graph.inputs[0].name: INPUT}

    def leads_to_sign(name: str) -> bool:
        if (reader := readers.get(name)) is None:
            return False
        passes_on = isinstance(reader.op, ops.MaxPool | ops.Affine)
        rounds = isinstance(reader.op, ops.Threshold | ops.Quantize)
        return rounds or (passes_on and leads_to_sign(reader.name))

    for node in graph.nodes:
        op, inputs = node.op, [names[name] for name in node.inputs]
        if isinstance(op, ops.Conv) and _is_pool(op):
            op = ops.AvgPool(op.window)
        elif isinstance(op, ops.Conv):
            weights = rng.standard_normal(op.weights.shape, np.float32)
            weights *= math.sqrt(2 / op.fan_in)
            op = ops.Conv(weights, op.window, op.groups)
        is_free = isinstance(op, ops.Threshold | ops.Affine | ops.Quantize | ops.PackBits)
        # The terms of a quantiser's code all stand for its one input.
        if is_free or (isinstance(op, ops.Add) and inputs[0] == inputs[1]):
            names[node.name] = inputs[0]
            continue
        names[node.name] = draft.add(node.name, op, *inputs)
        if isinstance(op, ops.Conv) and leads_to_sign(node.name):
            names[node.name] = draft.add("relu", ops.Clamp(0.0), names[node.name])
    return draft.finish(names[only(graph.outputs).node])


def _is_pool(conv: ops.Conv) -> bool:
    return conv.groups == conv.filters > 1 and bool((conv.values() == 1).all())
