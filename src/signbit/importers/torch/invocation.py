"""One call of a torch function, kept so that it can be converted later or run again on probes."""

import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from signbit.errors import SignbitError, require
from signbit.importers.builder import Activation
from signbit.importers.builder.arithmetic import compact
from signbit.importers.torch.rules import READ_FIRST_ONLY
from signbit.importers.torch.rules.table import Rule, TorchCall

# Torch tags its pointwise operators, but not their other names, nor casts and copies.
_UNTAGGED = {
    *("and", "or", "xor", "iand", "ior", "ixor", "invert", "radd", "rmul", "rdiv", "rpow"),
    *("truediv", "rtruediv", "floordiv", "floor_divide", "subtract", "multiply", "divide"),
    *("greater", "greater_equal", "less", "less_equal", "not_equal", "absolute", "negative", "fix"),
    *("float", "double", "half", "int", "long", "bool", "byte", "char", "to", "type", "type_as"),
    *("data", "detach", "contiguous", "cpu", "copy", "hardswish", "softsign"),
    "fake_quantize_per_tensor_affine",
}


def is_pointwise(func: Any) -> bool:
    """Whether it is one of torch's, and pointwise if its one result has its operand's shape."""
    return not inspect.ismethod(func) and _is_pointwise(name_of(func))


@functools.cache
def _is_pointwise(name: str) -> bool:
    operator: Any = getattr(torch.ops.aten, name, None)
    forms = [getattr(operator, form) for form in getattr(operator, "overloads", list)()]
    return name in _UNTAGGED or any(torch.Tag.pointwise in form.tags for form in forms)


class Invocation:
    """A call with its arguments, in which each operand is only a shape and so can be freed."""

    def __init__(self, func: Any, args: Any, kwargs: Any, operands: list[torch.Tensor]) -> None:
        self.func, self.is_pointwise = func, is_pointwise(func)
        self.forms = [torch.empty_strided(x.shape, x.stride(), device="meta") for x in operands]
        stand_ins = {id(x): form for x, form in zip(operands, self.forms, strict=True)}
        others = [x for x in tensors_in([args, kwargs]) if id(x) not in stand_ins]
        if func in READ_FIRST_ONLY and self.is_pointwise:
            stand_ins |= {id(x): torch.zeros((), dtype=x.dtype) for x in others}
        elif self.is_pointwise:
            stand_ins |= {id(x): _constant(x, operands[0]) for x in others}
        self.arguments = replaced([args, kwargs], stand_ins)
        is_in_place = self.is_pointwise and func.__name__.endswith("_")
        self.may_write_to_constant = is_in_place and bool(others) and args[0] is others[0]

    @property
    def constants(self) -> list[np.ndarray]:
        """Its numbers, and the tensors that do not depend on the input."""
        args, kwargs = self.arguments
        numbers = [np.array(x) for x in (*args, *kwargs.values()) if isinstance(x, int | float)]
        return numbers + [x.numpy() for x in tensors_in(self.arguments) if not x.is_meta]

    def keeps_shape(self, result: tuple[int, ...]) -> bool:
        """Whether the result has every operand's shape, and each constant fits any batch."""
        is_batched = any(x.ndim == len(result) and len(x) > 1 for x in self.constants)
        return not is_batched and all(form.shape == result for form in self.forms)

    def replay(self, *probes: torch.Tensor) -> torch.Tensor:
        """The same call on other operands."""
        args, kwargs = self._given(probes)
        if self.may_write_to_constant:
            args = (args[0].expand_as(probes[0]).clone(), *args[1:])
        return self.func(*args, **kwargs)

    def on_arrays(self, *arrays: np.ndarray) -> np.ndarray:
        try:
            return self.replay(*(torch.from_numpy(x.copy()) for x in arrays)).numpy()
        except (RuntimeError, TypeError) as error:  # a division by 0, or a type that NumPy lacks
            raise SignbitError(str(error)) from None

    def converted(
        self, rule: Rule, xs: Sequence[Activation], shape: tuple[int, ...], index: int
    ) -> Activation:
        """What a rule makes of its result at `index`, which has samples of `shape`."""

        def replay(probe: torch.Tensor) -> torch.Tensor:
            return list(tensors_in(self.replay(probe)))[index]

        call, (args, kwargs) = TorchCall(self.forms[0], shape, replay), self._given(xs)
        try:
            inspect.signature(rule).bind(call, *args, **kwargs)
        except TypeError as error:
            raise SignbitError(f"this form of it is not supported ({error})") from None
        value = rule(call, *args, **kwargs)
        require(value.shape == shape, "this form of it is not supported")
        return value

    def _given(self, operands: Sequence[object]) -> Any:
        return replaced(self.arguments, dict(zip(map(id, self.forms), operands, strict=False)))


def _constant(tensor: torch.Tensor, operand: torch.Tensor) -> torch.Tensor:
    """A copy. One that was expanded over the batch, as by `expand_as`, shrinks to fit any batch."""
    if tensor.dim() == operand.dim() > 0 and len(tensor) > 1:
        return torch.from_numpy(compact(tensor.detach().numpy()).copy())
    return tensor.detach().clone()


def name_of(func: Any) -> str:
    owner = func.__self__ if getattr(func, "__name__", "") == "__get__" else func  # a property
    return str(getattr(owner, "__name__", owner)).strip("_")


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def replaced(value: Any, by_id: dict[int, Any]) -> Any:
    if isinstance(value, dict):
        return {key: replaced(item, by_id) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [replaced(item, by_id) for item in value]
        return items if isinstance(value, list) else tuple(items)  # as an index, they differ
    return by_id.get(id(value), value)
