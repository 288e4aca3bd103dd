"""Running a network once, and writing down each torch call that touches its input.

Python runs as it always does, so loops, hooks and tests of a shape need no special care. What a
recording cannot see is a value that leaves torch, and that is refused.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

from signbit.errors import SignbitError, require
from signbit.freezing import rules
from signbit.freezing.call import Activation, Call, Literal
from signbit.freezing.sandbox import place_of
from signbit.graph import INPUT, Draft, Graph, Kind, Tensor, ops
from signbit.graph.fold import Oracle

_ADVICE = "Remove it, or see docs/freezing.md for what is supported."


@dataclass(frozen=True)
class Recording:
    """The arguments of `fold`."""

    graph: Graph
    oracles: dict[str, Oracle]
    learned: set[str]


@dataclass(frozen=True)
class _Tracked:
    tensor: torch.Tensor  # held, so that no other tensor gets its id
    version: int
    value: Activation | SignbitError  # a refusal waits, as the output may never need the tensor


def record(net: torch.nn.Module, input: Tensor, batch: int) -> Recording:
    """Run `net` on a random batch. Call it within `evaluating`."""
    rng, shape = np.random.default_rng(batch), (batch, *input.shape)
    values = rng.integers(0, 256, shape) if input.kind is Kind.BYTE else rng.normal(size=shape)
    x = torch.from_numpy(values.astype(np.float32))
    torch.default_generator.manual_seed(batch)  # so that a random draw differs between batches
    recorder = _Recorder(net, input, x)
    try:
        with ExitStack() as undo, recorder:
            for name, module in net.named_modules():
                recorder.watch(name, module, undo)
            output = net(x)
    except SignbitError:
        raise
    except Exception as error:
        raise SignbitError(
            f"{recorder.place()} fails on a batch of shape {shape}: {error}\n"
            "Check the example's shape, and that the network takes a batch of any size."
        ) from error
    if recorder.escape:  # the network caught it and went on
        raise recorder.escape
    require(
        isinstance(output, torch.Tensor),
        f"the network returns a {type(output).__name__}. Wrap it so that it returns one tensor.",
    )
    require(id(output) in recorder.tracked, "the network's output does not follow from its input.")
    scores = recorder.activation(output)
    literal = recorder.literal
    last = literal.draft.add("output", ops.Reshape(scores.shape), scores.name)
    return Recording(literal.draft.finish(last), literal.oracles, literal.learned)


class _Recorder(TorchFunctionMode):
    def __init__(self, net: torch.nn.Module, input: Tensor, x: torch.Tensor) -> None:
        super().__init__()
        self.literal, self.batch = Literal(Draft(input)), len(x)
        self.tracked = {id(x): _Tracked(x, x._version, Activation(INPUT, input.shape))}
        # Constants that come from a parameter or a buffer, held for the sake of their ids.
        self.trained: dict[int, torch.Tensor] = {id(tensor): tensor for tensor in net.parameters()}
        self.stored = {id(tensor): tensor for tensor in net.buffers()}
        self.scopes = [("", net)]
        self.rules = dict(rules.FUNCTIONS)
        self.escape: SignbitError | None = None

    def watch(self, name: str, module: torch.nn.Module, undo: ExitStack) -> None:
        def enter(*_: object) -> None:
            self.scopes.append((name, module))

        def leave(*_: object) -> None:
            self.scopes.pop()

        undo.enter_context(module.register_forward_pre_hook(enter, prepend=True))
        undo.enter_context(module.register_forward_hook(leave))
        if found := rules.of_layer(module):
            method, rule = found
            original = getattr(module, method)
            self.rules[original] = rule
            setattr(module, method, _as_torch_function(original))
            undo.callback(setattr, module, method, original)

    def place(self) -> str:
        return place_of(*self.scopes[-1])

    def activation(self, tensor: torch.Tensor) -> Activation:
        tracked = self.tracked[id(tensor)]
        if isinstance(tracked.value, SignbitError):
            raise tracked.value
        require(
            tensor._version == tracked.version,
            f"the result of layer {tracked.value.name!r} is changed in place through a view of it. "
            "Write that change as an ordinary assignment.",
        )
        return tracked.value

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        tensors = list(_tensors([args, kwargs]))
        read = tensors[:1] if func in rules.READ_FIRST_ONLY else tensors
        operands = [tensor for tensor in read if id(tensor) in self.tracked]
        if not operands or func in rules.READ_NO_VALUES:
            result = func(*args, **kwargs)
            for origin in (self.trained, self.stored):
                if any(id(tensor) in origin for tensor in read):
                    origin.update({id(tensor): tensor for tensor in _tensors(result)})
            return result

        # Operands are looked up before the call, which may overwrite one.
        known: dict[int, Any] | SignbitError
        try:
            known = {id(tensor): self.activation(tensor) for tensor in operands}
        except SignbitError as error:
            known = error
        result = func(*args, **kwargs)
        outputs = list(_tensors(result))
        if not outputs:
            self.escape = SignbitError(
                f"{self.place()} uses {_name(func)} on a value that depends on the input. A frozen "
                "network cannot branch on its data, change a part of it, or take it out of torch."
            )
            raise self.escape
        refusal = known if isinstance(known, SignbitError) else self.refusal(func, "")
        values: list[Activation | SignbitError] = [refusal] * len(outputs)
        if not isinstance(known, SignbitError) and func in self.rules:
            try:
                values[0] = self.translate(func, args, kwargs, known, outputs[0])
            except SignbitError as error:
                values[0] = self.refusal(func, str(error))
        for tensor, value in zip(outputs, values, strict=True):
            self.tracked[id(tensor)] = _Tracked(tensor, tensor._version, value)
        return result

    def translate(
        self, func: Any, args: Any, kwargs: Any, known: dict[int, Any], result: torch.Tensor
    ) -> Activation:
        require(
            result.dtype == torch.float32 or func in rules.MAKE_MASKS,
            f"its result is {result.dtype}, not float32",
        )
        require(
            result.dim() >= 2 and len(result) == self.batch,
            "it must keep the batch as the first of two or more axes",
        )
        operand = self.tracked[next(iter(known))].tensor

        def replay(probe: torch.Tensor) -> torch.Tensor:
            probed_args, probed_kwargs = _replaced([args, kwargs], {id(operand): probe})
            return func(*probed_args, **probed_kwargs)

        layer, module = self.scopes[-1]
        call = Call(
            self.literal,
            layer,
            _name(func),
            is_whole_layer=not any(module.children()) and not isinstance(module, rules.WEIGHTED),
            is_learned=any(map(self.is_learned, _tensors([args, kwargs]))),
            operand=torch.empty_strided(operand.shape, operand.stride(), device="meta"),
            result_shape=tuple(result.shape[1:]),
            replay=replay,
        )
        rule, (rule_args, rule_kwargs) = self.rules[func], _replaced([args, kwargs], known)
        try:
            inspect.signature(rule).bind(call, *rule_args, **rule_kwargs)
        except TypeError as error:
            raise SignbitError(f"this form of it is not supported ({error})") from None
        value = rule(call, *rule_args, **rule_kwargs)
        require(value.shape == call.result_shape, "this form of it is not supported")
        return value

    def is_learned(self, tensor: torch.Tensor) -> bool:
        if id(tensor) not in self.stored or id(tensor) in self.trained:
            return id(tensor) in self.trained
        # A buffer that scales an 8-bit input is a constant. Any other may be a running statistic.
        draft = self.literal.draft
        has_summed = any(isinstance(node.op, ops.Conv) for node in draft.nodes)
        return has_summed or draft.tensors[INPUT].kind is not Kind.BYTE

    def refusal(self, func: Any, reason: str) -> SignbitError:
        if reason:
            return SignbitError(f"{self.place()} cannot be frozen: in {_name(func)}, {reason}.")
        advice = rules.ADVICE.get(_name(func), _ADVICE)
        return SignbitError(
            f"{self.place()} uses {_name(func)}, which has no frozen form. {advice}"
        )


def _as_torch_function(forward: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Make a layer reach the recorder as one call, whatever it does inside."""

    def dispatch(*args: Any, **kwargs: Any) -> torch.Tensor:
        tensors = list(_tensors([args, kwargs]))
        if has_torch_function(tensors):
            return handle_torch_function(forward, tensors, *args, **kwargs)
        return forward(*args, **kwargs)

    return dispatch


def _name(func: Any) -> str:
    owner = func.__self__ if getattr(func, "__name__", "") == "__get__" else func  # a property
    return str(getattr(owner, "__name__", owner)).strip("_")


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


def _replaced(value: Any, by_id: dict[int, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, by_id) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_replaced(item, by_id) for item in value]
        return items if isinstance(value, list) else tuple(items)  # as an index, they differ
    return by_id.get(id(value), value)
