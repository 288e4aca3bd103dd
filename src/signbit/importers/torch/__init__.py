"""From a torch module to a frozen graph: record what it does in evaluation mode, then fold it."""

from typing import Any

import numpy as np
import torch

from signbit.errors import SignbitError, needs_memory, require
from signbit.graph import BYTE, INPUT, Graph, Tensor, inputs
from signbit.graph.agreement import first_disagreement
from signbit.graph.fold import fold
from signbit.graph.limits import PastLimit
from signbit.importers.torch.recorder import Recording, record
from signbit.importers.torch.sandbox import evaluating, unwrapped

__all__ = ["to_graph"]

# From this many input elements on, a network's sizes are checked before it takes any memory.
_LARGE_INPUT = 2**18
_LARGEST_PROBE = 1e12  # an example may be uninitialised memory, on which a network overflows


@needs_memory("Freezing runs the network on three samples. Shrink the input or the network.")
def to_graph(net: torch.nn.Module, example: Any, check: bool = True) -> Graph:
    """The folded graph of `net`, for inputs of the shape and type of the batch `example`.

    With `check`, it must give what `net` does on the example's first sample and on a random one.
    """
    require(
        isinstance(net, torch.nn.Module), f"expected a torch module, not a {type(net).__name__}."
    )
    input, sample = _read_example(example)
    net = unwrapped(net)
    with evaluating(net):
        if input.size >= _LARGE_INPUT:
            _require_within_limits(net, input)
        # What escapes the recording, or depends on the batch's size or on an earlier call, differs
        # between two batches. Neither has one sample, so no axis of length 1 is the batch.
        first = record(net, input, _random_batch(input, 3)).graph
        probe = _random_batch(input, 2)
        probe[: len(sample)] = sample
        literal = record(net, input, probe, keep=check)
        if node := first.first_difference(literal.graph):
            raise SignbitError(
                f"layer {node.name!r} changes from one batch to the next. A frozen network cannot "
                "depend on the batch's size, earlier calls, random numbers or code outside torch."
            )
        graph = fold(literal.graph, literal.oracles)
    if check:
        _require_agreement(literal, graph)
    return graph


def _read_example(example: Any) -> tuple[Tensor, torch.Tensor]:
    """The input's type, and a batch of the first sample, if there is one."""
    if not isinstance(example, torch.Tensor):
        try:
            example = np.asarray(example)
        except (ValueError, TypeError, RuntimeError) as error:
            raise SignbitError(f"the example must be one array or tensor: {error}") from error
    dtype, shape = str(example.dtype).removeprefix("torch."), tuple(example.shape)
    require(
        dtype == "uint8" or dtype.startswith(("float", "bfloat")),
        f"the example holds {dtype}. Convert it to uint8 for 8-bit inputs, or to float32.",
    )
    require(len(shape) >= 2, f"the example has shape {shape} but must be a batch. Pass x[None].")
    input = Tensor(shape[1:], BYTE if dtype == "uint8" else None)
    if isinstance(example, np.ndarray):
        example = torch.from_numpy(example[:1].astype(np.float64, order="C"))
    elif example.is_meta:
        example = torch.empty(0, *input.shape)
    sample = example[:1].detach().to("cpu", torch.float32)
    return input, sample.nan_to_num().clamp(-_LARGEST_PROBE, _LARGEST_PROBE)


def _random_batch(input: Tensor, samples: int) -> torch.Tensor:
    return torch.from_numpy(inputs.random_batch(input, samples, seed=samples)).float()


def _require_within_limits(net: torch.nn.Module, input: Tensor) -> None:
    # Not every network runs without values. The real recording reports any other fault.
    try:
        record(net, input, torch.empty(2, *input.shape, device="meta"))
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
    scores = literal.values[literal.graph.outputs[0].node]
    ends = {INPUT: literal.values[INPUT], folded.outputs[0].node: scores}
    require(
        first_disagreement(folded, ends) is None,
        "folding changed the network's scores. That is a fault in signbit: please report it.",
    )
