"""From a torch module to a frozen graph: record what it does in evaluation mode, then fold it."""

from typing import Any

import numpy as np
import torch

from signbit.errors import SignbitError, require
from signbit.freezing.recorder import record
from signbit.freezing.sandbox import evaluating
from signbit.graph import Graph, Kind, Node, Tensor
from signbit.graph.fold import fold

__all__ = ["to_graph"]


def to_graph(net: torch.nn.Module, example: Any) -> Graph:
    """The folded graph of `net`, for inputs of the shape and type of the batch `example`."""
    require(
        isinstance(net, torch.nn.Module), f"expected a torch module, not a {type(net).__name__}."
    )
    input = _input_type(example)
    net = _unwrapped(net)
    with evaluating(net):
        # What escapes the recording, or depends on the batch's size or on an earlier call, differs
        # between two batches. Neither has one sample, so no axis of length 1 is the batch.
        first = record(net, input, batch=3).graph
        literal = record(net, input, batch=2)
        _require_same(first, literal.graph)
        return fold(literal.graph, literal.oracles, learned=literal.learned)


def _unwrapped(net: torch.nn.Module) -> torch.nn.Module:
    """The network inside wrappers that only spread or compile its work."""
    while not (net._forward_hooks or net._forward_pre_hooks):
        if isinstance(net, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
            net = net.module
        elif "_orig_mod" in net._modules:
            net = net.get_submodule("_orig_mod")
        else:
            break
    return net


def _input_type(example: Any) -> Tensor:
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
    return Tensor(shape[1:], Kind.BYTE if dtype == "uint8" else Kind.FLOAT)


def _require_same(first: Graph, second: Graph) -> None:
    # Both end at their output, so if one is longer, the other's last node is compared with it.
    pairs = [*zip(first.nodes, second.nodes, strict=False), (first.nodes[-1], second.nodes[-1])]
    for one, other in pairs:
        require(
            _is_same(one, other),
            f"layer {one.name!r} changes from one batch to the next. A frozen network cannot "
            "depend on the batch's size, earlier calls, random numbers or code outside torch.",
        )


def _is_same(one: Node, other: Node) -> bool:
    if (one.name, one.inputs, type(one.op)) != (other.name, other.inputs, type(other.op)):
        return False
    return all(map(np.array_equal, vars(one.op).values(), vars(other.op).values()))
