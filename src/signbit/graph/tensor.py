"""What flows along a graph's edges, and the windows that slide over it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from signbit.errors import require
from signbit.graph.grid import Grid
from signbit.graph.limits import MAX_ELEMENTS, MAX_EXACT, MAX_RANK, MAX_WINDOW, require_within


@dataclass(frozen=True)
class Tensor:
    """The type of one sample's activation: channels first, with no batch axis."""

    shape: tuple[int, ...]
    grid: Grid | None = None  # None for real values. Float32 holds every level exactly.

    def __post_init__(self) -> None:
        require(
            1 <= len(self.shape) <= MAX_RANK and min(self.shape) >= 1,
            f"a sample must have 1 to {MAX_RANK} axes, none empty, but has shape {self.shape}",
        )
        require_within(self.size, MAX_ELEMENTS, "elements a sample", f"shape {self.shape}")

    @staticmethod
    def of_sums(shape: tuple[int, ...], grid: Grid | None) -> "Tensor":
        """Results that stay on their grid only if float32 can hold them."""
        return Tensor(shape, grid if grid and grid.bound <= MAX_EXACT else None)

    @property
    def is_whole(self) -> bool:
        """Whether it has a grid."""
        return self.grid is not None

    def is_within(self, grid: Grid) -> bool:
        """Whether every value that it can hold is a level of `grid`."""
        return self.grid is not None and self.grid.is_within(grid)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        """The length of the first axis."""
        return self.shape[0]

    @property
    def plane(self) -> tuple[int, int]:
        """Height and width. A series is one row, and a feature vector one position."""
        positions = self.shape[1:] or (1,)
        return math.prod(positions[:-1]), positions[-1]


@dataclass(frozen=True)
class Window:
    """Where a convolution or pool looks. Each pair is (vertical, horizontal)."""

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)  # padding at the top and left
    after: tuple[int, int] = (0, 0)  # padding at the bottom and right

    def __post_init__(self) -> None:
        steps, padding = self.size + self.stride + self.dilation, self.before + self.after
        require(
            min(steps) >= 1 and min(padding) >= 0 and max(steps + padding) <= MAX_WINDOW,
            f"{self} needs sizes and steps from 1, and padding from 0, up to {MAX_WINDOW:,}",
        )

    @staticmethod
    def of(
        size: Sequence[int],
        stride: Sequence[int],
        dilation: Sequence[int],
        before: Sequence[int],
        after: Sequence[int],
    ) -> "Window":
        """The window over one axis or over two."""
        steps = (as_pair(sizes, 1) for sizes in (size, stride, dilation))
        return Window(*steps, *(as_pair(sizes, 0) for sizes in (before, after)))

    @property
    def taps(self) -> int:
        """The number of places in the window."""
        return self.size[0] * self.size[1]

    @property
    def is_padded(self) -> bool:
        """Whether any edge has padding."""
        return any(self.before + self.after)

    @property
    def edges(self) -> tuple[int, int, int, int]:
        """The padding at the left, right, top and bottom, which is torch's order."""
        return self.before[1], self.after[1], self.before[0], self.after[0]

    def with_border(self, before: tuple[int, int], after: tuple[int, int]) -> "Window":
        """The window with this much more padding."""
        return replace(
            self,
            before=(self.before[0] + before[0], self.before[1] + before[1]),
            after=(self.after[0] + after[0], self.after[1] + after[1]),
        )

    def padded_same(self, plane: Sequence[int] = (1, 1)) -> "Window":
        """With just enough padding for a result at each stride, and any odd position at the end.

        The input's `plane` matters only to a stride above 1.
        """
        totals = [max(0, self.span(a) - 1 - (plane[a] - 1) % self.stride[a]) for a in (0, 1)]
        before, after = [n // 2 for n in totals], [n - n // 2 for n in totals]
        return Window.of(self.size, self.stride, self.dilation, before, after)

    def span(self, axis: int) -> int:
        """The length of input that the window covers along an axis."""
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def count(self, axis: int, length: int) -> int:
        """How many times the window fits along an axis of the input."""
        padded = self.before[axis] + length + self.after[axis]
        return (padded - self.span(axis)) // self.stride[axis] + 1

    def output_plane(self, plane: Sequence[int]) -> tuple[int, int]:
        """How many times it fits down and across an input of this height and width."""
        return self.count(0, plane[0]), self.count(1, plane[1])

    def output_shape(self, x: Tensor, channels: int) -> tuple[int, ...]:
        """The result of sliding over `x`, which has as many axes as `x`."""
        require(len(x.shape) <= 3, f"a window slides over two axes at most, not over {x.shape}")
        padded = [sum(parts) for parts in zip(self.before, x.plane, self.after, strict=True)]
        elements = x.channels * math.prod(padded)
        require_within(elements, MAX_ELEMENTS, "elements a sample", f"{x.shape} with its padding")
        plane = self.output_plane(x.plane)
        missing = 3 - len(x.shape)
        require(
            min(plane) >= 1 and all(length == 1 for length in plane[:missing]),
            f"a window of size {self.size} does not fit an input of shape {x.shape}",
        )
        return (channels, *plane[missing:])


def as_pair(sizes: Sequence[int], missing: int) -> tuple[int, int]:
    """Sizes as (vertical, horizontal). A series is one row, so it has only the second."""
    padded = (missing, missing, *sizes)
    return padded[-2], padded[-1]
