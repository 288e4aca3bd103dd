"""The names of a module's inputs, and the tensors in what it returns."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from signbit.errors import SignbitError, require
from signbit.graph import INPUT, Output
from signbit.graph.ports import SCORES, Path


def input_names(net: torch.nn.Module, count: int) -> list[str]:
    """Those of `forward`'s parameters, if there are several inputs and it names them."""
    parameters = inspect.signature(net.forward).parameters.values()
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    if count == 1:
        return [INPUT]
    return names[:count] if len(names) >= count else [f"{INPUT}{n}" for n in range(count)]


def outputs_in(result: Any) -> list[tuple[Output, torch.Tensor]]:
    """Each tensor with its port, whose node is not yet set."""
    found = list(_placed(result, (), ()))
    names = [".".join(words) for _, words, _ in found]
    names = [f"output{name}" if name[:1].isdigit() else name or SCORES for name in names]
    if len(set(names)) < len(names):
        names = [f"output{number}" for number in range(len(names))]
    return [(Output(name, "", path), x) for name, (path, _, x) in zip(names, found, strict=True)]


def wraps_tensors(kind: type) -> bool:
    """Whether it stands for a tensor without being one, as Brevitas's `QuantTensor` does."""
    return hasattr(kind, "__torch_function__") and not issubclass(kind, torch.Tensor)


def _placed(
    value: Any, path: Path, words: tuple[str, ...]
) -> Iterator[tuple[Path, tuple[str, ...], torch.Tensor]]:
    """Each tensor's place, and the same with a named tuple's fields for their numbers."""
    if wraps_tensors(type(value)):
        value = torch.clone(value)  # which unwraps it
    if isinstance(value, torch.Tensor):
        yield path, words, value
        return
    kind = type(value).__name__
    if not isinstance(value, Mapping | tuple | list):
        raise SignbitError(
            f"the network's result {'holds' if path else 'is'} a {kind}. Wrap the network so that "
            "it returns a tensor, or tuples and dicts of them."
        )
    require(value, f"the network's result holds an empty {kind}. Leave it out.")
    is_dict = isinstance(value, Mapping)
    keys: list[Any] = list(value if is_dict else range(len(value)))
    require(
        not is_dict or all(isinstance(key, str) for key in keys),
        f"the keys in the network's result must be strings, not {keys!r:.80}.",
    )
    for key, word in zip(keys, getattr(value, "_fields", keys), strict=True):
        yield from _placed(value[key], (*path, key), (*words, str(word)))
