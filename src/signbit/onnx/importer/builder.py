"""The literal graph that converters add to, and the ways to get a tensor out of a view."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from signbit.errors import require
from signbit.graph import INPUT, Draft, Graph, Kind, Node, Tensor, ops
from signbit.graph.fold import Oracle, fold
from signbit.onnx.importer.activation import Activation, require_fit
from signbit.onnx.importer.storage import Storage

# Folding searches for each sign's thresholds through every op back to the last layer. One search
# costs its channels, plus a fixed part that is worth this many.
_SEARCH_OVERHEAD = 2048
_MAX_SEARCH_COST = 2**26


class Builder:
    """A graph that follows the file node by node, until `folded` makes it fit for the kernels."""

    def __init__(self, input: Tensor, batch: int, storage: Storage) -> None:
        self.batch, self.storage = batch, storage
        self.name = INPUT  # of the node being converted
        self.oracles: dict[ops.Op, Oracle] = {}
        self._names: dict[ops.Op, str] = {}
        # For a sign that gives a tie a third value: the same op, with ties sent the other way.
        self.rivals: dict[ops.Op, ops.Op] = {}
        self._draft = Draft(input)
        self._nodes: dict[str, Node] = {}
        self._whole = {INPUT} if input.kind is Kind.BYTE else set()
        self._depths = {INPUT: 0}  # the ops between a tensor and the layers before it
        self._search_cost = 0
        self._layouts: dict[tuple[object, ...], str] = {}

    def add(self, op: ops.Op, *inputs: str, name: str = "", oracle: Oracle | None = None) -> str:
        """Add an op. `oracle` is its arithmetic in the file, where the op only comes close."""
        result = op.infer(*map(self.type_of, inputs))  # a refusal then names only the ONNX node
        tensor = self._draft.add(str(len(self._nodes)), op, *inputs)
        self._nodes[tensor], self._names[op] = self._draft.nodes[-1], name or self.name
        if oracle:
            self.oracles[op] = oracle
        if result.kind is not Kind.FLOAT or (self._whole.issuperset(inputs) and _keeps_whole(op)):
            self._whole.add(tensor)
        self._limit_searches(self._nodes[tensor])
        return tensor

    def result(self, op: ops.Op, *inputs: str) -> Activation:
        """Add an op, and view its result as it is."""
        tensor = self.add(op, *inputs)
        return Activation.of(tensor, self.type_of(tensor).shape)

    def pointwise(
        self, op: ops.Op, x: Activation, *, name: str = "", oracle: Oracle | None = None
    ) -> Activation:
        """Add an op that keeps the shape, and with it the view."""
        return replace(x, tensor=self.add(op, x.tensor, name=name, oracle=oracle))

    def type_of(self, tensor: str) -> Tensor:
        """A tensor's shape and kind in the graph, whatever view the file has of it."""
        return self._draft.tensors[tensor]

    def producer(self, x: Activation) -> ops.Op | None:
        """The op that makes `x`, or None for the network's input."""
        return None if x.tensor == INPUT else self._nodes[x.tensor].op

    def amended(self, x: Activation, op: ops.Op, name: str = "") -> Activation:
        """What `op` gives in place of the pointwise op that makes `x`."""
        node = self._nodes[x.tensor]
        return replace(x, tensor=self.add(op, *node.inputs, name=name or self._names[node.op]))

    def is_whole(self, x: Activation) -> bool:
        """Whether `x` holds only whole numbers."""
        return x.tensor in self._whole

    def plain(self, x: Activation) -> str:
        """A tensor with the shape and order of the view."""
        tensor, name = x.tensor, x.name or self.name
        if not x.is_in_order:
            tensor = self._layout(ops.Permute(x.axes), self._reshape(tensor, x.base, name), name)
        return self._reshape(tensor, x.shape, name)

    def flat(self, x: Activation) -> Activation:
        """The same view, of a tensor with one axis."""
        return replace(x, tensor=self._reshape(x.tensor, (x.size,), x.name or self.name))

    def transposed(self, x: Activation, order: Sequence[int]) -> Activation:
        """The view with its axes in another order."""
        if not x.can_transpose:
            plain = Activation.of(self.plain(x), x.shape)
            x = replace(x, tensor=plain.tensor, base=plain.base, axes=plain.axes)
        return x.transposed(order)

    def with_channels(self, x: Activation, axis: int) -> str:
        """A tensor that has `axis` of the view first. `channels_back` undoes the move."""
        others = [other for other in range(len(x.shape)) if other != axis]
        return self.plain(self.transposed(x, [axis, *others]))

    def channels_back(self, tensor: str, axis: int) -> Activation:
        shape = self.type_of(tensor).shape
        order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape))]
        return Activation.of(tensor, shape).transposed(order)

    def per_channel(
        self, x: Activation, *constants: np.ndarray
    ) -> tuple[Activation, list[np.ndarray]]:
        """Arrange `x` so that constants which broadcast over it are vectors along its channels."""
        shape = np.broadcast_shapes((1,) * x.rank, *(constant.shape for constant in constants))
        require_fit(shape, x)
        varying = [axis for axis, length in enumerate(shape[1:]) if length > 1]
        is_per_element = len(varying) > 1 or (varying and len(x.shape) == 1)
        if is_per_element:
            x, shape = self.flat(x), (1, *x.shape)
        elif varying:
            x = self.channels_back(self.with_channels(x, varying[0]), varying[0])
        channels = self.type_of(x.tensor).channels
        self.storage.reserve([channels])
        rows = np.stack([np.broadcast_to(constant, shape).ravel() for constant in constants])
        rows = x.in_tensor_order(rows) if is_per_element else rows
        return x, list(np.broadcast_to(rows, (len(rows), channels)).astype(np.float32))

    def folded(self, output: str, with_rivals: bool = False) -> Graph:
        """The graph that computes `output`, with its nodes under the file's names."""
        if output == INPUT:
            output = self.add(ops.Reshape(self.type_of(INPUT).shape), INPUT)
        draft, renamed, oracles = Draft(self.type_of(INPUT)), {INPUT: INPUT}, {}
        for node in self._draft.finish(output).nodes:
            op = self.rivals.get(node.op, node.op) if with_rivals else node.op
            name = draft.add(self._names[node.op], op, *(renamed[x] for x in node.inputs))
            renamed[node.name] = name
            if op in self.oracles:
                oracles[name] = self.oracles[op]
        return fold(draft.finish(renamed[output]), oracles, find_binary_weights=True)

    def _limit_searches(self, node: Node) -> None:
        depth = 1 + sum(self._depths[tensor] for tensor in node.inputs)
        if isinstance(node.op, ops.Threshold):
            self._search_cost += depth * (self.type_of(node.name).channels + _SEARCH_OVERHEAD)
            require(
                self._search_cost <= _MAX_SEARCH_COST,
                "the ops between the model's layers and their signs are past the limit on folding",
            )
        is_layer = isinstance(node.op, ops.Conv | ops.Add | ops.Threshold)
        self._depths[node.name] = 0 if is_layer else depth

    def _reshape(self, tensor: str, shape: tuple[int, ...], name: str) -> str:
        if self.type_of(tensor).shape == shape:
            return tensor
        return self._layout(ops.Reshape(shape), tensor, name)

    def _layout(self, op: ops.Reshape | ops.Permute, tensor: str, name: str) -> str:
        """Add the op once, however many nodes read the view."""
        key = (tensor, type(op), *vars(op).values())
        if key not in self._layouts:
            self._layouts[key] = self.add(op, tensor, name=name)
        return self._layouts[key]


def _keeps_whole(op: ops.Op) -> bool:
    match op:
        case ops.Conv(weights):
            return np.array_equal(weights, np.rint(weights))
        case ops.Affine(scales, offsets):
            return not (scales % 1).any() and not (offsets % 1).any()
        case ops.Pad(value=value):
            return value % 1 == 0
    return isinstance(op, ops.Reshape | ops.Permute | ops.MaxPool | ops.Add | ops.Concat)
