"""Running a network once, and writing down each torch call that touches its input.

Python runs as it always does, so loops, hooks and tests of a shape need no special care. What a
recording cannot see is a value that leaves torch, and that is refused.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function
from torch.utils.weak import WeakIdKeyDictionary

from signbit.errors import SignbitError, is_out_of_memory, require
from signbit.graph import Graph, Input, ops
from signbit.graph.fold import Oracle
from signbit.graph.limits import PastLimit
from signbit.importers.builder import Activation, Builder, formulas
from signbit.importers.torch import rules
from signbit.importers.torch.invocation import (
    Invocation,
    is_pointwise,
    name_of,
    replaced,
    tensors_in,
)
from signbit.importers.torch.ports import outputs_in, wraps_tensors
from signbit.importers.torch.sandbox import place_of

Batches = dict[Input, torch.Tensor]
# Gives the value of one of a call's results, by its place among them.
_Translation = Callable[[list[torch.Tensor], int], formulas.Value]

_ADVICE = "Remove it, or see docs/freezing.md for what is supported."
_STEP_ADVICE = f"It may only be a part of a sign, or of a quantiser of up to 8 bits. {_ADVICE}"
_SET_DATA = vars(torch._C.TensorBase)["data"].__set__


@dataclass(frozen=True)
class Recording:
    """The arguments of `fold`, and what the network computed for each call, if that was kept."""

    graph: Graph
    oracles: dict[ops.Op, Oracle]
    values: dict[str, ops.Floats]


@dataclass(frozen=True)
class _Tracked:
    writes: int  # to its memory, when it was made
    value: formulas.Value | SignbitError  # a refusal waits, as the output may never need the tensor


def record(net: torch.nn.Module, batches: Batches, keep: bool = False) -> Recording:
    """Run `net` on a batch for each input, within `evaluating`. Meta tensors take no memory."""
    recorder = _Recorder(net, batches, keep)
    torch.default_generator.manual_seed(recorder.batch)  # a random draw must differ between batches
    try:
        with ExitStack() as undo, recorder:
            for name, module in net.named_modules():
                recorder.watch(name, module, undo)
            results = outputs_in(net(*batches.values()))
    except Exception as error:
        if isinstance(error, SignbitError) or is_out_of_memory(error):
            raise
        shapes = " and ".join(str(tuple(x.shape)) for x in batches.values())
        raise SignbitError(
            f"{recorder.place()} fails on a batch of shape {shapes}: {error}\n"
            "Check the example's shape, and that the network takes a batch of any size."
        ) from error
    if recorder.escape:  # the network caught it and went on
        raise recorder.escape
    outputs = []
    for port, tensor in results:
        name = "output" if len(results) == 1 else f"output {port.name!r}"
        require(tensor in recorder.tracked, f"the network's {name} does not follow from its input.")
        scores = recorder.activation(tensor)
        scores = scores.apply(ops.Reshape(scores.shape), name="output")
        recorder.keep(scores, tensor)
        outputs.append(replace(port, node=scores.tensor))
    graph, names = recorder.builder.literal(*outputs)
    values = {names[tensor]: kept for tensor, kept in recorder.values.items() if tensor in names}
    return Recording(graph, recorder.builder.oracles, values)


class _Recorder(TorchFunctionMode):
    def __init__(self, net: torch.nn.Module, batches: Batches, keep: bool) -> None:
        super().__init__()
        x, *_ = batches.values()
        self.builder, self.batch = Builder(list(batches)), len(x)
        self.sizes_only, self.keeps_values = x.is_meta, keep
        self.values: dict[str, ops.Floats] = {}
        # Counted by memory, because a tensor's own version misses a change through its `.data`.
        self.writes: Counter[int] = Counter()
        # What the last write to some memory left there, and through which view.
        self.written: dict[int, tuple[object, formulas.Value | SignbitError]] = {}
        self.tracked = WeakIdKeyDictionary()
        for port, x in batches.items():
            self.track(x, Activation.of(self.builder, port.name))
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

    def track(self, tensor: torch.Tensor, value: formulas.Value | SignbitError) -> None:
        self.tracked[tensor] = _Tracked(self.writes[_memory(tensor)], value)
        if isinstance(value, formulas.Value) and not formulas.is_pending(value):
            self.keep(formulas.realized(value), tensor)

    def keep(self, x: Activation, tensor: torch.Tensor) -> None:
        if self.keeps_values and x.tensor not in self.values:
            self.values[x.tensor] = x.to_tensor(tensor.detach().float().numpy()).copy()

    def value(self, tensor: torch.Tensor) -> formulas.Value:
        """What a tensor holds now, which a write through its `.data` may have changed."""
        tracked: _Tracked = self.tracked[tensor]
        value = tracked.value
        if self.writes[_memory(tensor)] != tracked.writes:
            view, written = self.written[_memory(tensor)]
            if view == _view(tensor):
                value = written
            elif not isinstance(value, SignbitError):
                name = (
                    value.call.name
                    if isinstance(value, formulas.Formula)
                    else self.builder.names.get(value.tensor, value.tensor)
                )
                raise SignbitError(
                    f"the result of layer {name!r} is changed in place through another view of it. "
                    "Write that change as an ordinary assignment."
                )
        if isinstance(value, SignbitError):
            raise value
        return value

    def activation(self, tensor: torch.Tensor) -> Activation:
        x = formulas.realized(self.value(tensor))
        self.keep(x, tensor)
        return x

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if any(map(wraps_tensors, types)):
            return NotImplemented  # its own handler unwraps it, and calls torch again
        kwargs = kwargs or {}
        tensors = list(tensors_in([args, kwargs]))
        read = tensors[:1] if func in rules.READ_FIRST_ONLY else tensors
        operands = list({id(tensor): tensor for tensor in read if tensor in self.tracked}.values())
        is_allocation = func in rules.UNINITIALIZED and _are_sizes(args[1:])
        if not operands or func in rules.READ_NO_VALUES or is_allocation:
            result = func(*args, **kwargs)
            for origin in (self.trained, self.stored):
                if any(id(tensor) in origin for tensor in read):
                    origin.update({id(tensor): tensor for tensor in tensors_in(result)})
            return result.zero_() if is_allocation else result
        if func == _SET_DATA and args[1] in self.tracked:
            func(*args)
            self.tracked[args[0]] = self.tracked[args[1]]
            return None
        if func == torch.Tensor.__setitem__ and _fills_by_mask(*args):
            func = torch.Tensor.masked_fill_
        return self.follow(func, args, kwargs, operands)

    def follow(self, func: Any, args: Any, kwargs: Any, operands: list[torch.Tensor]) -> Any:
        """Make a call on values that depend on the input, and track its results."""
        tensors = list(tensors_in([args, kwargs]))
        # The call may overwrite what it reads, so all that is taken first.
        translate: _Translation | SignbitError
        try:
            translate = self.translation(func, args, kwargs, operands)
        except SignbitError as error:
            translate = _deferred(error)
        versions = [tensor._version for tensor in tensors]
        on_meta = {id(tensor): tensor.to("meta") for tensor in tensors if self.sizes_only}
        run_args, run_kwargs = replaced([args, kwargs], on_meta) if on_meta else (args, kwargs)
        result = func(*run_args, **run_kwargs)
        changed = [x for x, version in zip(tensors, versions, strict=True) if x._version != version]
        self.writes.update(map(_memory, changed))
        outputs = list(tensors_in(result))
        if not outputs:
            self.escape = SignbitError(
                f"{self.place()} uses {name_of(func)} on a value that depends on the input. A "
                "frozen network cannot branch on its data, change a part of it, or take it out of "
                "torch."
            )
            raise self.escape
        values: list[formulas.Value | SignbitError] = [_refusal(self.place(), func)] * len(outputs)
        for index in range(len(outputs) if func in rules.SPLITS else 1):
            try:
                values[index] = (
                    translate if isinstance(translate, SignbitError) else translate(outputs, index)
                )
            except SignbitError as error:
                values[index] = _deferred(error)
        self.written.update({_memory(x): (_view(outputs[0]), values[0]) for x in changed})
        for tensor, value in zip(outputs, values, strict=True):
            self.track(tensor, value)
        return result

    def translation(
        self, func: Any, args: Any, kwargs: Any, operands: list[torch.Tensor]
    ) -> _Translation:
        """What gives a call's value from its results, once it has been made."""
        call, place = Invocation(func, args, kwargs, operands), self.place()
        values = [(self.value if call.is_pointwise else self.activation)(x) for x in operands]
        (layer, module), builder = self.scopes[-1], self.builder
        builder.scope = layer
        is_whole_layer = not any(module.children()) and not isinstance(module, rules.WEIGHTED)
        builder.name = layer if layer and is_whole_layer else builder.role(name_of(func))
        builder.learned = any(map(self.is_learned, tensors_in([args, kwargs])))
        rule = self.rules.get(func)

        def translate(results: list[torch.Tensor], index: int) -> formulas.Value:
            shape, dtype = tuple(results[index].shape), results[index].dtype

            def convert(*activations: Activation) -> Activation:
                if rule is None:
                    raise _refusal(place, func)
                with _refusing(place, func):
                    require(dtype == torch.float32, f"its result is {dtype}, not float32")
                    require(
                        len(shape) >= 2 and shape[0] == self.batch,
                        "it must keep the batch as the first of two or more axes",
                    )
                    return call.converted(rule, activations, shape[1:], index)

            if call.is_pointwise and len(results) == 1 and call.keeps_shape(shape):
                return formulas.pointwise(values, call.constants, call.on_arrays, convert)
            return convert(*map(formulas.realized, values))

        return translate

    def is_learned(self, tensor: torch.Tensor) -> bool:
        if id(tensor) not in self.stored or id(tensor) in self.trained:
            return id(tensor) in self.trained
        # A buffer that scales an 8-bit input is a constant. Any other may be a running statistic.
        has_summed = any(isinstance(node.op, ops.Conv) for node in self.builder.nodes.values())
        return has_summed or not any(port.tensor.is_whole for port in self.builder.inputs)


