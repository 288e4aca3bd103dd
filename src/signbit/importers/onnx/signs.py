"""Every way to write a sign or a count of thresholds, as comparisons for the builder."""

from dataclasses import replace

import numpy as np

from signbit.errors import SignbitError, require
from signbit.graph import Graph, ops
from signbit.importers import builder
from signbit.importers.builder import Activation
from signbit.importers.builder.arithmetic import with_sign
from signbit.importers.onnx import constants
from signbit.importers.onnx.call import NodeCall


def compare(call: NodeCall) -> Activation:
    """Greater, Less and their kin, with a constant on either side."""
    side = int(isinstance(call.inputs[0], np.ndarray))
    probes = [np.array([-1, 0, 1]), np.array(0)]
    outcomes = constants.evaluate(replace(call, inputs=[probes[side], probes[1 - side]]))
    return builder.compare(call.activation(side), call.floats(1 - side), *outcomes)


def sign(call: NodeCall) -> Activation:
    """ONNX's own Sign, which has three values, or two after a ReLU."""
    x = call.activation()
    is_rectified = isinstance(above := x.producer, ops.Clamp) and above.low == 0
    return builder.compare(x, 0, *np.array([0 if is_rectified else -1, 0, 1], np.float32))


def bipolar_quant(call: NodeCall) -> Activation:
    """Our sign, times a scale."""
    scale = call.floats(1)
    return builder.compare(call.activation(), 0, -scale, scale, scale)


def multi_threshold(call: NodeCall) -> Activation:
    """FINN's quantiser, which counts the thresholds that a value reaches."""
    x, thresholds = call.activation(), call.floats(1)
    require(
        thresholds.ndim == 2 and thresholds.size, f"its thresholds have shape {thresholds.shape}"
    )
    layout = call.attribute("data_layout", "") or ("NWC" if x.rank == 3 else "NC")
    shape = [1] * x.rank
    shape[layout.index("C") if "C" in layout else 1] = -1
    low, step = np.float32(call.attribute("out_bias", 0.0)), call.attribute("out_scale", 1.0)
    if (thresholds != thresholds[:, :1]).any():
        counts = builder.counted(x, thresholds.reshape(*shape, thresholds.shape[1]))
        return builder.affine(counts, step, float(low), name=x.builder.role("levels"))
    high = np.float32(step * thresholds.shape[1]) + low
    return builder.compare(x, thresholds[:, 0].reshape(shape), *np.array([low, high, high]))


def count_of_comparisons(call: NodeCall) -> Activation | None:
    """A Sum of ones for the pivots that one activation reaches, as thresholds, or None."""
    x, pivots = call.inputs[0], []
    if call.node.op_type != "Sum" or not isinstance(x, Activation):
        return None
    for term in call.inputs:
        if not (
            isinstance(term, Activation)
            and term.sign
            and (term.tensor, term.view) == (x.tensor, x.view)
            and term.sign.levels.ravel().tolist() == [0, 1, 1]
        ):
            return None
        pivots.append(term.sign.pivot)
    call.read.update(range(len(pivots)))
    call.storage.reserve((len(pivots), *np.broadcast_shapes(*map(np.shape, pivots))))
    return builder.counted(replace(x, sign=None), np.stack(np.broadcast_arrays(*pivots), axis=-1))


def masked(call: NodeCall) -> Activation | None:
    """A Mul of a pending sign by a comparison that gives 0 or 1, as in a ternary value, or None."""
    if call.node.op_type != "Mul" or len(call.inputs) != 2:
        return None
    for x, mask in (call.inputs, call.inputs[::-1]):
        if not (
            isinstance(x, Activation) and x.sign and isinstance(mask, Activation) and mask.sign
        ):
            return None
        if np.isin(mask.sign.levels, (0, 1)).all():
            call.read.add(1)
            return builder.gated(x, mask)
    return None


def through_levels(call: NodeCall) -> Activation | None:
    """A pointwise op on one pending sign and constants, folded into the levels, or None."""
    x = next((value for value in call.inputs if isinstance(value, Activation)), None)
    if call.node.op_type not in constants.POINTWISE or x is None or x.sign is None:
        return None
    inputs = list(call.inputs)
    for index, value in enumerate(inputs):
        if isinstance(value, np.ndarray):
            x.require_fit(value.shape)
        elif (
            isinstance(value, Activation)
            and value.sign
            and (value.tensor, value.view) == (x.tensor, x.view)
            and np.array_equal(value.sign.pivot, x.sign.pivot)
        ):
            inputs[index] = value.sign.levels
        elif value is not None:
            return None
    levels = constants.evaluate(replace(call, inputs=inputs))
    return with_sign(x, replace(x.sign, levels=levels))


def require_no_ties(graph: Graph, other: Graph) -> None:
    """Refuse unless two folded graphs, which send ties opposite ways, are the same.

    They are where no sum can meet the tie, since a threshold on a grid is one of its levels.
    """
    if node := graph.first_difference(other):
        raise SignbitError(
            f"at node {node.name!r}, ONNX's Sign can meet an exact 0, which it maps to 0 and "
            "no bit can hold. Export the sign as Where(x >= 0, 1, -1) or Sign(Sign(x) + 0.1)"
        )
