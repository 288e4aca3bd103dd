"""Cutting a graph into steps: one kernel each, with as many ops as possible fused into its tail."""

from dataclasses import dataclass, field

from signbit.graph import BYTE, Graph, Node, Output, Tensor, Window, ops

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
    reads_channels_last: bool = False  # its head is a permutation that then moves nothing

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
    readers = graph.consumers()
    steps: list[Step] = []
    home: dict[str, int] = {}  # the step in whose tail each result is at hand
    waiting: dict[str, Node] = {}  # to join the tail of their reader
    planar = {port.name for port in graph.inputs}

    def begin(step: Step) -> int:
        steps.append(step)
        return len(steps) - 1

    for node in graph.nodes:
        if _brings_channels_first(node) and node.inputs[0] in planar:
            home[node.name] = begin(Step(node.name, node, reads_channels_last=True))
            continue
        if _works_on_planes(node, graph.tensors, planar):
            planar.add(node.name)
            begin(Step(node.name, node))
            continue
        if _waits_for_reader(node, graph.tensors, readers):
            waiting[node.name] = node
            continue
        late = [waiting.pop(name) for name in node.inputs if name in waiting]
        own = {each.name for each in late}
        inputs = [name for each in (*late, node) for name in each.inputs if name not in own]
        for name in inputs:
            if name not in home:
                home[name] = begin(Step(name))
        latest = max(inputs, key=home.__getitem__)
        index, step = home[latest], steps[home[latest]]
        if node.op.is_pointwise or isinstance(node.op, ops.Reshape):
            if node.op.arity == 2 and graph.tensors[latest].shape != graph.tensors[node.name].shape:
                index = begin(Step(inputs[0]))  # a tail runs on the result's shape
            elif isinstance(step.op, ops.Concat) or len(step.tail) >= _LONGEST_TAIL:
                index = begin(Step(latest))
            steps[index].tail += [*late, node]
        elif _can_pool(step, node, readers):
            step.ahead, step.pool, step.tail = step.tail, node, []
        else:
            index = begin(Step(node.name, node))
        home[node.name] = index
    return steps, planar


def _brings_channels_first(node: Node) -> bool:
    """Planes with their channels last are in the order in which kernels store its result."""
    axes = node.op.axes if isinstance(node.op, ops.Permute) else ()
    return len(axes) > 1 and axes == (len(axes) - 1, *range(len(axes) - 1))


def _works_on_planes(node: Node, tensors: dict[str, Tensor], planar: set[str]) -> bool:
    if isinstance(node.op, ops.Reshape):
        before, after = tensors[node.inputs[0]], tensors[node.name]
        moves = (before.channels, before.plane) != (after.channels, after.plane)
        return moves or node.inputs[0] in planar
    return isinstance(node.op, ops.Permute)


def _waits_for_reader(
    node: Node, tensors: dict[str, Tensor], readers: dict[str, list[Node | Output]]
) -> bool:
    """Whether it scales a shortcut of bytes, which are a quarter as much to store as its result."""
    reader, *others = readers[node.name]
    is_added = (
        not others
        and isinstance(reader, Node)
        and isinstance(reader.op, ops.Add)
        and len({tensors[name].shape for name in reader.inputs}) == 1
    )
    return is_added and isinstance(node.op, ops.Affine) and tensors[node.inputs[0]].is_within(BYTE)


def _can_pool(step: Step, node: Node, readers: dict[str, list[Node | Output]]) -> bool:
    if not (isinstance(node.op, ops.MaxPool) and isinstance(step.op, ops.Conv)):
        return False
    size, inside = node.op.window.size, {*step.nodes, node}
    is_private = all(inside.issuperset(readers[member.name]) for member in step.nodes)
    return step.pool is None and is_private and node.op.window == Window(size, stride=size)
