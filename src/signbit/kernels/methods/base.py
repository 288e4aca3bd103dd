"""What every method of multiplying provides."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from signbit.codegen import Buffer, Target, Value
from signbit.graph import Window
from signbit.kernels.context import Context
from signbit.kernels.geometry import Geometry
from signbit.kernels.layout import Layout, strip_width
from signbit.sizes import ceil_div


class Method(ABC):
    """An inner loop, together with the order in which it wants its weights."""

    name: ClassVar[str]
    counts_mismatches: ClassVar[bool] = False  # else its totals are sums of products
    step: ClassVar[int] = 1
    # A staged method does all the filters of a position at once, into scratch memory. Its `totals`
    # is then given that memory in place of a corner.
    is_staged: ClassVar[bool] = False

    def __init__(
        self, target: Target, source: Layout, window: Window, filters: int, groups: int = 1
    ) -> None:
        self.target = target
        self.most_rows, vectors = self.tile()
        width = self.block_width(filters, groups, vectors)
        self.geometry = Geometry(source, window, filters, groups, width, self.step)

    def tile(self) -> tuple[int, int]:
        """The most positions, and vectors of filters, whose totals fit in the registers."""
        if self.target.lanes == 1:
            return 2, 4
        return (6, 4) if self.target.registers >= 32 else (6, 2)

    def block_width(self, filters: int, groups: int, most_vectors: int) -> int:
        # A block that reaches into several groups must read the inputs of them all.
        return strip_width(self.target, filters // groups, most_vectors)

    def tile_rows(self, positions: int) -> int:
        """The tile height that covers `positions` soonest, if loading weights costs half a row."""
        heights = range(1, self.most_rows + 1)
        return min(heights, key=lambda rows: ceil_div(positions, rows) * (2 * rows + 1))

    @property
    def vectors(self) -> int:
        return self.geometry.width // self.target.lanes

    @abstractmethod
    def pack(self, weights: np.ndarray) -> np.ndarray:
        """A `Conv`'s weights in the order and the type that `totals` reads."""

    @abstractmethod
    def totals(
        self, context: Context, corners: list[Buffer], weights: Buffer, block: Any
    ) -> list[list[Value]]:
        """For the window at each corner, a strip of totals over the filters of one block."""

    @staticmethod
    def scratch_words(fan_in: int, filters: int, pooled: int) -> int:
        """The working memory that it needs, if `pooled` positions are pooled."""
        return 0

    def stage(self, scratch: Buffer, corner: Buffer, weights: Buffer, slot: Any) -> None:
        """Compute the window at a corner into one of the `pooled` slots."""
        raise NotImplementedError

    def staged(self, scratch: Buffer, slot: Any) -> Buffer:
        """Where a slot lies."""
        raise NotImplementedError

    def in_group(self, context: Context, corners: list[Buffer], block: Any) -> list[Buffer]:
        """The corners, moved on to the first channel that the block reads."""
        if not self.geometry.starts.any():
            return corners
        start = context.constant(self.geometry.starts)[block].to(context.k.index)
        return [corner.at(start) for corner in corners]


def as_numbers(weights: np.ndarray, dtype: type) -> np.ndarray:
    return np.where(weights, dtype(1), dtype(-1)) if weights.dtype == np.bool_ else weights
