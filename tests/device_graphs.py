"""The networks by which device bundles are measured and tested."""

from pathlib import Path

import numpy as np
from random_graphs import Grower

from signbit.graph import BYTE, INPUT, Draft, Tensor, ops, reference

MNIST = Path(__file__).parents[1] / "pretrained" / "mnist.safetensors"


class _Stack(Grower):
    def layer(self, name, x, filters):
        window = self.same_window(x)
        weights = self.rng.random((filters, self.tensor(x).channels, *window.size)) < 0.5
        op = ops.Conv(weights, window, 1, 0, *((2, -255) if x == INPUT else (1, 0)))
        self.draft.add(name, op, x)
        self.values[name] = reference.apply(op, [self.values[x]], self.tensor(name))
        return name

    def balanced(self, x):
        """Signs of which half are +1: the slowest case for a kernel that visits the rarer ones."""
        channels = self.tensor(x).channels
        middle = np.ceil(np.full(channels, np.median(self.values[x]), np.float32))
        return self.add(ops.Threshold(middle, self.rng.random(channels) < 0.5), x)


def convnet(widths, hidden, shape=(3, 32, 32)):
    """The paper's convolutional network, as freezing gives it, with seeded random weights."""
    stack, x = _Stack(0, shape, BYTE), INPUT
    for number, filters in enumerate(np.repeat(widths, 2).tolist(), 1):
        x = stack.layer(f"conv{number}", x, filters)
        x = stack.balanced(x if number % 2 else stack.add(ops.MaxPool(stack.tiling_window(x)), x))
    x = stack.flatten(x)
    for number, size in enumerate(hidden, 1):
        x = stack.balanced(stack.layer(f"dense{number}", x, size))
    return stack.draft.finish(stack.affine(stack.layer("output", x, 10)))


def chain(shape, *steps, grid=None, **names):
    draft, x = Draft(Tensor(shape, grid)), INPUT
    for op in steps:
        x = draft.add("op", op, x)
    return draft.finish(x).labelled(**names)


def conv64():
    return convnet((64, 128, 256), (1024, 1024))
