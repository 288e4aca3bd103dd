"""From a float network to its binary twin."""

import copy
import warnings
from collections.abc import Iterable
from typing import Any

from torch import fx, nn

from signbit.errors import SignbitError, require
from signbit.nn.block import BinaryBlock
from signbit.nn.layers import BinaryLayer
from signbit.nn.twin import BINARY_TWINS, like

# Operations by their names as `_name` gives them, so each covers module, function and method.
_GATES = {"sigmoid", "hardsigmoid"}
_NEVER_NEGATIVE = _GATES | {"relu", "relu6", "softplus"}
_RESHAPES = {"identity", "flatten", "unflatten", "view", "reshape", "contiguous", "squeeze"}
_KEEPS_SIGN = _RESHAPES | {
    *("unsqueeze", "permute", "transpose", "getitem", "mean", "amax", "sum", "pad", "clone"),
    *("dropout", "maxpool", "avgpool", "adaptivemaxpool", "adaptiveavgpool", "zeropad"),
    *("upsample", "interpolate", "chunk", "split", "channelshuffle", "expand", "expandas"),
    *("viewas", "reshapeas", "repeat", "truediv", "div"),
}


def binarize(
    net: nn.Module, *, real_first: bool = True, real_last: bool = True, channel_scale: bool = True
) -> nn.Module:
    """A binary copy of a float network, with its weights as the latent ones. Train it next.

    >>> binary = signbit.binarize(net)

    Each `Linear`, `Conv1d` and `Conv2d` becomes its binary twin, except those that the input
    reaches first or that give the output. Without `real_first`, a first layer has binary weights
    and keeps its real input. `channel_scale` keeps each channel's weights at their mean magnitude.

    A ReLU ahead of a sign would make every bit +1, so it becomes a Hardtanh. Dropout just ahead of
    a sign becomes the layer's `input_dropout`. The copy has the class of `net`, unless one of
    these is a function call, or a module that is also used elsewhere: then it is a `GraphModule`.

    A gate that multiplies another activation stays as it is. A warning names any other layer with
    weights that has to stay real.
    """
    twin = copy.deepcopy(net)
    graph, modules = _trace(twin, training=True), dict(twin.named_modules())
    layers = [node for node in graph.nodes if _has_weights(modules.get(_path(node)))]
    first = _outermost(graph.nodes, layers, "all_input_nodes")
    last = _outermost(reversed(graph.nodes), layers, "users")
    real = (first if real_first else set()) | (last if real_last else set())
    chosen = {_path(node) for node in layers if _twin_of(modules[_path(node)])} - real
    _report_skipped(twin, chosen | real)
    require(
        chosen,
        "the network has no Linear, Conv1d or Conv2d to binarise between its first and last "
        "layers. Pass real_first=False or real_last=False to binarise those.",
    )
    signs = [node for node in layers if _path(node) in chosen - first]
    dropouts = {node: dropout for node in signs if (dropout := _dropout_before(node, modules))}
    rates = {_path(node): _rate(dropout, modules) for node, dropout in dropouts.items()}
    changes: dict[fx.Node, type[nn.Module]] = dict.fromkeys(dropouts.values(), nn.Identity)
    changes |= dict.fromkeys(_rectifiers_before(signs, graph, modules), nn.Hardtanh)

    result = _with_changes(twin, graph, changes)
    for path in sorted(chosen):
        layer = modules[path]
        binary = like(
            layer,
            _twin_of(layer),
            binarize_input=path not in first,
            input_dropout=rates.get(path, 0.0),
            channel_scale=channel_scale,
        )
        binary.weight, binary.bias = layer.weight, layer.bias
        _replace(result, layer, binary)
    originals = dict(net.named_modules())
    for path, module in result.named_modules():
        module.training = originals.get(path, net).training
    return result


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, path: str) -> bool:
        ours = type(module).__module__.startswith("signbit.nn.")
        is_our_leaf = ours and not isinstance(module, BinaryBlock)
        return is_our_leaf or _has_weights(module) or super().is_leaf_module(module, path)


def _trace(net: nn.Module, training: bool) -> fx.Graph:
    try:
        return _Tracer().trace(net.train(training))
    except Exception as error:  # a user's forward can fail on a proxy in any way
        raise SignbitError(
            f"torch.fx cannot follow {type(net).__name__}.forward ({error}), so the ReLUs ahead "
            "of signs cannot be found. Binarise its submodules one by one, or use signbit.nn."
        ) from error


def _path(node: fx.Node) -> str:
    """The name of the module that a node calls, or one that no module has."""
    return str(node.target) if node.op == "call_module" else "."


def _name(node: fx.Node, modules: dict[str, nn.Module]) -> str:
    """`MaxPool2d`, `F.max_pool1d` and their kin are all "maxpool"."""
    if not node.op.startswith("call"):
        return ""
    target = type(modules[_path(node)]) if node.op == "call_module" else node.target
    name = getattr(target, "__name__", str(target)).lower().replace("_", "")
    return name[:-2] if name[-2:] in ("1d", "2d") else name


def _has_weights(module: nn.Module | None) -> bool:
    return isinstance(module, tuple(BINARY_TWINS))


