"""Which rule translates which torch function.

A rule takes the `Call`, then the function's own arguments with an `Activation` in place of each
tensor that depends on the input. It adds ops and returns the result, or refuses with a reason.
"""

from collections.abc import Callable
from typing import Any

import torch

from signbit.errors import require
from signbit.freezing.call import Activation

Rule = Callable[..., Activation]

FUNCTIONS: dict[Any, Rule] = {}


def spellings(*names: str) -> list[Any]:
    """Every function, method, operator, property and in-place form with one of these names."""
    found: list[Any] = [
        getattr(namespace, form.format(name), None)
        for name in names
        for form in ("{}", "{}_", "__{}__", "__i{}__")
        for namespace in (torch, torch.nn.functional, torch.Tensor)
    ]
    return [item if callable(item) else item.__get__ for item in found if _is_overridable(item)]


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Register a rule for all spellings of these functions."""

    def register(function: Rule) -> Rule:
        FUNCTIONS.update(dict.fromkeys(spellings(*names), function))
        return function

    return register


def require_constant(*values: object) -> None:
    """Refuse a second activation where only a weight or a number can stand."""
    require(
        not any(isinstance(value, Activation) for value in values),
        "only one operand may depend on the input, and it must come first",
    )


def sample_axis(dim: int, x: Activation) -> int:
    """Torch's number for an axis as ours, which does not count the batch."""
    axis = dim % (len(x.shape) + 1) - 1
    require(axis >= 0, "it mixes the samples of a batch")
    return axis


def _is_overridable(item: object) -> bool:
    return callable(item) or hasattr(item, "__get__")
