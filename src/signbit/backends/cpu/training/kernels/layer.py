"""All that the code of a layer's two passes depends on, and where its windows lie."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from signbit.backends.cpu.training.kernels.vectors import COLUMNS
from signbit.graph import Window
from signbit.nn.backend import Rounding
from signbit.sizes import round_up

OUTSIDE = 2**32 - 1  # the place of a tap that sees zeros


class Layer(NamedTuple):
    """An ungrouped `Block` of `signbit.nn.backend`, or a `Product` alone, without its tensors."""

    channels: int
    plane: tuple[int, int]
    filters: int
    window: Window
    padding_value: int
    dropout: float
    input_rounding: Rounding | None
    weight_rounding: Rounding | None
    has_taps_last: bool  # the weights, as in torch's usual format
    shifts: int  # the length of the input's shift, or 0
    pool: tuple[int, int] = (1, 1)
    norm: Literal["torch", "shift"] | None = None
    shortcut: Literal["input", "other"] | None = None
    slopes: int = 0  # of a PReLU
    is_fixed_point: bool = False

    @property
    def positions(self) -> int:
        """Of the input."""
        return math.prod(self.plane)

    @property
    def pooled_plane(self) -> tuple[int, int]:
        height, width = self.window.output_plane(self.plane)
        return height // self.pool[0], width // self.pool[1]

    @property
    def pooled(self) -> int:
        """The positions of the result."""
        return math.prod(self.pooled_plane)

    @property
    def pool_taps(self) -> int:
        return math.prod(self.pool)

    @property
    def outputs(self) -> int:
        """The positions of the sums, less any that the pool drops."""
        return self.pooled * self.pool_taps

    @property
    def channel_pitch(self) -> int:
        return round_up(self.channels, COLUMNS)

    @property
    def filter_pitch(self) -> int:
        return round_up(self.filters, COLUMNS)

    @property
    def weights(self) -> int:
        return self.filters * self.window.taps * self.channels

    def output_at(self, pooled: Any, pool_tap: Any) -> Any:
        (height, width), across = self.pool, self.pooled_plane[1]
        row = pooled // across * height + pool_tap // width
        return (row * across + pooled % across) * width + pool_tap % width

    def pooled_at(self, output: Any) -> tuple[Any, Any]:
        """The inverse of `output_at`."""
        (height, width), across = self.pool, self.pooled_plane[1]
        row, column = output // (across * width), output % (across * width)
        return row // height * across + column // width, row % height * width + column % width

    def places(self) -> np.ndarray:
        """For each output and tap, the input position that it sees.

        A tap in the padding sees `OUTSIDE`, and is skipped. Padding with +1 or -1 is one more place
        after the last position.
        """
        window = self.window
        rows, columns = (
            np.arange(self.pooled_plane[axis] * self.pool[axis])[:, None] * window.stride[axis]
            + np.arange(window.size[axis]) * window.dilation[axis]
            - window.before[axis]
            for axis in (0, 1)
        )
        y, x = rows[:, None, :, None], columns[None, :, None, :]
        is_inside = (y >= 0) & (y < self.plane[0]) & (x >= 0) & (x < self.plane[1])
        padding = self.positions if self.padding_value else OUTSIDE
        places = np.where(is_inside, y * self.plane[1] + x, padding)
        return places.reshape(self.outputs, window.taps).astype(np.uint32)
