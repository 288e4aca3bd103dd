"""Cutting a graph into steps: one kernel each, with as many ops as possible fused into its tail."""

from dataclasses import dataclass, field, replace

from signbit.graph import INPUT, Graph, Node, Tensor, Window, ops
from signbit.graph.limits import MAX_WINDOW
from signbit.graph.network import needed_for
from signbit.kernels.tail import POINTWISE

_LONGEST_TAIL = 12  # a tail is unrolled over a whole tile


@dataclass(eq=False)
class Step:
    """A kernel and what is fused into it. It computes `source`, then `tail` from that.

    `head` is the node that the kernel stands for. A step without one only carries a tail, and reads
    its source. A convolution may also `pool`, after the nodes `ahead` of that.
    """

    source: str
    head: Node | None = None
    ahead: list[Node] = field(default_factory=list)
    pool: Node | None = None
    tail: list[Node] = field(default_factory=list)

    @property
    def op(self) -> ops.Op | None:
        return self.head.op if self.head else None

    @property
    def nodes(self) -> list[Node]:
        return [node for node in (self.head, *self.ahead, self.pool, *self.tail) if node]

    @property
    def results(self) -> list[str]:
        """What the step can store for others."""
        return [self.pool.name if self.pool else self.source, *(node.name for node in self.tail)]


def cut(graph: Graph) -> tuple[list[Step], set[str]]:
    """The graph's steps in running order, and the results that arise as planes."""
    nodes = _without_flattening(graph)
    if all(isinstance(node.op, ops.Reshape) for node in nodes):
        # Even so, the input must be copied to the scores.
        nodes = [Node(nodes[-1].name, ops.Permute(tuple(range(len(graph.input.shape)))), (INPUT,))]
    readers: dict[str, set[str]] = {name: set() for name in graph.tensors}
    for node in nodes:
        for name in node.inputs:
            readers[name].add(node.name)
    readers[nodes[-1].name].add("")
    steps: list[Step] = []
    home: dict[str, int] = {}  # the step in whose tail each result is at hand
    planar = {INPUT}

    def begin(step: Step) -> int:
        steps.append(step)
        return len(steps) - 1

    for node in nodes:
        if _works_on_planes(node, graph.tensors, planar):
            planar.add(node.name)
            begin(Step(node.name, node))
            continue
        for name in node.inputs:
            if name not in home:
                home[name] = begin(Step(name))
        latest = max(node.inputs, key=home.__getitem__)
        index, step = home[latest], steps[home[latest]]
        if isinstance(node.op, (*POINTWISE, ops.Reshape)):
            if isinstance(step.op, ops.Concat) or len(step.tail) >= _LONGEST_TAIL:
                index = begin(Step(latest))
            steps[index].tail.append(node)
        elif _can_pool(step, node, readers):
            step.ahead, step.pool, step.tail = step.tail, node, []
        else:
            index = begin(Step(node.name, node))
        home[node.name] = index
    return steps, planar


def _works_on_planes(node: Node, tensors: dict[str, Tensor], planar: set[str]) -> bool:
    if isinstance(node.op, ops.Reshape):
        before, after = tensors[node.inputs[0]], tensors[node.name]
        moves = (before.channels, before.plane) != (after.channels, after.plane)
        return moves or node.inputs[0] in planar
    return isinstance(node.op, ops.Permute)


def _can_pool(step: Step, node: Node, readers: dict[str, set[str]]) -> bool:
    if not (isinstance(node.op, ops.MaxPool) and isinstance(step.op, ops.Conv)):
        return False
    size, inside = node.op.window.size, {member.name for member in step.nodes}
    is_private = all(readers[name] <= {*inside, node.name} for name in inside)
    return step.pool is None and is_private and node.op.window == Window(size, stride=size)


def _without_flattening(graph: Graph) -> list[Node]:
    """Nodes in which a dense layer after a flatten is a convolution over the whole plane."""
    by_name = {node.name: node for node in graph.nodes}
    nodes = []
    for node in graph.nodes:
        flatten = by_name.get(node.inputs[0])
        if (
            isinstance(node.op, ops.Conv)
            and (node.op.window, node.op.groups) == (Window(), 1)
            and flatten
            and isinstance(flatten.op, ops.Reshape)
            and len(flatten.op.shape) == 1
            and flatten.inputs[0] != INPUT
            and max((image := graph.tensors[flatten.inputs[0]]).plane) <= MAX_WINDOW
        ):
            weights = node.op.weights.reshape(-1, image.channels, *image.plane)
            whole = replace(node.op, weights=weights, window=Window(image.plane))
            node = Node(node.name, whole, flatten.inputs)
        nodes.append(node)
    return needed_for(nodes[-1].name, nodes)
