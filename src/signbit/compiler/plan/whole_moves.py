"""Letting a microcontroller pool and join whole values, and scale them afterwards."""

import numpy as np

from signbit.graph import Node, ops
from signbit.graph.fold.rewrite import Rewrite


class MoveWholeValues(Rewrite):
    """A max-pool or a join goes ahead of the scaling before it, and so moves whole values."""

    def visit(self, node: Node) -> str | None:
        if not isinstance(node.op, ops.MaxPool | ops.Concat) or self.whole_grid(node.name):
            return None
        sources, chains = zip(*map(self._scaling, node.inputs), strict=True)
        if not all(self.graph.tensors[name].is_whole for name in sources):
            return None
        inputs = [self.renamed[name] for name in sources]
        if isinstance(node.op, ops.MaxPool):
            return self._pooled(node, inputs[0], chains[0])
        if not all(len(chain) == 1 and isinstance(chain[0], ops.Affine) for chain in chains):
            return None
        scales, offsets = np.hstack([(op.scales, op.offsets) for (op,) in chains])
        scaling = ops.Affine(scales, offsets, learned=True)
        return self.add(f"{node.name}.scale", scaling, self.replace(node, node.op, *inputs))

    def _scaling(self, name: str) -> tuple[str, list[ops.Op]]:
        """Where the monotone ops that give a real tensor start from, and those ops."""
        chain: list[ops.Op] = []
        while (node := self.nodes.get(name)) and not self.graph.tensors[name].is_whole:
            if not isinstance(node.op, ops.Affine | ops.Clamp):
                break
            name, chain = node.inputs[0], [node.op, *chain]
        return name, chain

    def _pooled(self, node: Node, x: str, chain: list[ops.Op]) -> str:
        # Where the chain falls, its largest value comes from the largest negated input.
        signs = np.ones(self.graph.tensors[node.name].channels, np.float32)
        for op in chain:
            signs = np.where(op.scales < 0, -signs, signs) if isinstance(op, ops.Affine) else signs
        negate: list[ops.Op] = [ops.Affine(signs, np.zeros_like(signs))] if signs.min() < 0 else []
        for op in negate:
            x = self.add(f"{node.name}.negate", op, x)
        x = self.replace(node, node.op, x)
        for op in negate + chain:
            x = self.add(f"{node.name}.scale", op, x)
        return x
