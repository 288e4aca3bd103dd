"""What a model holds and what one sample costs, op by op.

>>> summary = summarize_file("net.safetensors")
>>> summary.total.multiply_adds
"""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from signbit import api
from signbit.compiler.kernels.layout import Storage
from signbit.graph import BIT, Graph, Grid, Node, Tensor, inputs, ops
from signbit.graph.fold import exact_nodes
from signbit.graph.on_floats import layers_on_floats
from signbit.graph.ports import Port
from signbit.graph.stream import FrontEnd
from signbit.report import energy
from signbit.report.energy import Amount, Energy
from signbit.sizes import ceil_div


@dataclass(frozen=True)
class LayerSummary:
    """One op. The fields from `operands` on are for convolutions and dense layers."""

    name: str
    op: str
    kernel: str
    exact: bool
    shape: tuple[int, ...]
    activation_bytes: int  # of its packed result if that passes between layers, else 0
    operands: str | None = None  # the input's width and the weights', as in "2-bit x bit"
    weight_bits: int = 0
    multiply_adds: int = 0
    slices: int = 0  # binary windows of more than one weight, one for each filter and channel
    distinct_filters: float | None = None  # the share of slices that differ within their channel
    energy_pj: Energy | None = None
    on_floats: str | None = None  # why, if it looks low-bit and yet runs on floats


@dataclass(frozen=True)
class Total:
    """The layers together."""

    exact: bool
    weight_bits: int
    activation_bytes: int
    largest_activation_bytes: int
    multiply_adds: int
    multiply_adds_by_operands: dict[str, int]
    distinct_filters: float | None
    energy_pj: Energy


@dataclass(frozen=True)
class PortSummary:
    """An input or an output."""

    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Summary:
    """A model's layers and their totals, for one sample. It starts with its first ports."""

    input_shape: tuple[int, ...]
    input_dtype: str
    classes: tuple[str, ...]
    file_bytes: int | None
    layers: list[LayerSummary]
    total: Total
    inputs: list[PortSummary]
    outputs: list[PortSummary]
    energy_assumptions: str = energy.ASSUMPTIONS
    front_end: FrontEnd | None = None  # which makes the input from sound, and is not counted


def summarize_file(path: str | os.PathLike[str]) -> Summary:
    """The summary of any file that `load` opens, with the kernels that this CPU gets."""
    model = api.Model(api.read_graph(path), threads=1)
    return summarize(model.graph, model.kernels(), Path(path).stat().st_size)


def summarize(graph: Graph, kernels: Mapping[str, str], file_bytes: int | None = None) -> Summary:
    """The summary of a graph, given the kernel that runs each node."""
    exact, on_floats = exact_nodes(graph), layers_on_floats(graph)
    weights = [_weights(node.op) for node in graph.nodes if isinstance(node.op, ops.Conv)]
    all_weights = Amount(sum(each.count for each in weights), sum(each.bits for each in weights))
    readers = graph.only_reader()
    layers = []
    for node in graph.nodes:
        result = graph.tensors[node.name]
        is_dense = isinstance(node.op, ops.Conv) and len(result.shape) == 1
        layer = LayerSummary(
            node.name,
            "Dense" if is_dense else type(node.op).__name__,
            kernels[node.name],
            exact[node.name],
            result.shape,
            ceil_div(_bits(result), 8) if _passes_between_layers(readers.get(node.name)) else 0,
        )
        if isinstance(node.op, ops.Conv):
            layer = _with_work(layer, node.op, graph.tensors[node.inputs[0]], all_weights)
        layers.append(replace(layer, on_floats=on_floats.get(node.name)))
    total = _total(layers, all(exact[port.node] for port in graph.outputs))
    given, results = ([_port(graph, x) for x in side] for side in (graph.inputs, graph.outputs))
    classes = graph.outputs[0].labels
    return Summary(
        given[0].shape,
        given[0].dtype,
        classes,
        file_bytes,
        layers,
        total,
        given,
        results,
        front_end=graph.inputs[0].front_end,
    )


def _port(graph: Graph, port: Port) -> PortSummary:
    type = graph.type_of(port)
    return PortSummary(port.name, inputs.dtype_of(type).name, type.shape)


def _passes_between_layers(only_reader: Node | None) -> bool:
    # Anything else goes straight into one more op, which kernels do as they go.
    return only_reader is None or isinstance(only_reader.op, ops.Conv)


def _with_work(layer: LayerSummary, conv: ops.Conv, x: Tensor, all_weights: Amount) -> LayerSummary:
    weights, multiply_adds = _weights(conv), conv.multiply_adds(Tensor(layer.shape))
    slices = weights.count // conv.window.taps if conv.grid == BIT and conv.window.taps > 1 else 0
    return replace(
        layer,
        operands=f"{_name(x.grid)} x {_name(conv.grid)}",
        weight_bits=weights.bits,
        multiply_adds=multiply_adds,
        slices=slices,
        distinct_filters=_distinct_slices(conv) / slices if slices else None,
        energy_pj=energy.estimate(
            multiply_adds, x.grid, conv.grid, Amount(x.size, _bits(x)), weights, all_weights
        ),
    )


def _total(layers: list[LayerSummary], exact: bool) -> Total:
    by_operands: Counter[str] = Counter()
    for layer in layers:
        if layer.operands:
            by_operands[layer.operands] += layer.multiply_adds
    slices = sum(layer.slices for layer in layers)
    distinct = sum(layer.slices * (layer.distinct_filters or 0) for layer in layers)
    return Total(
        exact=exact,
        weight_bits=sum(layer.weight_bits for layer in layers),
        activation_bytes=sum(layer.activation_bytes for layer in layers),
        largest_activation_bytes=max(layer.activation_bytes for layer in layers),
        multiply_adds=by_operands.total(),
        multiply_adds_by_operands=dict(by_operands),
        distinct_filters=distinct / slices if slices else None,
        energy_pj=sum((layer.energy_pj for layer in layers if layer.energy_pj), Energy()),
    )


def _weights(conv: ops.Conv) -> Amount:
    return Amount(conv.weights.size, conv.weights.size * (conv.grid.bits if conv.grid else 32))


def _bits(tensor: Tensor) -> int:
    storage = Storage.of(tensor)
    return tensor.size * storage.element.bits // storage.channels_per_element


def _name(grid: Grid | None) -> str:
    if grid is None:
        return "float"
    if grid.bits >= 8:
        return "byte" if grid.bits == 8 else "int"
    return "bit" if grid == BIT else "ternary" if grid.levels == 3 else f"{grid.bits}-bit"


def _distinct_slices(conv: ops.Conv) -> int:
    """How many different windows each input channel meets, summed over the channels."""
    windows = conv.weights.reshape(conv.groups, conv.filters // conv.groups, -1, conv.window.taps)
    packed = np.ascontiguousarray(np.packbits(windows.view(np.bool_), axis=-1))
    patterns = np.sort(packed.view(f"S{packed.shape[-1]}"), axis=1)
    return patterns[:, 0].size + int((patterns[:, 1:] != patterns[:, :-1]).sum())
