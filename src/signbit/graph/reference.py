"""What a graph computes, in plain NumPy. Every back end is tested against this.

Activations on any grid are float32 arrays with a leading batch axis.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from signbit.graph import ops
from signbit.graph.inputs import dtype_of
from signbit.graph.network import Graph
from signbit.graph.ops import Floats
from signbit.graph.tensor import Tensor, Window


def run(graph: Graph, *batches: np.ndarray) -> Any:
    """The scores of a batch for each input, or a tuple if there are several outputs."""
    values = trace(graph, *batches)
    outputs = tuple(
        values[port.node].astype(dtype_of(graph.type_of(port)), copy=False)
        for port in graph.outputs
    )
    return outputs if len(outputs) > 1 else outputs[0]


def trace(graph: Graph, *batches: np.ndarray) -> dict[str, Floats]:
    """Every activation, by name."""
    pairs = zip(graph.inputs, batches, strict=True)
    values = {port.name: np.asarray(x, np.float32) for port, x in pairs}
    for node in graph.nodes:
        inputs = [values[name] for name in node.inputs]
        values[node.name] = apply(node.op, inputs, graph.tensors[node.name])
    return values


def apply(op: ops.Op, inputs: list[Floats], result: Tensor) -> Floats:
    """One op on a batch."""
    with np.errstate(all="ignore"):
        return _compute(op, *inputs).astype(np.float32).reshape(len(inputs[0]), *result.shape)


def apply_to_rows(op: ops.Op, x: Floats) -> Floats:
    """A pointwise op on a row, or rows, of one value for each channel."""
    return apply(op, [np.atleast_2d(x)], Tensor(x.shape[-1:])).reshape(x.shape)


def _compute(op: ops.Op, x: Floats, *others: Floats) -> np.ndarray:
    def per_channel(vector: np.ndarray) -> np.ndarray:
        return vector.reshape(-1, *[1] * (x.ndim - 2))

    match op:
        case ops.Conv():
            return _convolve(op, x)
        case ops.Threshold(thresholds, flips):
            codes = sum((x >= per_channel(row)) != per_channel(flips) for row in thresholds.T)
            return np.asarray(op.grid.low + op.grid.step * codes)
        case ops.Affine(scales, offsets):
            return x * per_channel(scales) + per_channel(offsets)
        case ops.PRelu(slopes):
            return np.where(x > 0, x, x * per_channel(slopes))
        case ops.Clamp():
            return np.clip(x, *op.ends)
        case ops.Sigmoid():
            return 1 / (1 + np.exp(-x.astype(np.float64)))
        case ops.Tanh():
            return np.tanh(x.astype(np.float64))
        case ops.Sqrt():
            return np.sqrt(x)
        case ops.Reciprocal():
            return 1 / x
        case ops.Quantize(zero_point, top):
            return np.clip(np.rint(x) + zero_point, 0, top)
        case ops.MaxPool(window):
            return np.max(list(_taps(x, window, -np.inf)), axis=0)
        case ops.AvgPool(window, count_padding):
            totals = np.stack(list(_taps(x.astype(np.float64), window, 0))).sum(axis=0)
            return totals / sum(_taps(np.ones_like(x[:1]), window, count_padding))
        case ops.Pad():
            return next(_taps(x, op.window, op.value))
        case ops.Add():
            return x + others[0]
        case ops.Multiply():
            return x * others[0]
        case ops.Maximum():
            return np.maximum(x, others[0])
        case ops.Minimum():
            return np.minimum(x, others[0])
        case ops.Concat():
            return np.concatenate([x, *others], axis=1)
        case ops.Softmax(log):
            shifted = x.astype(np.float64) - x.max(axis=1, keepdims=True)
            logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
            return logs if log else np.exp(logs)
        case ops.ReduceChannels(kind):
            return x.sum(axis=1, dtype=np.float64) if kind == "sum" else x.max(axis=1)
        case ops.PackBits():
            return np.packbits(x > 0, axis=1, bitorder="little")
        case ops.Resize():
            return _resize(op, x)
    return moved(op, x)


def moved(op: ops.Op, x: np.ndarray) -> np.ndarray:
    """A batch of any type after an op that rearranges each sample."""
    match op:
        case ops.Gather():
            return x[np.ix_(np.arange(len(x)), *op.arrays(x.shape[1:]))]
        case ops.DepthToSpace(block):
            source = Tensor(x.shape[1:])
            blocks = x.reshape(len(x), *block, source.channels // op.places, *source.plane)
            return blocks.transpose(0, 3, 4, 1, 5, 2).reshape(len(x), *op.infer(source).shape)
        case ops.Reshape(shape):
            return x.reshape(len(x), *shape)
        case ops.Permute(axes):
            return x.transpose(0, *(axis + 1 for axis in axes))
    raise AssertionError(op)


def _resize(op: ops.Resize, x: Floats) -> np.ndarray:
    planes = x.reshape(*x.shape[:2], *Tensor(x.shape[1:]).plane).astype(np.float64)
    for axis in (1, 0):  # along the last axis, with the two swapped after each
        first, second, weights = op.neighbours(axis, planes.shape[-1])
        planes = (planes[..., first] * (1 - weights) + planes[..., second] * weights).swapaxes(2, 3)
    return planes


def _convolve(op: ops.Conv, x: Floats) -> np.ndarray:
    operands = x.astype(np.float64) * op.byte_scale + op.byte_offset
    weights = op.values().reshape(op.groups, op.filters // op.groups, -1, op.window.taps)
    total = np.zeros(())
    for index, tap in enumerate(_taps(operands, op.window, op.pad_value)):
        grouped = tap.reshape(len(x), op.groups, weights.shape[2], tap.shape[2] * tap.shape[3])
        filters = weights[..., index].astype(np.float64)
        total = total + np.einsum("gfc,ngcp->ngfp", filters, grouped, optimize=True)
    return total


def _taps(x: np.ndarray, window: Window, pad_value: float) -> Iterator[np.ndarray]:
    """For each place in the window, what it sees at every output position."""
    planes = x.reshape(*x.shape[:2], *(1, 1, *x.shape[2:])[-2:])
    borders = [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)]
    padded = np.pad(planes, borders, constant_values=pad_value)
    rows, columns = window.output_plane(planes.shape[2:])
    for row, column in np.ndindex(window.size):
        corner = padded[:, :, row * window.dilation[0] :, column * window.dilation[1] :]
        yield corner[:, :, :: window.stride[0], :: window.stride[1]][:, :, :rows, :columns]
