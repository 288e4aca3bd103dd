"""Running a network once, and writing down each torch call that touches its input.

Python runs as it always does, so loops, hooks and tests of a shape need no special care. What a
recording cannot see is a value that leaves torch, and that is refused.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function
from torch.utils.weak import WeakIdKeyDictionary

from signbit.errors import SignbitError, is_out_of_memory, require
from signbit.graph import INPUT, Graph, Tensor, ops
from signbit.graph.fold import Oracle
from signbit.graph.limits import PastLimit
from signbit.importers.builder import Activation, Builder
from signbit.importers.torch import rules
from signbit.importers.torch.rules.table import TorchCall
from signbit.importers.torch.sandbox import place_of

_ADVICE = "Remove it, or see docs/freezing.md for what is supported."


@dataclass(frozen=True)
class Recording:
    """The arguments of `fold`, and what the network computed for each call, if that was kept."""

    graph: Graph
    oracles: dict[ops.Op, Oracle]
    values: dict[str, ops.Floats]


@dataclass(frozen=True)
class _Tracked:
    writes: int  # to its memory, when it was made
    value: Activation | SignbitError  # a refusal waits, as the output may never need the tensor


def record(net: torch.nn.Module, input: Tensor, x: torch.Tensor, keep: bool = False) -> Recording:
    """Run `net` on a batch, within `evaluating`. A batch on the meta device takes no memory."""
    torch.default_generator.manual_seed(len(x))  # so that a random draw differs between batches
    recorder = _Recorder(net, input, x, keep)
    try:
        with ExitStack() as undo, recorder:
            for name, module in net.named_modules():
                recorder.watch(name, module, undo)
            output = net(x)
    except Exception as error:
        if isinstance(error, SignbitError) or is_out_of_memory(error):
            raise
        raise SignbitError(
            f"{recorder.place()} fails on a batch of shape {tuple(x.shape)}: {error}\n"
            "Check the example's shape, and that the network takes a batch of any size."
        ) from error
    if recorder.escape:  # the network caught it and went on
        raise recorder.escape
    require(
        isinstance(output, torch.Tensor),
        f"the network returns a {type(output).__name__}. Wrap it so that it returns one tensor.",
    )
    require(output in recorder.tracked, "the network's output does not follow from its input.")
    scores = recorder.activation(output)
    scores = scores.apply(ops.Reshape(scores.shape), name="output")
    recorder.keep(scores, output)
    graph, names = recorder.builder.literal(scores.tensor)
    values = {names[tensor]: kept for tensor, kept in recorder.values.items() if tensor in names}
    return Recording(graph, recorder.builder.oracles, values)


class _Recorder(TorchFunctionMode):
    def __init__(self, net: torch.nn.Module, input: Tensor, x: torch.Tensor, keep: bool) -> None:
        super().__init__()
        self.builder, self.batch = Builder(input), len(x)
        self.sizes_only, self.keeps_values = x.is_meta, keep
        self.values: dict[str, ops.Floats] = {}
        # Counted by memory, because a tensor's own version misses a change through its `.data`.
        self.writes: Counter[int] = Counter()
        self.tracked = WeakIdKeyDictionary()
        self.track(x, Activation.of(self.builder, INPUT))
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

    def track(self, tensor: torch.Tensor, value: Activation | SignbitError) -> None:
        self.tracked[tensor] = _Tracked(self.writes[_memory(tensor)], value)
        if isinstance(value, Activation):
            self.keep(value, tensor)

    def keep(self, x: Activation, tensor: torch.Tensor) -> None:
        if self.keeps_values and x.tensor not in self.values:
            self.values[x.tensor] = x.to_tensor(tensor.detach().float().numpy()).copy()

    def activation(self, tensor: torch.Tensor) -> Activation:
        tracked: _Tracked = self.tracked[tensor]
        if isinstance(tracked.value, SignbitError):
            raise tracked.value
        require(
            self.writes[_memory(tensor)] == tracked.writes,
            f"the result of layer {self.builder.names.get(tracked.value.tensor, INPUT)!r} is "
            "changed in place through a view of it or its .data. Write that change as an "
            "ordinary assignment.",
        )
        return tracked.value

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        tensors = list(_tensors([args, kwargs]))
        read = tensors[:1] if func in rules.READ_FIRST_ONLY else tensors
        operands = [tensor for tensor in read if tensor in self.tracked]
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
        versions = [tensor._version for tensor in tensors]
        on_meta = {id(tensor): tensor.to("meta") for tensor in tensors if self.sizes_only}
        run_args, run_kwargs = _replaced([args, kwargs], on_meta) if on_meta else (args, kwargs)
        result = func(*run_args, **run_kwargs)
        for tensor, version in zip(tensors, versions, strict=True):
            if tensor._version != version:
                self.writes[_memory(tensor)] += 1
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
                values[0] = self.translate(func, args, kwargs, known, operands[0], outputs[0])
            except PastLimit as error:
                # It cannot wait, as the next layer would only take more memory.
                raise PastLimit(self.refusal(func, str(error))) from None
            except SignbitError as error:
                values[0] = self.refusal(func, str(error))
        for tensor, value in zip(outputs, values, strict=True):
            self.track(tensor, value)
        return result

    def translate(
        self,
        func: Any,
        args: Any,
        kwargs: Any,
        known: dict[int, Any],
        operand: torch.Tensor,
        result: torch.Tensor,
    ) -> Activation:
        require(
            result.dtype == torch.float32 or func in rules.MAKE_MASKS,
            f"its result is {result.dtype}, not float32",
        )
        require(
            result.dim() >= 2 and len(result) == self.batch,
            "it must keep the batch as the first of two or more axes",
        )
        form = torch.empty_strided(operand.shape, operand.stride(), device="meta")
        arguments = _replaced([args, kwargs], {id(operand): form})  # lets the operand be freed

        def replay(probe: torch.Tensor) -> torch.Tensor:
            probed_args, probed_kwargs = _replaced(arguments, {id(form): probe})
            return func(*probed_args, **probed_kwargs)

        (layer, module), builder = self.scopes[-1], self.builder
        builder.scope = layer
        is_whole_layer = not any(module.children()) and not isinstance(module, rules.WEIGHTED)
        builder.name = layer if layer and is_whole_layer else builder.role(_name(func))
        builder.learned = any(map(self.is_learned, _tensors([args, kwargs])))
        call = TorchCall(form, tuple(result.shape[1:]), replay)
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
        has_summed = any(isinstance(node.op, ops.Conv) for node in self.builder.nodes.values())
        return has_summed or not self.builder.tensors[INPUT].is_whole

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


def _memory(tensor: torch.Tensor) -> int:
    """What a tensor has in common with its views and its `.data`."""
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else 0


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
