"""From a torch module to a frozen graph: record what it does in evaluation mode, then fold it."""

from typing import Any

import numpy as np
import torch

from signbit.errors import SignbitError, needs_memory, require
from signbit.graph import Graph, Input, Tensor, inputs
from signbit.graph.agreement import first_disagreement
from signbit.graph.fold import fold
from signbit.graph.inputs import grid_of
from signbit.graph.limits import PastLimit
from signbit.importers.torch.ports import input_names
from signbit.importers.torch.recorder import Batches, Recording, record
from signbit.importers.torch.sandbox import evaluating, unwrapped

__all__ = ["to_graph"]

# From this many input elements on, a network's sizes are checked before it takes any memory.
_LARGE_INPUT = 2**18
_LARGEST_PROBE = 1e12  # an example may be uninitialised memory, on which a network overflows


@needs_memory("Freezing runs the network on three samples. Shrink the input or the network.")
def to_graph(net: torch.nn.Module, example: Any, check: bool = True) -> Graph:
    """The folded graph of `net`, for inputs of the shape and type of the batch `example`.

    Several inputs take a tuple of examples.

    With `check`, it must give what `net` does on the example's first sample and on a random one.
    """
    require(
        isinstance(net, torch.nn.Module), f"expected a torch module, not a {type(net).__name__}."
    )
    net = unwrapped(net)
    types, samples = zip(*map(_read_example, _examples(example)), strict=True)
    ports = list(map(Input, input_names(net, len(types)), types))
    with evaluating(net):
        if sum(type.size for type in types) >= _LARGE_INPUT:
            _require_within_limits(net, ports)
        # What escapes the recording, or depends on the batch's size or on an earlier call, differs
        # between two batches. Neither has one sample, so no axis of length 1 is the batch.
        first = record(net, _random_batches(ports, 3)).graph
        probes = _random_batches(ports, 2)
        for probe, sample in zip(probes.values(), samples, strict=True):
            probe[: len(sample)] = sample
        literal = record(net, probes, keep=check)
        if node := first.first_difference(literal.graph):
            raise SignbitError(
                f"layer {node.name!r} changes from one batch to the next. A frozen network cannot "
                "depend on the batch's size, earlier calls, random numbers or code outside torch."
            )
        graph = fold(literal.graph, literal.oracles)
    if check:
        _require_agreement(literal, graph)
    return graph


def _examples(example: Any) -> tuple[Any, ...]:
    """One for each input. A tuple of plain numbers is an array like any other."""
    are_batches = isinstance(example, tuple) and all(hasattr(x, "shape") for x in example)
    return example if are_batches and example else (example,)


def _read_example(example: Any) -> tuple[Tensor, torch.Tensor]:
    """The input's type, and a batch of the first sample, if there is one."""
    if not isinstance(example, torch.Tensor):
        try:
            example = np.asarray(example)
        except (ValueError, TypeError, RuntimeError) as error:
            raise SignbitError(f"the example must be one array or tensor: {error}") from error
    dtype, shape = str(example.dtype).removeprefix("torch."), tuple(example.shape)
    require(
        grid_of(dtype) or dtype.startswith(("float", "bfloat")),
        f"the example holds {dtype}. Convert it to uint8 or int16 for whole inputs, or to float32.",
    )
    require(len(shape) >= 2, f"the example has shape {shape} but must be a batch. Pass x[None].")
    input = Tensor(shape[1:], grid_of(dtype))
    if isinstance(example, np.ndarray):
        example = torch.from_numpy(example[:1].astype(np.float64, order="C"))
    elif example.is_meta:
        example = torch.empty(0, *input.shape)
    sample = example[:1].detach().to("cpu", torch.float32)
    return input, sample.nan_to_num().clamp(-_LARGEST_PROBE, _LARGEST_PROBE)


def _random_batches(ports: list[Input], samples: int) -> Batches:
    return {
        port: torch.from_numpy(inputs.random_batch(port.tensor, samples, samples + 10 * n)).float()
        for n, port in enumerate(ports)
    }


def _require_within_limits(net: torch.nn.Module, ports: list[Input]) -> None:
    # Not every network runs without values. The real recording reports any other fault.
    try:
        record(net, {port: torch.empty(2, *port.tensor.shape, device="meta") for port in ports})
    except SignbitError as error:
        if isinstance(error, PastLimit):
            raise


def _require_agreement(literal: Recording, folded: Graph) -> None:
    layer = first_disagreement(literal.graph, literal.values)
    require(
        layer is None,
        f"layer {layer!r} gives other values than its frozen form. Look for code at or before it "
        "that changes a tensor outside torch's functions, or that replaces one of them.",
    )
    ends = {port.name: literal.values[port.name] for port in folded.inputs}
    for before, after in zip(literal.graph.outputs, folded.outputs, strict=True):
        ends[after.node] = literal.values[before.node]
    require(
        first_disagreement(folded, ends) is None,
        "folding changed the network's scores. That is a fault in signbit: please report it.",
    )
