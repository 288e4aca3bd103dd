"""A value that depends on the network's input, as the ONNX file sees it.

Transposes and reshapes only change the view of a tensor in the graph. Most views cancel, as those
between the layers of a channels-last model do, or end in the order of a dense layer's weights.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from signbit.errors import require
from signbit.graph import Window


@dataclass(frozen=True, eq=False)
class Step:
    """A comparison with `pivot` whose outcomes are not yet known to be bits.

    `levels` has the result below, at and above the pivot along its first axis, in the batch's
    place. Pointwise ops are folded into it, which turns Sign, Add, Sign into a plain sign.
    """

    name: str
    pivot: np.ndarray
    levels: np.ndarray


@dataclass(frozen=True, eq=False)
class Activation:
    """One sample is `tensor.reshape(base).transpose(axes).reshape(shape)`, then the `step`.

    `base` leaves out axes of length 1, whose place makes no difference to the order of elements.
    """

    tensor: str
    shape: tuple[int, ...]
    base: tuple[int, ...]
    axes: tuple[int, ...]
    step: Step | None = None
    is_integer: bool = False  # its ONNX type is one of the integer types
    name: str = ""  # of the node that last changed the view

    @staticmethod
    def of(tensor: str, shape: tuple[int, ...]) -> "Activation":
        """A tensor of the graph, seen as it is."""
        base = _squeezed(shape)
        return Activation(tensor, shape, base, tuple(range(len(base))))

    @property
    def view(self) -> tuple[object, ...]:
        """Equal for two activations that show the same elements in the same places."""
        return self.tensor, self.shape, self.base, self.axes

    @property
    def size(self) -> int:
        """The number of elements in a sample."""
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        """The number of axes in ONNX, where the batch has one."""
        return len(self.shape) + 1

    @property
    def is_in_order(self) -> bool:
        """Whether the elements lie as the tensor has them."""
        return self.axes == tuple(range(len(self.axes)))

    @property
    def _permuted_base(self) -> tuple[int, ...]:
        return tuple(self.base[axis] for axis in self.axes)

    @property
    def can_transpose(self) -> bool:
        """Whether no reshape has merged or split transposed axes."""
        return _squeezed(self.shape) == self._permuted_base

    def reshaped(self, shape: tuple[int, ...]) -> "Activation":
        """The same elements, in the same order, under another shape."""
        if not self.is_in_order:
            return replace(self, shape=shape)
        plain = Activation.of(self.tensor, shape)
        return replace(self, shape=shape, base=plain.base, axes=plain.axes)

    def transposed(self, order: Sequence[int]) -> "Activation":
        """The view with its axes in another order. It needs `can_transpose`."""
        long_axes = [axis for axis, length in enumerate(self.shape) if length > 1]
        sources = dict(zip(long_axes, self.axes, strict=True))
        axes = tuple(sources[axis] for axis in order if axis in sources)
        return replace(self, shape=tuple(self.shape[axis] for axis in order), axes=axes)

    def in_tensor_order(self, rows: np.ndarray) -> np.ndarray:
        """Rows with a value for each element of the view, reordered to match the tensor."""
        inverse = np.argsort(self.axes) + 1
        moved = rows.reshape(len(rows), *self._permuted_base).transpose(0, *inverse)
        return moved.reshape(len(rows), self.size)


@dataclass(frozen=True)
class Bordered:
    """An activation padded with minus infinity, which only a max pool can take."""

    inner: Activation
    border: Window


@dataclass(frozen=True)
class Ranking:
    """The best classes by `scores`. It can only be the model's output."""

    scores: Activation


Value = np.ndarray | Activation | Bordered | Ranking


def require_fit(shape: tuple[int, ...], x: Activation) -> None:
    """Refuse a constant that would broadcast `x` to another shape, or differ along the batch."""
    pairs = zip(reversed(shape), reversed((1, *x.shape)), strict=False)
    require(
        len(shape) <= x.rank and all(length in (1, wanted) for length, wanted in pairs),
        f"a constant of shape {shape} does not fit a sample of shape {x.shape}",
    )


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length > 1)
