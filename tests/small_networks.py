"""Seeded random networks as microcontrollers run them: series and images, of 8 to 48 channels."""

import numpy as np
from mixed_graphs import BITS, MixedGrower

from signbit.graph import BYTE, INPUT, INT8, Window, ops

_WIDTHS = [1, 1, 1, 2, 8, 8, *BITS]


class _SmallGrower(MixedGrower):
    def window(self, x, stride=1):
        is_series, size = len(self.tensor(x).shape) == 2, self.pick(1, 3, 3, 3, 5)
        sizes, strides = [size] * (2 - is_series), [stride] * (2 - is_series)
        return Window.of(sizes, strides, [1], *[[n // 2 for n in sizes]] * 2)

    def real(self, sums):
        """Batch norm, and an activation or none."""
        x = self.standardized(sums, 0, 1)
        return self.add(ops.Clamp(0.0), x) if self.pick(True, False) else x

    def quantized_layer(self, x, filters, window, groups=1):
        weight_bits = self.pick(*_WIDTHS)
        codes, scaling = self.codes(x, self.pick(weight_bits, weight_bits, self.pick(*_WIDTHS)))
        return self.layer(codes, scaling, weight_bits, filters, window, groups)

    def unit(self, x):
        channels, filters = self.tensor(x).channels, int(self.rng.integers(8, 49))
        filters = self.pick(filters, filters // 8 * 8)
        stride = self.pick(1, 1, 2) if self.tensor(x).shape[-1] > 6 else 1
        match self.pick("plain", "plain", "pooled", "separable", "residual"):
            case "pooled" if self.tensor(x).shape[-1] > 6:
                sums = self.quantized_layer(x, filters, self.window(x))
                return self.add(ops.MaxPool(self.tiling_window(sums)), sums)
            case "separable":
                x = self.quantized_layer(x, channels, self.window(x, stride), channels)
                return self.quantized_layer(x, filters, Window())
            case "residual":
                shortcut = self.fixed_point(x)
                sums = self.quantized_layer(shortcut, channels, self.window(x))
                x = self.add(ops.Add(), *(self.standardized(x, 0, 1) for x in (sums, shortcut)))
                slopes = self.rng.normal(0.2, 0.3, channels).astype(np.float32)
                return self.fixed_point(self.add(self.pick(ops.PRelu(slopes), ops.Clamp(0.0)), x))
        return self.quantized_layer(x, filters, self.window(x, stride))

    def fixed_point(self, x):
        return self.add(ops.Quantize(-INT8.low), self.standardized(self.real(x), 0, 40))

    def summed(self, x):
        channels, plane = self.tensor(x).channels, self.tensor(x).plane
        ones = np.ones((channels, 1, *plane), bool)
        return self.add(ops.Conv(ones, Window(plane), channels, byte_offset=INT8.low), x)


def small_network(seed):
    """Three to five units between 8-bit ends, in whole numbers."""
    rng = np.random.default_rng(seed)
    series = (rng.choice([1, 3, 6, 20]), rng.integers(32, 129))
    image = (rng.choice([1, 3]), *rng.integers(12, 29, 2))
    grower = _SmallGrower(seed, tuple(map(int, series if seed % 2 else image)), BYTE)
    window = grower.window(INPUT, grower.pick(1, 2))
    x = grower.layer(INPUT, (1, -128), grower.pick(1, 8, 8), grower.pick(8, 12, 16, 24, 32), window)
    for _ in range(grower.pick(3, 4, 5)):
        x = grower.unit(x)
    if grower.pick(True, True, False):
        x = grower.summed(grower.fixed_point(x))
    codes, scaling = grower.codes(x, 8)
    scores = grower.layer(grower.flatten(codes), scaling, 8, grower.pick(2, 7, 10), Window())
    return grower.draft.finish(grower.standardized(scores, 0, 1))
