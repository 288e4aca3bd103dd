"""Seeded random graphs of the ops that modern networks add, on every kind of storage.

As in `random_graphs`, values are short binary fractions, so every back end equals the reference.
"""

import numpy as np
from random_graphs import Grower

from signbit.graph import BIT, BYTE, INPUT, ops

WIDTHS = [1, 3, 8, 20, 32, 33, 64, 70]


class ModernGrower(Grower):
    def stored(self, x, channels=None):
        """A layer's result as bits, bytes or floats."""
        x = self.conv(x, channels or self.pick(*WIDTHS), self.same_window(x))
        return self.pick(self.threshold, self.threshold, self.quantized, self.clamped)(x)

    def indices(self, length):
        whole, start = np.arange(length), self.rng.integers(length)
        return self.pick(
            whole,
            whole[start:],
            whole[: start + 1],
            whole[::2],
            whole[::-1],
            whole.repeat(2) if length < 8 else whole[1:-1],
            np.pad(whole, (2, 1), "reflect"),
            self.rng.permutation(length),
        )

    def gather(self, x):
        x = self.stored(x)
        shape = self.tensor(x).shape
        return self.add(ops.Gather.of([self.indices(length) for length in shape], shape), x)

    def depth_to_space(self, x):
        rank = len(self.tensor(x).shape)
        block = (self.pick(1, 2, 2) if rank == 3 else 1, self.pick(2, 2, 3) if rank > 1 else 1)
        x = self.stored(x, block[0] * block[1] * self.pick(*WIDTHS[:6]))
        return self.add(ops.DepthToSpace(block), x)

    def resize(self, x):
        if len(self.tensor(x).shape) == 1:
            return x
        size = tuple(2 * length if 1 < length < 9 else length for length in self.tensor(x).plane)
        return self.add(ops.Resize(size, self.pick("half_pixel", "asymmetric")), self.stored(x))

    def pair(self, x):
        """The second input is a position, a row, a channel or a whole tensor."""
        a = self.stored(x)
        b, shape = self.stored(x, self.tensor(a).channels), self.tensor(a).shape
        if self.pick(True, False):
            b = self.add(ops.ReduceChannels(self.pick("sum", "max")), b)
        kept = (None, *(self.pick(None, (length - 1,)) for length in shape[1:]))
        b = self.add(ops.Gather(kept), b) if any(kept) else b
        op = self.pick(ops.Multiply(), ops.Multiply(), ops.Add(), ops.Maximum(), ops.Minimum())
        return self.add(op, a, b)


def modern_graph(seed):
    """Every kind of block, on images, series or vectors. Some end in packed bits."""
    grower = ModernGrower(seed, [(3, 4, 5), (2, 5, 3), (3, 11), (19,)][seed % 4], BYTE)
    blocks = [grower.gather, grower.gather, grower.depth_to_space, grower.resize, grower.pair]
    x = INPUT
    for index in grower.rng.permutation(len(blocks)):
        x = blocks[index](x)
        x = x if grower.tensor(x).grid == BIT and grower.pick(True, False) else grower.threshold(x)
    x = grower.conv(grower.flatten(x), grower.pick(*WIDTHS[2:]))
    if seed % 5 == 4:
        x = grower.add(ops.PackBits(), grower.threshold(x))
    return grower.draft.finish(x)
