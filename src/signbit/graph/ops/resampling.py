"""Ops that pick, repeat or blend a sample's elements. Each takes up to three axes."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from signbit.errors import require
from signbit.graph.limits import MAX_INDICES, require_within
from signbit.graph.ops.base import Op
from signbit.graph.tensor import Tensor

Alignment = Literal["half_pixel", "align_corners", "asymmetric"]


@dataclass(frozen=True, eq=False)
class Gather(Op):
    """The elements at some `indices` along each axis. None keeps an axis whole.

    It is a slice, a crop, a repeat, a channel shuffle, nearest upsampling or a reflected border.
    """

    indices: tuple[tuple[int, ...] | None, ...]

    only_moves = True

    @staticmethod
    def of(indices: list[np.ndarray], shape: tuple[int, ...]) -> "Gather":
        """The op for a tensor of `shape`, with None for each axis that stays as it is."""
        pairs = zip(indices, shape, strict=True)
        return Gather(
            tuple(None if np.array_equal(x, np.arange(n)) else tuple(x.tolist()) for x, n in pairs)
        )

    def arrays(self, shape: tuple[int, ...]) -> list[np.ndarray]:
        """The indices along every axis of an input of `shape`."""
        pairs = zip(self.indices, shape, strict=True)
        return [np.arange(length) if x is None else np.array(x) for x, length in pairs]

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        require(len(self.indices) == len(x.shape) <= 3, f"its indices do not fit shape {x.shape}")
        shape = list(x.shape)
        for axis, indices in enumerate(self.indices):
            if indices is not None:
                require_within(len(indices), MAX_INDICES, "indices along an axis")
                require(
                    indices and min(indices) >= 0 and max(indices) < shape[axis],
                    f"it must pick some of the {shape[axis]} places along axis {axis}",
                )
                shape[axis] = len(indices)
        return replace(x, shape=tuple(shape))


@dataclass(frozen=True, eq=False)
class DepthToSpace(Op):
    """Each position becomes a `block` of them, which take equal runs of its channels row by row."""

    block: tuple[int, int]

    only_moves = True

    @property
    def places(self) -> int:
        """The positions in a block."""
        return self.block[0] * self.block[1]

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        require(
            min(self.block) >= 1 and x.channels % self.places == 0,
            f"{x.channels} channels do not fill blocks of {self.block}",
        )
        plane = x.plane[0] * self.block[0], x.plane[1] * self.block[1]
        return replace(x, shape=_shape(x, x.channels // self.places, plane))


@dataclass(frozen=True, eq=False)
class Resize(Op):
    """Bilinear interpolation to a plane of `size`. Places past an edge take the edge's value.

    `scales` are the factors that the source was given, if `size` is only their rounded result.
    """

    size: tuple[int, int]
    alignment: Alignment = "half_pixel"
    scales: tuple[float, float] | None = None

    def infer(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        require_within(max(self.size), MAX_INDICES, "positions along an axis")
        for length, count, scale in zip(x.plane, self.size, self.scales or (), strict=False):
            require(
                scale > 0 and abs(length * scale - count) <= 1,
                f"a scale of {scale} does not turn {length} positions into {count}",
            )
        return Tensor(_shape(x, x.channels, self.size))

    def is_exact(self, *inputs: Tensor) -> bool:
        return False

    def neighbours(self, axis: int, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each place along an axis: the input's two nearest, and the second one's weight."""
        scale = self.scales[axis] if self.scales else None
        places = source_places(length, self.size[axis], self.alignment, scale).clip(0, length - 1)
        first = places.astype(np.int64)
        return first, np.minimum(first + 1, length - 1), (places - first).astype(np.float32)


def source_places(length: int, count: int, alignment: Alignment, scale: float | None) -> np.ndarray:
    """Where each of `count` positions lies among the `length` that they are resized from."""
    positions = np.arange(count)
    if alignment == "align_corners":
        return positions * (length - 1) / max(count - 1, 1)
    shift = 0.5 if alignment == "half_pixel" else 0
    return ((positions + shift) / scale if scale else (positions + shift) * length / count) - shift


def _shape(x: Tensor, channels: int, plane: tuple[int, int]) -> tuple[int, ...]:
    """A result with as many axes as `x`."""
    missing = 3 - len(x.shape)
    require(
        missing >= 0 and all(length == 1 for length in plane[:missing]),
        f"an input of shape {x.shape} cannot become a plane of {plane}",
    )
    return (channels, *plane[missing:])