def _twin_of(module: nn.Module) -> type[BinaryLayer] | None:
    """The binary layer that can take this one's place. A subclass must compute as its base does."""
    for kind, twin in BINARY_TWINS.items():
        if isinstance(module, kind) and all(
            getattr(type(module), method, None) is getattr(kind, method, None)
            for method in ("forward", "_conv_forward")
        ):
            return twin if set(module.state_dict()) <= {"weight", "bias"} else None
    return None


def _report_skipped(net: nn.Module, handled: set[str]) -> None:
    skipped = [
        f"{path or 'the network'} ({type(module).__name__})"
        for path, module in net.named_modules()
        if not isinstance(module, BinaryLayer)
        and not any(f"{path}.".startswith(f"{other}.") for other in handled)
        and any(sum(n > 1 for n in weight.shape) > 1 for weight in module.parameters(recurse=False))
    ]
    if skipped:
        warnings.warn(
            f"binarize left the weights of {', '.join(skipped)} real. It converts each Linear, "
            "Conv1d and Conv2d that the network calls and that computes as torch's own does. "
            "Write the others with signbit.nn's layers.",
            stacklevel=3,
        )


def _outermost(nodes: Iterable[fx.Node], layers: list[fx.Node], neighbours: str) -> set[str]:
    """The layers that have no other layer on one side of them."""
    covered: set[fx.Node] = set()
    for node in nodes:
        if any(other in covered or other in layers for other in getattr(node, neighbours)):
            covered.add(node)
    return {_path(node) for node in layers if node not in covered}


def _rectifiers_before(
    signs: list[fx.Node], graph: fx.Graph, modules: dict[str, nn.Module]
) -> list[fx.Node]:
    """The activations that leave some of these layers' inputs with no negative value."""
    causes: dict[fx.Node, set[fx.Node]] = {}
    gates: set[fx.Node] = set()

    def gate_likeness(factor: set[fx.Node]) -> tuple[bool, fx.Node]:
        # A gate is a sigmoid, or else is computed from what it scales, and so comes later.
        return all(_name(node, modules) in _GATES for node in factor), max(factor)

    for node in graph.nodes:
        name, inherited = _name(node, modules), [causes[x] for x in node.all_input_nodes]
        causes[node] = {node} if name in _NEVER_NEGATIVE else set()
        if name in _KEEPS_SIGN:
            causes[node].update(*inherited[:1])
        elif name in ("cat", "concat") or (name in ("add", "iadd") and all(inherited)):
            causes[node].update(*inherited)
        elif name in ("mul", "imul") and all(inherited):
            # One factor of either sign is enough.
            causes[node], *others = sorted(inherited, key=gate_likeness)
            gates |= set().union(*others) - causes[node]
    found = set().union(*(causes[node.all_input_nodes[0]] for node in signs)) - gates
    return [node for node in graph.nodes if node in found]


def _dropout_before(layer: fx.Node, modules: dict[str, nn.Module]) -> fx.Node | None:
    node = layer.all_input_nodes[0]
    while _name(node, modules) in _RESHAPES | _NEVER_NEGATIVE:
        node = node.all_input_nodes[0]
    return node if _name(node, modules) == "dropout" else None


def _rate(dropout: fx.Node, modules: dict[str, Any]) -> float:
    if dropout.op == "call_module":
        return modules[_path(dropout)].p
    rate: Any = dropout.kwargs["p"] if "p" in dropout.kwargs else dropout.args[1]
    return rate


def _with_changes(
    net: nn.Module, graph: fx.Graph, changes: dict[fx.Node, type[nn.Module]]
) -> nn.Module:
    """`net`, with each of these nodes replaced by a new module of the given kind."""
    paths = {_path(node) for node in changes}
    if "." not in paths and all(node in changes for node in graph.nodes if _path(node) in paths):
        for node, kind in changes.items():
            _replace(net, net.get_submodule(_path(node)), kind())
        return net

    # A graph fixes the value of `self.training`, so functional dropout must become a module.
    calls = [(node.op, node.target) for node in graph.nodes]
    require(
        calls == [(node.op, node.target) for node in _trace(net, training=False).nodes],
        f"{type(net).__name__}.forward differs between training and evaluation, so its functional "
        "or shared ReLUs cannot be replaced. Give each its own torch.nn.ReLU module.",
    )
    replacements = {node: kind() for node, kind in changes.items()}
    for kind in (nn.Dropout, nn.Dropout1d, nn.Dropout2d):
        function = getattr(nn.functional, kind.__name__.lower())
        for node in graph.find_nodes(op="call_function", target=function):
            replacements.setdefault(node, kind(_rate(node, {})))
    for node, module in replacements.items():
        path = f"{node.name}_{type(module).__name__.lower()}"
        net.add_module(path, module)
        node.op, node.target = "call_module", path
        node.args, node.kwargs = (node.all_input_nodes[0],), {}
    return fx.GraphModule(net, graph, type(net).__name__)


def _replace(net: nn.Module, old: nn.Module, new: nn.Module) -> None:
    """Put `new` under every name that `old` has."""
    for path, module in list(net.named_modules(remove_duplicate=False)):
        if module is old:
            net.set_submodule(path, new)
