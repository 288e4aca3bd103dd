"""Seeded random graphs, on which every back end must equal the reference.

Real parameters and float inputs are short binary fractions, so that float32 sums are exact in any
order and results can be compared for equality.
"""

import numpy as np

from signbit.graph import BYTE, INPUT, Draft, Tensor, Window, ops, reference

WIDTHS = [1, 2, 3, 5, 8, 9, 16, 31, 32, 33, 48, 64, 65, 100, 129]


def random_input(graph, batch, seed=0):
    rng = np.random.default_rng(seed)
    shape = (batch, *graph.input.shape)
    if graph.input.is_whole:
        return rng.integers(0, 256, shape, dtype=np.uint8)
    return (rng.integers(-8, 9, shape) / 4).astype(np.float32)


class Grower:
    """Adds random layers to a draft, and follows a batch to keep thresholds where the data is."""

    def __init__(self, seed, shape, grid):
        self.rng = np.random.default_rng(seed)
        self.input = Tensor(shape, grid)
        self.draft = Draft(self.input)
        self.values = {INPUT: random_input(self, 3, seed).astype(np.float32)}

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def tensor(self, x):
        return self.draft.tensors[x]

    def add(self, op, *inputs):
        name = self.draft.add(type(op).__name__.lower(), op, *inputs)
        self.values[name] = reference.apply(op, [self.values[x] for x in inputs], self.tensor(name))
        return name

    def fractions(self, *shape):
        return (self.rng.integers(-4, 5, shape) / 2).astype(np.float32)

    def window(self, x, pool=False):
        """A random window that fits `x`."""
        fields = []
        for length in self.tensor(x).plane:
            size, dilation = self.pick(1, 2, 3, 3, 5), self.pick(1, 1, 1, 2)
            if (size - 1) * dilation >= length:
                size = dilation = 1
            most = size // 2 if pool else size - 1
            before = self.pick(0, size // 2, most)
            after = self.pick(before, before, 0)
            fields.append((size, self.pick(1, 1, 2), dilation, before, after))
        return Window(*zip(*fields, strict=True))

    def same_window(self, x):
        padding = tuple(int(length > 1) for length in self.tensor(x).plane)
        return Window(tuple(2 * p + 1 for p in padding), before=padding, after=padding)

    def conv(self, x, filters, window=None, groups=1, binary=True, pad_value=None):
        window = window or self.window(x)
        shape = (filters, self.tensor(x).channels // groups, *window.size)
        weights = self.rng.random(shape) < 0.5 if binary else self.fractions(*shape)
        scaling = (1, 0)
        if self.tensor(x).is_within(BYTE):
            scaling = self.pick((2, -255), (1, 0), (1, -128))
        pad_value = self.pick(0, 0, 1, -1) if pad_value is None else pad_value
        return self.add(ops.Conv(weights, window, groups, pad_value, *scaling), x)

    def threshold(self, x):
        """Thresholds drawn from the activations, so that ties happen."""
        channels = self.tensor(x).channels
        seen = np.moveaxis(self.values[x], 1, 0).reshape(channels, -1)
        thresholds = seen[np.arange(channels), self.rng.integers(seen.shape[1], size=channels)]
        thresholds[self.rng.random(channels) < 0.03] = self.pick(np.inf, -np.inf)
        return self.add(ops.Threshold(thresholds, self.rng.random(channels) < 0.3), x)

    def affine(self, x):
        channels = self.tensor(x).channels
        return self.add(ops.Affine(self.fractions(channels), self.fractions(channels)), x)

    def tiling_window(self, x):
        size = tuple(min(2, length) for length in self.tensor(x).plane)
        return Window(size, size)

    def max_pool(self, x):
        window = self.pick(self.tiling_window(x), self.tiling_window(x), self.window(x, pool=True))
        return self.add(ops.MaxPool(window), x)

    def flatten(self, x):
        return self.add(ops.Reshape((self.tensor(x).size,)), x)

    def binary_block(self, x):
        x = self.conv(x, self.pick(*WIDTHS))
        match self.pick("none", "none", "before", "after"):
            case "before":
                return self.threshold(self.max_pool(x))
            case "after":
                return self.max_pool(self.threshold(x))
        return self.threshold(x)

    def residual_block(self, x):
        x = self.affine(self.conv(x, self.pick(*WIDTHS), binary=self.pick(True, False)))
        for _ in range(2):
            branch = self.conv(self.threshold(x), self.tensor(x).channels, self.same_window(x))
            x = self.add(ops.Add(), self.affine(branch), x)
        slopes = self.fractions(self.tensor(x).channels)
        x = self.add(self.pick(ops.PRelu(slopes), ops.Clamp(0.0), ops.Clamp(-8.0, 8.0)), x)
        if self.pick(True, False):
            x = self.add(ops.AvgPool(self.tiling_window(x)), x)
        return self.threshold(x)

    def grouped_block(self, x):
        groups, channels, filters = self.pick(
            (2, 32, 32), (3, 5, 7), (4, 16, 8), (40, 1, 1), (9, 1, 1), (6, 1, 2)
        )
        x = self.conv(x, groups * channels)
        x = self.pick(self.threshold, self.threshold, self.quantized, self.clamped)(x)
        return self.threshold(
            self.conv(x, groups * filters, groups=groups, binary=self.pick(True, True, False))
        )

    def quantized(self, x):
        return self.add(ops.Quantize(self.pick(0, 128)), self.affine(x))

    def clamped(self, x):
        return self.add(ops.Clamp(-4.0, 4.0), x)

    def concat_block(self, x):
        finish = self.pick(self.threshold, self.threshold, self.clamped)
        branches = [finish(self.conv(x, self.pick(*WIDTHS), self.same_window(x))) for _ in range(2)]
        return self.binary_block(self.add(ops.Concat(), *branches, *self.pick([], [x])))

    def layout_block(self, x):
        shape = self.tensor(x).shape
        match self.pick("permute", "reshape", "pad"):
            case "permute":
                x = self.add(ops.Permute(tuple(self.rng.permutation(len(shape)).tolist())), x)
            case "reshape":
                x = self.add(ops.Reshape(shape[::-1]), x)
            case "pad" if len(shape) > 1:
                x = self.add(ops.Pad((len(shape) - 2, 1), (0, 2), self.pick(0.0, 1.5)), x)
        return self.binary_block(x)


def random_graph(seed, modern=True):
    """A network on vectors, series or images. Without `modern`, it has only the paper's layers."""
    rng = np.random.default_rng([seed, 1])
    channels, height, width = (int(n) for n in rng.integers([1, 4, 4], [5, 13, 13]))
    shape = [(channels, height, width)] * 2 + [(channels, height * width), (height * width,)]
    grower = Grower(seed, shape[seed % 4], None if seed % 3 == 2 else BYTE)
    blocks = [grower.binary_block]
    if modern:
        blocks += [
            grower.residual_block,
            grower.grouped_block,
            grower.concat_block,
            grower.layout_block,
        ]
    x = grower.threshold(INPUT) if seed % 6 == 5 else INPUT
    for _ in range(grower.pick(1, 2, 3)):
        x = grower.pick(*blocks)(x)
    if seed % 5 == 4:
        return grower.draft.finish(grower.conv(x, grower.pick(*WIDTHS)))
    x = grower.conv(grower.flatten(x), grower.pick(*WIDTHS))
    return grower.draft.finish(grower.affine(x) if seed % 2 else x)
