"""Which rule translates which torch function.

A rule takes the `TorchCall`, then the function's own arguments with an `Activation` in place of
each tensor that depends on the input. It hands them to the builder, or refuses with a reason.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from signbit.errors import require
from signbit.graph import ops
from signbit.graph.fold import Oracle
from signbit.importers.builder import Activation
from signbit.sizes import ceil_div

Rule = Callable[..., Activation]

FUNCTIONS: dict[Any, Rule] = {}


@dataclass(frozen=True)
class TorchCall:
    """A call of a torch function, or of one of our layers, on at least one activation."""

    operand: torch.Tensor  # the first activation's shape and strides, with no values
    result_shape: tuple[int, ...]  # of one sample
    replay: Callable[[torch.Tensor], torch.Tensor]  # the same call on another operand

    def arithmetic(self, x: Activation) -> Oracle:
        """This call on rows with one value for each channel of the tensor under `x`."""
        (batch, *shape), strides = self.operand.shape, self.operand.stride()
        channels, positions = x.type.channels, x.type.size // x.type.channels

        def oracle(values: ops.Floats) -> ops.Floats:
            rows = values.reshape(-1, channels)
            count = max(batch, ceil_div(len(rows), positions))
            samples = np.zeros((count, positions, channels), np.float32)
            samples.reshape(-1, channels)[: len(rows)] = rows
            # The probe has the operand's layout, on which torch's rounding depends.
            probe = torch.empty_strided((count, *shape), strides, dtype=torch.float32)
            probe.numpy()[...] = x.to_view(samples.swapaxes(1, 2))
            results = x.to_tensor(self.replay(probe).numpy()).reshape(count, channels, positions)
            used = results[:, :, : len(rows)].swapaxes(1, 2).reshape(-1, channels)
            return used[: len(rows)].reshape(values.shape)

        return oracle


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


def constant(value: Any) -> np.ndarray:
    """A weight or a number, where a second activation cannot stand."""
    require(
        not isinstance(value, Activation),
        "only one operand may depend on the input, and it must come first",
    )
    return value.detach().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


def along_channels(vector: Any, x: Activation) -> np.ndarray:
    """A value for each channel, shaped to broadcast over `x`."""
    return constant(vector).reshape(-1, *[1] * (x.rank - 2))


def _is_overridable(item: object) -> bool:
    return callable(item) or hasattr(item, "__get__")
