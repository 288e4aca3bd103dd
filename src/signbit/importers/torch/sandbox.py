"""Running a user's network on the CPU in float32, and leaving no trace of it."""

import copy
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from signbit.errors import require


@contextmanager
def evaluating(net: torch.nn.Module) -> Iterator[None]:
    """Within the block, `net` is in evaluation mode and works on copies of its tensors.

    The modules themselves are kept, because hooks and closures refer to them and not all can be
    copied. Whatever is set on them, hooks included, is undone at the end, and so are random draws.
    """
    for name, module in net.named_modules():
        _require_usable(place_of(name, module), module)
    net.state_dict()  # a module may bring its tensors up to date in a hook, as a `Learner`'s does
    copies: dict[int, torch.Tensor] = {}

    def stand_in(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in copies:
            dtype = torch.float32 if value.is_floating_point() else value.dtype
            tensor = value.detach().to("cpu", dtype, copy=True)
            is_parameter = isinstance(value, torch.nn.Parameter)
            copies[id(value)] = torch.nn.Parameter(tensor, False) if is_parameter else tensor
        return copies[id(value)]

    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        onednn: Any = torch.backends.mkldnn
        for setting in (onednn.matmul, onednn.conv):  # or torch may multiply in bfloat16
            stack.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
            setting.fp32_precision = "ieee"
        if "torch._dynamo" in sys.modules:  # else nothing is compiled, and importing it is slow
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for module in list(net.modules()):
            state = vars(module)
            stack.callback(_restore, state, dict(state))
            for name, value in state.items():
                state[name] = copy.copy(value) if isinstance(value, dict) else stand_in(value)
            for table in (module._parameters, module._buffers):
                table.update({name: stand_in(value) for name, value in table.items()})
        net.eval()
        yield


def unwrapped(net: torch.nn.Module) -> torch.nn.Module:
    """The network inside wrappers that only spread or compile its work."""
    while not (net._forward_hooks or net._forward_pre_hooks):
        if isinstance(net, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
            net = net.module
        elif "_orig_mod" in net._modules:
            net = net.get_submodule("_orig_mod")
        else:
            break
    return net


def place_of(name: str, module: torch.nn.Module) -> str:
    """A module as a message names it."""
    return f"{f'layer {name!r}' if name else 'the network'} ({type(module).__name__})"


def _require_usable(place: str, module: torch.nn.Module) -> None:
    require(
        not isinstance(module, torch.jit.ScriptModule),
        f"{place} is TorchScript, which hides its layers. Freeze the original module.",
    )
    tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
    require(
        not any(torch.nn.parameter.is_lazy(tensor) or tensor.is_meta for tensor in tensors),
        f"{place} has no weights yet. Load them, or run a lazy module once, before freezing.",
    )


def _restore(state: dict[str, Any], saved: dict[str, Any]) -> None:
    state.clear()
    state.update(saved)