def _refusal(place: str, func: Any) -> SignbitError:
    advice = _STEP_ADVICE if is_pointwise(func) else _ADVICE
    return SignbitError(f"{place} uses {name_of(func)}, which has no frozen form. {advice}")


@contextmanager
def _refusing(place: str, func: Any) -> Iterator[None]:
    """Say where a refusal in the block comes from."""
    try:
        yield
    except SignbitError as error:
        raise type(error)(f"{place} cannot be frozen: in {name_of(func)}, {error}.") from None


def _deferred(error: SignbitError) -> SignbitError:
    """A refusal that can wait. One of size cannot: the next layer would take more memory."""
    if isinstance(error, PastLimit):
        raise error
    return error


def _are_sizes(args: Any) -> bool:
    return all(isinstance(x, int | torch.Size | tuple) for x in args)


def _fills_by_mask(target: torch.Tensor, index: Any, value: Any) -> bool:
    is_mask = isinstance(index, torch.Tensor) and index.dtype == torch.bool
    return is_mask and index.shape == target.shape and np.ndim(value) == 0


def _as_torch_function(forward: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Make a layer reach the recorder as one call, whatever it does inside."""

    def dispatch(*args: Any, **kwargs: Any) -> torch.Tensor:
        tensors = list(tensors_in([args, kwargs]))
        if has_torch_function(tensors):
            return handle_torch_function(forward, tensors, *args, **kwargs)
        return forward(*args, **kwargs)

    return dispatch


def _memory(tensor: torch.Tensor) -> int:
    """What a tensor has in common with its views and its `.data`."""
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else 0


def _view(tensor: torch.Tensor) -> object:
    """Equal for tensors that see the same memory in the same way."""
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
