"""From a float network to its twin of one bit or a few."""

import copy
import difflib
import warnings
from collections.abc import Iterable
from typing import Any

from torch import fx, nn
from torch.nn.modules.batchnorm import _BatchNorm

from signbit.errors import require
from signbit.graph.grid import Width
from signbit.nn.convert import rectifiers, whole
from signbit.nn.convert.traced import Traced, has_weights, path_of, replace_module
from signbit.nn.layers import BinaryLayer
from signbit.nn.quantizers import Quantizer, require_widths
from signbit.nn.twin import BINARY_TWINS, layer_of_widths, like

_FIRST_INPUT_BITS = 8


def binarize(
    net: nn.Module,
    *,
    weight_bits: Width = 1,
    input_bits: Width = 1,
    end_bits: Width | None = None,
    skip: Iterable[str] = (),
    real_first: bool = True,
    real_last: bool = True,
    channel_scale: bool = True,
) -> nn.Module:
    """A copy of a float network on one bit or a few, which starts from its weights. Train it next.

    >>> binary = signbit.binarize(net)
    >>> whole = signbit.binarize(net, input_bits=2, end_bits=8, skip=["layer2.0.downsample"])

    Each `Linear`, `Conv1d` and `Conv2d` gets `weight_bits` and `input_bits`, except the ends: those
    that the input reaches first, those that give the output, and those in a module that `skip`
    names. The ends stay real, or have `end_bits` if that is given. The copy is then whole from its
    input to its scores, and its first batches of training set its steps.

    Without `real_first` or `real_last`, those layers are not ends, though a first layer's input is
    never narrowed. `channel_scale` keeps each channel's binary weights at their mean magnitude.

    A ReLU ahead of a sign would make every bit +1, so it becomes a Hardtanh. Ahead of a wider input
    it stays, and the input is unsigned. Dropout just ahead of either becomes `input_dropout`. The
    copy has the class of `net` if swapping modules is enough, and is otherwise a `GraphModule`.

    A gate that multiplies another activation stays as it is. A warning names any other layer with
    weights that has to stay real.
    """
    is_whole = end_bits is not None
    require_widths(weight_bits=weight_bits, input_bits=input_bits)
    if is_whole:
        require_widths(end_bits=end_bits)
    traced = Traced(copy.deepcopy(net))
    paths = set(map(path_of, traced.layers))
    first = {path_of(node) for node in traced.layers if node not in traced.after_a_layer}
    last = {path_of(node) for node in traced.layers if node not in traced.before_a_layer}
    ends = (first if real_first else set()) | (last if real_last else set())
    ends |= _skipped(traced.net, skip)
    real = set() if is_whole else ends
    chosen = {path for path in paths - real if _kind_of(traced.modules[path])}
    _warn_of_real_weights(traced.net, chosen | real)
    require(
        chosen,
        "the network has no Linear, Conv1d or Conv2d to binarise between its first and last "
        "layers. Give end_bits, real_first=False or real_last=False to convert those.",
    )
    weight_widths: dict[str, Any] = {p: end_bits if p in ends else weight_bits for p in chosen}
    input_widths = {path: end_bits if path in ends else input_bits for path in chosen}
    input_widths |= dict.fromkeys(first & chosen, _FIRST_INPUT_BITS if is_whole else None)

    rounding = [node for node in traced.layers if input_widths.get(path_of(node))]
    signs = [node for node in rounding if input_widths[path_of(node)] == 1]
    hardtanhs = rectifiers.before(signs, traced)
    rectified = rectifiers.never_negative(traced, replaced=hardtanhs)
    signed = {path_of(n) for n in rounding if n in signs or n.all_input_nodes[0] not in rectified}
    dropouts = {node: found for node in rounding if (found := _dropout_before(node, traced))}
    rates = {path_of(node): traced.dropout_rate(found) for node, found in dropouts.items()}

    for node in dropouts.values():
        traced.replace(node, nn.Identity())
    for node in hardtanhs:
        traced.replace(node, nn.Hardtanh())
    if is_whole:
        whole.make_exact(traced)
    result = traced.edited()
    for path in sorted(chosen):
        layer = traced.modules[path]
        widths = weight_widths[path], input_widths[path]
        make = layer_of_widths(_kind_of(layer), *widths, input_signed=path in signed)
        twin = like(layer, make, input_dropout=rates.get(path, 0.0), channel_scale=channel_scale)
        twin.weight, twin.bias = layer.weight, layer.bias
        replace_module(result, layer, twin)
    has_norm = any(isinstance(module, _BatchNorm) for module in result.modules())
    for module in result.modules():
        if isinstance(module, Quantizer) and not has_norm:
            module.follows = True
    originals = dict(net.named_modules())
    for path, module in result.named_modules():
        module.training = originals.get(path, net).training
    return result


def _skipped(net: nn.Module, names: Iterable[str]) -> set[str]:
    """The paths of the layers with weights in the modules of these names."""
    modules = dict(net.named_modules(remove_duplicate=False))
    holders = [path for path in modules if any(map(has_weights, modules[path].modules()))]
    inside: set[nn.Module] = set()
    for name in [names] if isinstance(names, str) else names:
        require(isinstance(name, str), f"skip takes modules' names, not a {type(name).__name__}.")
        nearest = difflib.get_close_matches(name, holders, n=1, cutoff=0)
        require(
            name in holders,
            f"skip names {name!r}, which is no Linear, Conv1d or Conv2d of the network, and holds "
            "none." + "".join(f" The nearest name is {match!r}." for match in nearest),
        )
        inside.update(modules[name].modules())
    return {path for path, module in modules.items() if module in inside and has_weights(module)}


def _kind_of(module: nn.Module) -> type[nn.Module] | None:
    """The layer of torch's that this one computes as, if a twin can take its place."""
    for kind in BINARY_TWINS:
        if isinstance(module, kind) and all(
            getattr(type(module), method, None) is getattr(kind, method, None)
            for method in ("forward", "_conv_forward")
        ):
            return kind if set(module.state_dict()) <= {"weight", "bias"} else None
    return None


def _warn_of_real_weights(net: nn.Module, handled: set[str]) -> None:
    left = [
        f"{path or 'the network'} ({type(module).__name__})"
        for path, module in net.named_modules()
        if not isinstance(module, BinaryLayer)
        and not any(f"{path}.".startswith(f"{other}.") for other in handled)
        and any(sum(n > 1 for n in weight.shape) > 1 for weight in module.parameters(recurse=False))
    ]
    if left:
        warnings.warn(
            f"binarize left the weights of {', '.join(left)} real. It converts each Linear, "
            "Conv1d and Conv2d that the network calls and that computes as torch's own does. "
            "Write the others with signbit.nn's layers.",
            stacklevel=3,
        )


def _dropout_before(layer: fx.Node, traced: Traced) -> fx.Node | None:
    node = layer.all_input_nodes[0]
    while traced.name(node) in rectifiers.RESHAPES | rectifiers.RECTIFIERS:
        node = node.all_input_nodes[0]
    return node if traced.name(node) == "dropout" else None
