"""Where a network's values cannot be negative. That ruins a sign, and saves a quantiser a bit."""

from collections.abc import Collection

from torch import fx

from signbit.nn.convert.traced import Traced

# Operations as `Traced.name` gives them, so each covers module, function and method.
_GATES = {"sigmoid", "hardsigmoid"}
RECTIFIERS = _GATES | {"relu", "relu6", "softplus"}
RESHAPES = {"identity", "flatten", "unflatten", "view", "reshape", "contiguous", "squeeze"}
_KEEP_SIGN = RESHAPES | {
    *("unsqueeze", "permute", "transpose", "getitem", "mean", "amax", "sum", "clone"),
    *("dropout", "maxpool", "avgpool", "adaptivemaxpool", "adaptiveavgpool", "zeropad"),
    *("chunk", "split", "channelshuffle", "expand", "expandas", "viewas", "reshapeas", "repeat"),
}
_USUALLY_KEEP_SIGN = _KEEP_SIGN | {"pad", "upsample", "interpolate", "truediv", "div"}
_JOINS, _SUMS, _PRODUCTS = {"cat", "concat"}, {"add", "iadd"}, {"mul", "imul"}


def before(signs: list[fx.Node], traced: Traced) -> list[fx.Node]:
    """The activations that leave some of these layers' inputs with no negative value."""
    causes: dict[fx.Node, set[fx.Node]] = {}
    gates: set[fx.Node] = set()

    def gate_likeness(factor: set[fx.Node]) -> tuple[bool, fx.Node]:
        # A gate is a sigmoid, or else is computed from what it scales, and so comes later.
        return all(traced.name(node) in _GATES for node in factor), max(factor)

    for node in traced.nodes:
        name, inherited = traced.name(node), [causes[x] for x in node.all_input_nodes]
        causes[node] = {node} if name in RECTIFIERS else set()
        if name in _USUALLY_KEEP_SIGN:
            causes[node].update(*inherited[:1])
        elif name in _JOINS or (name in _SUMS and all(inherited)):
            causes[node].update(*inherited)
        elif name in _PRODUCTS and all(inherited):
            # One factor of either sign is enough.
            causes[node], *others = sorted(inherited, key=gate_likeness)
            gates |= set().union(*others) - causes[node]
    found = set().union(*(causes[node.all_input_nodes[0]] for node in signs)) - gates
    return [node for node in traced.nodes if node in found]


def never_negative(traced: Traced, replaced: Collection[fx.Node]) -> set[fx.Node]:
    """The nodes that are sure to have no negative value, once some rectifiers are `replaced`."""
    found: set[fx.Node] = set()
    for node in traced.nodes:
        name, inputs = traced.name(node), node.all_input_nodes
        has_only_nodes = all(isinstance(x, fx.Node) for x in (*node.args, *node.kwargs.values()))
        combines = name in _JOINS or (name in _SUMS | _PRODUCTS and has_only_nodes)
        if (
            (name in RECTIFIERS and node not in replaced)
            or (name in _KEEP_SIGN and found.intersection(inputs[:1]))
            or (combines and found.issuperset(inputs))
        ):
            found.add(node)
    return found
