"""What every method of multiplying provides."""

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Target, Type, Value, estimate
from signbit.compiler.codegen.ir import u8
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.geometry import Geometry
from signbit.compiler.kernels.layout import Layout, Storage, strip_width
from signbit.compiler.kernels.memory import Constants
from signbit.graph import BIT, Grid, Tensor, Window, ops
from signbit.sizes import ceil_div

_TILE_OVERHEAD = 1.3  # finding a tile's windows again for each block, and its longer code
CACHED_WEIGHTS = 2**16  # so many stay in the second-level cache, even as floats


@dataclass(frozen=True)
class ConvShape:
    """All that the choice of a layer's method depends on."""

    source: Tensor
    window: Window
    filters: int
    groups: int = 1
    weights: Grid | None = None
    is_whole: bool = False  # its sums
    samples: int = 1
    pool: tuple[int, int] = (1, 1)  # a max-pool's window, if one is fused into it
    total_bits: int = 32  # of a sum over bytes; fewer only where code may depend on the weights
    gives_signs: bool = False  # nothing else is made of its sums

    @property
    def pooled(self) -> int:
        return math.prod(self.pool)

    @property
    def fan_in(self) -> int:
        return self.source.channels // self.groups * self.window.taps

    @property
    def positions(self) -> int:
        """Of the sums, in all the samples."""
        return self.samples * math.prod(self.window.output_plane(self.source.plane))

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.filters == self.source.channels > 1

    def blank(self) -> ops.Conv:
        """A layer of this shape, with no weights to speak of."""
        size = self.filters, self.source.channels // self.groups, *self.window.size
        weights = np.zeros(size, np.uint8 if self.weights else np.float32)
        return ops.Conv(weights, self.window, self.groups, grid=self.weights)

    def multiplies(self, inputs: Grid, weights: Grid) -> bool:
        """Whether its operands lie within these grids, and its sums are whole."""
        has_weights = self.weights is not None and self.weights.is_within(weights)
        # A constant +1 or -1 lies within the grid of bits, but is not stored as bits.
        has_inputs = self.source.grid == BIT if inputs == BIT else self.source.is_within(inputs)
        return self.is_whole and has_weights and has_inputs


class Method(ABC):
    """An inner loop, together with the order in which it wants its weights."""

    name: ClassVar[str]
    step: ClassVar[int] = 1

    def __init__(self, target: Target, shape: ConvShape, source: Layout | None = None) -> None:
        """`source` is the input's layout, once all its readers have settled its border."""
        self.target, self.shape = target, shape
        self.most_rows, vectors = self.tile()
        source = source or Layout(self.storage(), shape.source.channels, shape.source.plane)
        width = self.block_width(vectors)
        self.geometry = Geometry(
            source, shape.window, shape.filters, shape.groups, width, self.step
        )

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        """Whether it can run a layer with these grids and this geometry. Subclasses narrow this."""
        return True

    def instructions(self) -> float:
        """About how many one step of the walk takes, for one vector of filters at one position."""
        raise NotImplementedError  # by a method that only microcontrollers use

    def cost(self) -> float:
        """About how many instructions the layer takes, for all its samples.

        A microcontroller's are counted in the code that the method generates.
        """
        if self.target.is_microcontroller:
            return self.shape.positions * _counted(type(self), self.target, self.shape)
        steps = self.shape.positions * self.steps
        return steps * self.geometry.blocks * self.vectors * self.instructions()

    def trial(self, context: Context, memory: Buffer) -> float:
        """Generate every filter's totals at a few positions, and return how many they count as."""
        rows = math.gcd(self.geometry.plane[1] // self.shape.pool[1], self.most_rows)
        weights = memory.view(Type.of(self.pack(self.shape.blank()).dtype))
        corners = [memory.view(self.storage().element)] * rows
        for block in context.k.range(self.geometry.blocks):
            self.totals(context, corners, weights, block)
        return rows / _TILE_OVERHEAD

    @property
    def steps(self) -> int:
        """In its walk over one window."""
        return self.geometry.steps

    def storage(self) -> Storage:
        """How it wants its input stored."""
        return Storage.of(self.shape.source)

    @property
    def code_bits(self) -> int:
        """The planes in which it wants codes, if it takes them as bits."""
        return 0

    def tile(self) -> tuple[int, int]:
        """The most positions, and vectors of filters, whose totals fit in the registers."""
        if self.target.lanes == 1:
            return 2, 4
        return (6, 4) if self.target.registers >= 32 else (6, 2)

    def block_width(self, most_vectors: int) -> int:
        # A block that reaches into several groups must read the inputs of them all.
        return strip_width(self.target, self.shape.filters // self.shape.groups, most_vectors)

    def tile_rows(self, positions: int) -> int:
        """The tile height that covers `positions` soonest, if loading weights costs half a row."""
        heights = range(1, self.most_rows + 1)
        return min(heights, key=lambda rows: ceil_div(positions, rows) * (2 * rows + 1))

    @property
    def vectors(self) -> int:
        return self.geometry.width // self.target.lanes

    @abstractmethod
    def pack(self, op: ops.Conv) -> np.ndarray:
        """The weights in the order and the type that `totals` reads."""

    def scaling(self, op: ops.Conv) -> tuple[int, Any]:
        """A scale, and an offset for each filter, that turn totals into sums of products."""
        return 1, 0

    def totals(
        self, context: Context, corners: list[Buffer], weights: Buffer, block: Any
    ) -> list[list[Value]]:
        """For the window at each corner, a strip of totals over the filters of one block."""
        raise NotImplementedError  # by a staged method

    @property
    def scratch_words(self) -> int:
        return 0

    def in_group(self, context: Context, corners: list[Buffer], block: Any) -> list[Buffer]:
        """The corners, moved on to the first channel that the block reads."""
        if not self.geometry.starts.any():
            return corners
        start = context.constant(self.geometry.starts)[block].to(context.k.index)
        return [corner.at(start) for corner in corners]


class BinaryMethod(Method):
    """Bits times bits. Its totals count the mismatches."""

    @classmethod
    def accepts(cls, target: Target, shape: ConvShape) -> bool:
        return shape.multiplies(BIT, BIT)

    def scaling(self, op: ops.Conv) -> tuple[int, Any]:
        return -2, op.fan_in


@functools.lru_cache(maxsize=1024)
def _counted(method: type[Method], target: Target, shape: ConvShape) -> float:
    """The instructions for one position."""
    k = Builder(target, "trial")
    memory = k.buffer_parameter(u8)
    positions = method(target, shape).trial(Context(k, Constants(target), memory), memory)
    return estimate.instructions(k.function, target) / positions
