"""Making what lies between a network's layers exact: its shortcuts, averages and batch norms."""

from torch import fx, nn

from signbit.nn.convert.averages import summed_twin
from signbit.nn.convert.traced import Traced, path_of, replace_module
from signbit.nn.exact_norm import ExactBatchNorm1d, ExactBatchNorm2d
from signbit.nn.quantizers import FixedPoint

_EXACT_NORMS = {nn.BatchNorm1d: ExactBatchNorm1d, nn.BatchNorm2d: ExactBatchNorm2d}
# Operations as `Traced.name` gives them.
_READ_NO_VALUES = {"size", "shape", "dim", "ndim", "numel", "len", "device", "dtype"}
_ADDS = {"add", "iadd", "sub", "isub"}
_ACTIVATIONS = {"relu", "relu6", "leakyrelu", "prelu", "hardtanh"}


def make_exact(traced: Traced) -> None:
    """Round each shortcut and all that is averaged to a `FixedPoint`, and swap in exact modules."""
    flow = _Flow(traced)
    rounded = flow.shortcuts() & traced.after_a_layer & traced.before_a_layer
    for node in flow.inputs:
        average = summed_twin(traced.spelling(node), traced.modules.get(path_of(node)))
        if average is not None:
            traced.replace(node, average, keep_arguments=True)
        if average is not None or traced.name(node) in ("sum", "exactaverage"):
            rounded.update(flow.inputs[node])
    weight = traced.modules[path_of(traced.layers[0])].weight
    for node in sorted(rounded):
        traced.insert_after(node, FixedPoint().to(weight.device, weight.dtype))
    for module in traced.modules.values():
        if type(module) in _EXACT_NORMS:
            replace_module(traced.net, module, _exact_norm(module))


class _Flow:
    """The nodes that hold activations, and not sizes or constants, with their like neighbours."""

    def __init__(self, traced: Traced) -> None:
        self._name = traced.name
        self.inputs: dict[fx.Node, list[fx.Node]] = {}
        for node in traced.nodes:
            inputs = [x for x in node.all_input_nodes if x in self.inputs]
            name = node.args[1] if node.target is getattr else traced.name(node)
            if node.op == "placeholder" or (inputs and name not in _READ_NO_VALUES):
                self.inputs[node] = inputs
        self._readers = {node: [x for x in node.users if x in self.inputs] for node in self.inputs}

    def shortcuts(self) -> set[fx.Node]:
        """The values that residual blocks start from and end with."""
        adds = [x for x, inputs in self.inputs.items() if self._name(x) in _ADDS and inputs[1:]]
        starts = {self._branch_point(x) for add in adds for x in self.inputs[add]}
        return {x for x in starts if self._is_shared_tensor(x)} | set(map(self._block_end, adds))

    def _branch_point(self, node: fx.Node) -> fx.Node:
        while len(self._readers[node]) == len(self.inputs[node]) == 1:
            (node,) = self.inputs[node]
        return node

    def _is_shared_tensor(self, node: fx.Node) -> bool:
        readers = self._readers[node]  # those of a tuple only pick its items
        return len(readers) > 1 and any(self._name(x) != "getitem" for x in readers)

    def _block_end(self, node: fx.Node) -> fx.Node:
        readers = self._readers[node]
        goes_on = len(readers) == 1 and self._name(readers[0]) in _ADDS | _ACTIVATIONS
        return self._block_end(readers[0]) if goes_on else node


def _exact_norm(norm: nn.BatchNorm1d | nn.BatchNorm2d) -> nn.Module:
    settings = norm.num_features, norm.eps, norm.momentum, norm.affine, norm.track_running_stats
    exact = _EXACT_NORMS[type(norm)](*settings)
    for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
        setattr(exact, name, getattr(norm, name))
    return exact
