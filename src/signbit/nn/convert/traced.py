"""A network as `torch.fx` sees it, and edits to it that keep its class where they can."""

from collections.abc import Iterable
from typing import Any

from torch import fx, nn

from signbit.errors import SignbitError, require
from signbit.nn.twin import BINARY_TWINS


class Traced:
    """The graph of `net` in training mode. Edits wait until `edited`, which changes `net`."""

    def __init__(self, net: nn.Module) -> None:
        self.net, self.graph = net, _trace(net, training=True)
        self.modules: dict[str, Any] = dict(net.named_modules())
        self.nodes: list[fx.Node] = list(self.graph.nodes)
        self.layers = [node for node in self.nodes if has_weights(self.modules.get(path_of(node)))]
        self.after_a_layer = _beyond(self.layers, self.nodes, "all_input_nodes")
        self.before_a_layer = _beyond(self.layers, reversed(self.nodes), "users")
        self._replacements: dict[fx.Node, nn.Module] = {}
        self._keeping_arguments: set[fx.Node] = set()
        self._insertions: dict[fx.Node, nn.Module] = {}

    def spelling(self, node: fx.Node) -> str:
        """What a node calls: `MaxPool2d` and `F.max_pool2d` are both "maxpool2d"."""
        if not node.op.startswith("call"):
            return ""
        target = type(self.modules[path_of(node)]) if node.op == "call_module" else node.target
        return getattr(target, "__name__", str(target)).lower().replace("_", "")

    def name(self, node: fx.Node) -> str:
        """The same for any number of axes: "maxpool"."""
        return self.spelling(node).removesuffix("1d").removesuffix("2d")

    def dropout_rate(self, node: fx.Node) -> float:
        """The share that a dropout module or function drops."""
        if node.op == "call_module":
            return self.modules[path_of(node)].p
        rate: Any = node.kwargs["p"] if "p" in node.kwargs else node.args[1]
        return rate

    def replace(self, node: fx.Node, module: nn.Module, keep_arguments: bool = False) -> None:
        """Have `module` take the node's place, and be given its first input or all it was given."""
        self._replacements[node] = module
        if keep_arguments:
            self._keeping_arguments.add(node)

    def insert_after(self, node: fx.Node, module: nn.Module) -> None:
        """Have the node's result pass through `module`."""
        self._insertions[node] = module

    def edited(self) -> nn.Module:
        """`net` itself if swapping its modules makes the edits, or else a `GraphModule`."""
        paths = set(map(path_of, self._replacements))
        uses = {node for node in self.nodes if path_of(node) in paths}
        if self._insertions or "." in paths or uses != self._replacements.keys():
            return self._rebuilt()
        for node, module in self._replacements.items():
            replace_module(self.net, self.net.get_submodule(path_of(node)), module)
        return self.net

    def _rebuilt(self) -> fx.GraphModule:
        net, graph = self.net, self.graph
        # A graph fixes the value of `self.training`, so functional dropout must become a module.
        calls = [(node.op, node.target) for node in graph.nodes]
        require(
            calls == [(node.op, node.target) for node in _trace(net, training=False).nodes],
            f"{type(net).__name__}.forward differs between training and evaluation, so its "
            "shortcuts and its functional or shared ReLUs cannot be changed. Move what differs "
            "into modules of torch's, or out of the network.",
        )
        for kind in (nn.Dropout, nn.Dropout1d, nn.Dropout2d):
            function = getattr(nn.functional, kind.__name__.lower())
            for node in graph.find_nodes(op="call_function", target=function):
                self._replacements.setdefault(node, kind(self.dropout_rate(node)))
        for node, module in self._replacements.items():
            node.op, node.target = "call_module", self._added(node, module)
            if node not in self._keeping_arguments:
                node.args, node.kwargs = (node.all_input_nodes[0],), {}
        for node, module in self._insertions.items():
            with graph.inserting_after(node):
                inserted = graph.call_module(self._added(node, module))
            node.replace_all_uses_with(inserted)
            inserted.args = (node,)
        return fx.GraphModule(net, graph, type(net).__name__)

    def _added(self, node: fx.Node, module: nn.Module) -> str:
        path = f"{node.name}_{type(module).__name__.lower()}"
        self.net.add_module(path, module)
        return path


def path_of(node: fx.Node) -> str:
    """The name of the module that a node calls, or one that no module has."""
    return str(node.target) if node.op == "call_module" else "."


def has_weights(module: nn.Module | None) -> bool:
    """Whether it is a dense layer or a convolution."""
    return isinstance(module, tuple(BINARY_TWINS))


def replace_module(net: nn.Module, old: nn.Module, new: nn.Module) -> None:
    """Put `new` under every name that `old` has."""
    for path, module in list(net.named_modules(remove_duplicate=False)):
        if module is old:
            net.set_submodule(path, new)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, path: str) -> bool:
        is_ours = type(module).__module__.startswith("signbit.")
        is_our_leaf = is_ours and not any(map(has_weights, module.modules()))
        return is_our_leaf or has_weights(module) or super().is_leaf_module(module, path)


def _trace(net: nn.Module, training: bool) -> fx.Graph:
    try:
        return _Tracer().trace(net.train(training))
    except Exception as error:  # a user's forward can fail on a proxy in any way
        raise SignbitError(
            f"torch.fx cannot follow {type(net).__name__}.forward ({error}), so the ReLUs ahead "
            "of signs cannot be found. Binarise its submodules one by one, or use signbit.nn."
        ) from error


def _beyond(layers: list[fx.Node], nodes: Iterable[fx.Node], neighbours: str) -> set[fx.Node]:
    """The nodes that have a layer somewhere on one side of them."""
    found: set[fx.Node] = set()
    for node in nodes:
        if any(other in found or other in layers for other in getattr(node, neighbours)):
            found.add(node)
    return found
