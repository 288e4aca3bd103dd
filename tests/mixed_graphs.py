"""Seeded random graphs that together multiply every width of weights by every width of input."""

import numpy as np
from random_graphs import Grower

from signbit.graph import BIT, BYTE, INPUT, INT8, Grid, Window, ops

BITS = [1, 2, "ternary", 3, 4, 5, 6, 7, 8]


class MixedGrower(Grower):
    def standardized(self, x, middle, spread):
        """`x` moved to about this middle and spread in each channel, and negated in some."""
        seen = np.moveaxis(self.values[x], 1, 0).reshape(self.tensor(x).channels, -1)
        scales = self.rng.choice([1, 1, -1], len(seen)) * spread / (seen.std(1) + 1e-3)
        offsets = middle - seen.mean(1) * scales
        return self.add(ops.Affine(np.float32(scales), np.float32(offsets), exact=True), x)

    def codes(self, x, bits):
        """The codes of `x`, and the scale and offset that make levels of them."""
        grid = Grid.of_width(bits, signed=self.pick(True, False))
        top = grid.levels - 1
        if grid == BIT:
            return self.threshold(x), (1, 0)
        if 1 < top < 16 and self.pick(True, True, False):
            seen = np.moveaxis(self.values[x], 1, 0).reshape(self.tensor(x).channels, -1)
            thresholds = self.rng.choice(seen, top, axis=1)
            x = self.add(ops.Threshold(thresholds, self.rng.random(len(seen)) < 0.3), x)
        else:
            x = self.add(ops.Quantize(1, top), self.standardized(x, top / 2 - 1, top / 2))
        return x, (grid.step, grid.low)

    def layer(self, x, scaling, bits, filters, window, groups=1):
        grid = Grid.of_width(bits)
        if bits in (2, 4, 8) and self.pick(True, False, False):  # as other tools have them
            grid = Grid(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        shape = (filters, self.tensor(x).channels // groups, *window.size)
        codes = self.rng.integers(grid.levels, size=shape, dtype=np.uint8)
        conv = ops.Conv(codes, window, groups, self.pick(0, 0, 1, -1), *scaling, grid=grid)
        return self.add(conv, x)

    def block(self, x, weight_bits, input_bits):
        channels, window = self.tensor(x).channels, self.same_window(x)
        codes, scaling = self.codes(x, input_bits)
        match self.pick("plain", "plain", "pooled", "residual", "depthwise", "grouped"):
            case "pooled" if min(self.tensor(x).plane) > 2:
                sums = self.layer(codes, scaling, weight_bits, self.pick(8, 33, 64), window)
                return self.add(ops.MaxPool(self.tiling_window(sums)), sums)
            case "residual":
                shortcut = self.add(ops.Quantize(-INT8.low), self.standardized(x, 0, 40))
                sums = self.layer(codes, scaling, weight_bits, channels, window)
                branches = (self.standardized(each, 0, 1) for each in (sums, shortcut))
                return self.add(ops.Add(), *branches)
            case "depthwise":
                return self.layer(codes, scaling, weight_bits, channels, window, channels)
            case "grouped" if channels % 2 == 0:
                return self.layer(codes, scaling, weight_bits, self.pick(6, 16, 64), window, 2)
        window = self.pick(window, Window())
        return self.layer(codes, scaling, weight_bits, self.pick(5, 16, 32, 34, 66), window)


def mixed_graph(seed):
    """Nine layers, one for each width of input. Any nine seeds in a row have all the pairs."""
    grower = MixedGrower(seed, [(3, 6, 7), (2, 5, 5), (3, 21)][seed % 3], BYTE)
    x = grower.layer(INPUT, (2, -255), BITS[seed % 9], 32, grower.same_window(INPUT))
    *inner, last = grower.rng.permutation(9)
    for index in inner:
        x = grower.block(x, BITS[(index + seed) % 9], BITS[index])
    codes, scaling = grower.codes(x, BITS[last])
    scores = grower.layer(grower.flatten(codes), scaling, BITS[(last + seed) % 9], 33, Window())
    return grower.draft.finish(scores)
