"""The literal graph, which follows its source op by op until it is folded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace

from signbit.graph import INPUT, Draft, Graph, Input, Node, Output, Tensor, limits, ops
from signbit.graph.fold import Oracle, fold
from signbit.sizes import ceil_div

# Folding searches for each sign's thresholds through every op back to the last layer. One search
# costs its channels, plus a fixed part that is worth this many.
_SEARCH_OVERHEAD = 2048
_LEVELS_AT_ONCE = 4  # of a quantiser, for the cost of one sign
_MAX_SEARCH_COST = 2**26
_MAX_PROBING_COST = 2**32  # in values, with the same fixed part for each call


@dataclass(frozen=True)
class Call:
    """What a front end has set for one call of its source."""

    name: str
    scope: str
    learned: bool


class Builder:
    """`reserve` is told each large array's shape before it is made, and may refuse it.

    A front end sets `name`, `scope` and `learned` for each call that it converts. An op takes that
    name, or if it only has a part in the call, the scope and its role.
    """

    def __init__(
        self,
        inputs: Tensor | Sequence[Input],
        reserve: Callable[[Sequence[int]], None] = lambda shape: None,
    ) -> None:
        self.reserve = reserve
        self.name, self.scope, self.learned = INPUT, "", False
        self.oracles: dict[ops.Op, Oracle] = {}
        self._draft = Draft(inputs) if isinstance(inputs, Tensor) else Draft(*inputs)
        self.inputs = self._draft.inputs
        # Nodes are numbered until the end, so that those which go unused take nobody's name.
        self.nodes, self.tensors = self._draft.nodes, self._draft.tensors
        self.names: dict[str, str] = {}
        # The ops between a tensor and the layers before it.
        self._depths = dict.fromkeys(self.tensors, 0)
        self._search_cost = self._probing_cost = 0
        self._layouts: dict[tuple[object, ...], str] = {}

    def add(self, op: ops.Op, *inputs: str, name: str = "", oracle: Oracle | None = None) -> str:
        """Add an op. `oracle` is its arithmetic in the source, where the op only comes close."""
        if isinstance(op, ops.Affine) and not oracle:
            op = replace(op, exact=True)
        op.infer(*(self.tensors[x] for x in inputs))  # a refusal then names only the source's layer
        tensor = self._draft.add(str(len(self.nodes)), op, *inputs)
        self.names[tensor] = name or self.name
        if oracle:
            self.oracles[op] = oracle
        self._limit_searches(self.nodes[tensor])
        return tensor

    def role(self, role: str) -> str:
        """The name of an op that has this part in the present call."""
        return f"{self.scope}.{role}".lstrip(".")

    @property
    def call(self) -> Call:
        return Call(self.name, self.scope, self.learned)

    @contextmanager
    def resuming(self, call: Call) -> Iterator[None]:
        """Within the block, ops belong to an earlier call."""
        present, (self.name, self.scope, self.learned) = self.call, astuple(call)
        try:
            yield
        finally:
            self.name, self.scope, self.learned = astuple(present)

    def spend_on_probes(self, values: int, calls: int) -> None:
        self._probing_cost += values + calls * _SEARCH_OVERHEAD
        subject = "the work of finding its signs and quantisers"
        limits.require_within(self._probing_cost, _MAX_PROBING_COST, "probes", subject)

    def rearrange(self, op: ops.Reshape | ops.Permute, tensor: str, name: str) -> str:
        """Add the op once, however many nodes read its result."""
        key = (tensor, op.structure())
        if key not in self._layouts:
            self._layouts[key] = self.add(op, tensor, name=name)
        return self._layouts[key]

    def literal(self, *outputs: Output | str) -> tuple[Graph, dict[str, str]]:
        """The graph that computes `outputs`, and the name that each tensor has in it."""
        numbered, draft = self._draft.finish(*outputs), Draft(*self.inputs)
        renamed = {port.name: port.name for port in self.inputs}
        layers = {self.names[x.name] for x in numbered.nodes if isinstance(x.op, ops.Conv)}
        for node in numbered.nodes:
            name = self.names.get(node.name, node.name)
            if name in layers and not isinstance(node.op, ops.Conv):  # the sums keep that name
                name = f"{name}.{type(node.op).__name__.lower()}"
            renamed[node.name] = draft.add(name, node.op, *(renamed[x] for x in node.inputs))
        ports = (replace(port, node=renamed[port.node]) for port in numbered.outputs)
        return draft.finish(*ports), renamed

    def folded(self, *outputs: Output | str) -> Graph:
        """The same, fit for the kernels."""
        return fold(self.literal(*outputs)[0], self.oracles)

    def _limit_searches(self, node: Node) -> None:
        # A PReLU that may fall is searched on both of its sides.
        sides = 2 if isinstance(node.op, ops.PRelu) and not node.op.is_monotone else 1
        depth = sides * (1 + sum(self._depths[tensor] for tensor in node.inputs))
        result = self.tensors[node.name]
        searches = isinstance(node.op, ops.Threshold | ops.Quantize)
        if searches and result.grid:
            thresholds = result.channels * ceil_div(result.grid.levels - 1, _LEVELS_AT_ONCE)
            self._search_cost += depth * (thresholds + _SEARCH_OVERHEAD)
            subject = "the work between the layers and their signs"
            limits.require_within(self._search_cost, _MAX_SEARCH_COST, "steps of folding", subject)
        is_layer = searches or isinstance(node.op, ops.Conv) or node.op.arity == 2
        self._depths[node.name] = 0 if is_layer else depth
