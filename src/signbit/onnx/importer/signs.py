"""Every way to write a sign, as one kind of step that ends as a threshold."""

from dataclasses import replace

import numpy as np

from signbit.errors import SignbitError, require
from signbit.graph import INPUT, Graph, Kind, ops
from signbit.onnx.importer import constants
from signbit.onnx.importer.activation import Activation, Step, require_fit
from signbit.onnx.importer.builder import Builder
from signbit.onnx.importer.call import Call

ZERO = np.zeros((), np.float32)


def step(
    builder: Builder, x: Activation, pivot: np.ndarray, *levels: np.ndarray | float
) -> Activation:
    """`x` compared with `pivot`, giving one of three `levels`: below, at and above."""
    for constant in (pivot, *levels):
        require_fit(np.shape(constant), x)
    arrays = np.broadcast_arrays(*levels, np.empty((1,) * x.rank))[:3]
    builder.storage.reserve(arrays[0].shape)
    return _settled(builder, x, Step(builder.name, pivot, np.concatenate(arrays)))


def compare(builder: Builder, call: Call) -> Activation:
    """Greater, Less and their kin, with a constant on either side."""
    side = int(isinstance(call.inputs[0], np.ndarray))
    probes = [np.array([-1, 0, 1]), np.array(0)]
    outcomes = constants.evaluate(replace(call, inputs=[probes[side], probes[1 - side]]))
    return step(builder, call.activation(side), call.floats(1 - side), *outcomes)


def sign(builder: Builder, call: Call) -> Activation:
    """ONNX's own Sign, which has three values, or two after a ReLU."""
    x = call.activation()
    is_rectified = isinstance(above := builder.producer(x), ops.Clamp) and above.low == 0
    return step(builder, x, ZERO, *np.array([0 if is_rectified else -1, 0, 1], np.float32))


def bipolar_quant(builder: Builder, call: Call) -> Activation:
    """Our sign, times a scale."""
    scale = call.floats(1)
    return step(builder, call.activation(), ZERO, -scale, scale, scale)


def multi_threshold(builder: Builder, call: Call) -> Activation:
    """FINN's quantiser, which counts the thresholds that a value reaches."""
    x, thresholds = call.activation(), call.floats(1)
    require(thresholds.ndim == 2, f"its thresholds have shape {thresholds.shape}")
    require(
        (thresholds == thresholds[:, :1]).all(),
        f"it has {thresholds.shape[1]} thresholds a channel, so it quantises to more than 1 bit. "
        "Train with a bit width of 1, or load the QONNX file from before FINN's conversion",
    )
    layout = call.attribute("data_layout", "") or ("NWC" if x.rank == 3 else "NC")
    shape = [1] * x.rank
    shape[layout.index("C") if "C" in layout else 1] = -1
    low = np.float32(call.attribute("out_bias", 0.0))
    high = np.float32(call.attribute("out_scale", 1.0) * thresholds.shape[1]) + low
    return step(builder, x, thresholds[:, 0].reshape(shape), *np.array([low, high, high]))


def through_levels(builder: Builder, call: Call) -> Activation | None:
    """A pointwise op on one step and constants, folded into the levels. None for any other."""
    x = next((value for value in call.inputs if isinstance(value, Activation)), None)
    if call.node.op_type not in constants.POINTWISE or x is None or x.step is None:
        return None
    inputs = list(call.inputs)
    for index, value in enumerate(inputs):
        if isinstance(value, np.ndarray):
            require_fit(value.shape, x)
        elif (
            isinstance(value, Activation)
            and value.step
            and value.view == x.view
            and np.array_equal(value.step.pivot, x.step.pivot)
        ):
            inputs[index] = value.step.levels
        elif value is not None:
            return None
    levels = constants.evaluate(replace(call, inputs=inputs))
    return _settled(builder, x, replace(x.step, levels=levels))


def realized(builder: Builder, x: Activation) -> Activation:
    """`x` with its step in the graph: a threshold, and a scale unless the levels are bits."""
    if x.step is None:
        return x
    name, levels = x.step.name, np.split(x.step.levels.astype(np.float32), 3)
    x, (pivots, below, at, above) = builder.per_channel(
        replace(x, step=None), x.step.pivot, *levels
    )
    low, high = np.minimum(below, above), np.maximum(below, above)
    require(((low <= at) & (at <= high)).all(), f"its input from {name!r} is not a sign")
    past, flips = np.nextafter(pivots, np.float32(np.inf)), above < below
    op = ops.Threshold(np.where((at == below) & (at != above), past, pivots), flips)
    if ((at != below) & (at != above)).any():
        builder.rivals[op] = ops.Threshold(np.where(at == above, pivots, past), flips)
    bits = builder.pointwise(op, x, name=name)
    if (low == -1).all() and (high == 1).all():
        return bits
    scale = ops.Affine((high - low) / 2, (high + low) / 2)
    return builder.pointwise(
        scale, bits, name=f"{name}.scale", oracle=lambda bit: np.where(bit > 0, high, low)
    )


def require_no_ties(graph: Graph, rival: Graph) -> None:
    """Refuse unless two folded graphs, which send ties opposite ways, agree on every input."""
    producers = {node.name: node for node in graph.nodes}

    def parity(name: str) -> int | None:
        """What every value of a tensor is modulo 2, if that is known."""
        while name != INPUT and graph.tensors[name].kind is not Kind.BIT:
            op, name = producers[name].op, producers[name].inputs[0]
            if isinstance(op, ops.Conv):
                is_odd = graph.tensors[name].kind is Kind.BIT or (
                    op.byte_scale % 2 == 0 and op.byte_offset % 2
                )
                is_full = op.pad_value or not op.window.is_padded
                return op.fan_in % 2 if op.is_binary and is_odd and is_full else None
            if not isinstance(op, ops.MaxPool | ops.Reshape | ops.Permute):
                return None
        return None if name == INPUT else 1

    for node, other in zip(graph.nodes, rival.nodes, strict=False):
        match node.op, other.op:
            case ops.Threshold() as a, ops.Threshold() as b:
                ties = np.minimum(a.thresholds, b.thresholds)
                is_missed = (np.abs(a.thresholds - b.thresholds) == 1) & (
                    (1 - ties % 2) == parity(node.inputs[0])
                )
                agree = (((a.thresholds == b.thresholds) | is_missed) & (a.flips == b.flips)).all()
            case ops.Conv() as a, ops.Conv() as b:
                agree = a.pad_value == b.pad_value
            case a, b:
                agree = type(a) is type(b)
        is_last = [node is graph.nodes[-1], other is rival.nodes[-1]]
        if not agree or node.inputs != other.inputs or is_last[0] != is_last[1]:
            raise SignbitError(
                f"at node {node.name!r}, ONNX's Sign can meet an exact 0, which it maps to 0 and "
                "no bit can hold. Export the sign as Where(x >= 0, 1, -1) or Sign(Sign(x) + 0.1)"
            )


def _settled(builder: Builder, x: Activation, step: Step) -> Activation:
    """Make bits as soon as they are known, so that later ops keep their own rounding."""
    levels, x = step.levels, replace(x, step=step)
    is_bits = levels.dtype == np.float32 and (np.abs(levels) == 1).all()
    return realized(builder, x) if is_bits and (levels[0] != levels[2]).all() else x
