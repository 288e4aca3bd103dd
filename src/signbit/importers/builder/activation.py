"""A value that depends on the network's input, as its source sees it.

Transposes and reshapes only change the view of a tensor in the graph. Most views cancel, as those
between the layers of a channels-last model do, or end in the order of a dense layer's weights.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from signbit.errors import require
from signbit.graph import Tensor, ops
from signbit.graph.fold import Oracle
from signbit.importers.builder.core import Builder


@dataclass(frozen=True, eq=False)
class Activation:
    """One sample is `tensor.reshape(base).transpose(axes).reshape(shape)`.

    `base` leaves out axes of length 1, whose place makes no difference to the order of elements.
    """

    builder: Builder
    tensor: str
    shape: tuple[int, ...]
    base: tuple[int, ...]
    axes: tuple[int, ...]
    is_integer: bool = False  # its type in the source is one of the integer types
    name: str = ""  # of the call that last changed the view

    @staticmethod
    def of(builder: Builder, tensor: str) -> "Activation":
        """A tensor of the graph, seen as it is."""
        shape = builder.tensors[tensor].shape
        return Activation(builder, tensor, shape, *_in_order(shape))

    @property
    def type(self) -> Tensor:
        """The tensor's shape and grid in the graph, whatever the view."""
        return self.builder.tensors[self.tensor]

    @property
    def producer(self) -> ops.Op | None:
        """The op that makes the tensor, or None for the network's input."""
        node = self.builder.nodes.get(self.tensor)
        return node.op if node else None

    @property
    def operand(self) -> "Activation":
        """The producer's only input. The view is kept, which suits a pointwise producer."""
        (source,) = self.builder.nodes[self.tensor].inputs
        return replace(self, tensor=source)

    @property
    def view(self) -> tuple[object, ...]:
        """Equal for two activations whose tensors' elements appear in the same places."""
        return self.type.shape, self.shape, self.base, self.axes

    @property
    def rank(self) -> int:
        """The number of axes in the source, where the batch has one."""
        return len(self.shape) + 1

    @property
    def is_in_order(self) -> bool:
        """Whether the elements lie as the tensor has them."""
        return self.axes == tuple(range(len(self.axes)))

    def sample_axis(self, axis: int) -> int:
        """The source's number for an axis as ours, which does not count the batch."""
        require(position(axis, self.rank), "it mixes the samples of a batch")
        return axis % self.rank - 1

    # Changing the view

    def reshaped(self, shape: Sequence[int]) -> "Activation":
        """The same elements, in the same order, under another shape."""
        base, axes = _in_order(shape) if self.is_in_order else (self.base, self.axes)
        return replace(self, shape=tuple(shape), base=base, axes=axes, name=self.builder.name)

    def transposed(self, order: Sequence[int]) -> "Activation":
        """The same elements with the axes in another order."""
        if _squeezed(self.shape) != self._permuted_base:  # a reshape has merged or split them
            return self.in_order().transposed(order)
        long_axes = [axis for axis, length in enumerate(self.shape) if length > 1]
        sources = dict(zip(long_axes, self.axes, strict=True))
        axes = tuple(sources[axis] for axis in order if axis in sources)
        return replace(self, shape=tuple(self.shape[axis] for axis in order), axes=axes)

    # Changing the tensor under the view

    def in_order(self) -> "Activation":
        """The same view, of a tensor with its shape and order."""
        x = self
        if not x.is_in_order:
            tensor = x._with_shape(x.base).tensor
            x = replace(x, tensor=x.builder.rearrange(ops.Permute(x.axes), tensor, x._view_name))
        base, axes = _in_order(x.shape)
        return replace(x._with_shape(x.shape), base=base, axes=axes)

    def flat(self) -> "Activation":
        """The same view, of a tensor with one axis."""
        return self._with_shape((math.prod(self.shape),))

    def per_channel(self, *constants: np.ndarray | float) -> tuple["Activation", list[ops.Floats]]:
        """Arrange the tensor so that constants which broadcast over the view are vectors."""
        shape = np.broadcast_shapes((1,) * self.rank, *map(np.shape, constants))
        self.require_fit(shape)
        x, varying = self, [axis for axis, length in enumerate(shape[1:]) if length > 1]
        is_per_element = len(varying) > 1 or (varying and len(x.shape) == 1)
        if is_per_element:
            x, shape = x.flat(), (1, *x.shape)
        elif varying:
            x = x.along(varying[0], lambda x: x)
        x.builder.reserve([x.type.channels])
        rows = np.stack([np.broadcast_to(constant, shape).ravel() for constant in constants])
        rows = x.to_tensor(rows) if is_per_element else rows
        return x, list(np.broadcast_to(rows, (len(rows), x.type.channels)).astype(np.float32))

    def require_fit(self, shape: tuple[int, ...]) -> None:
        """Refuse a constant that would broadcast to another shape, or differ along the batch."""
        pairs = zip(reversed(shape), reversed((1, *self.shape)), strict=False)
        require(
            len(shape) <= self.rank and all(length in (1, wanted) for length, wanted in pairs),
            f"a constant of shape {shape} does not fit one sample, of shape {self.shape}",
        )

    # Adding ops

    def apply(self, op: ops.Op, *others: "Activation", name: str = "") -> "Activation":
        """An op on the samples as they are viewed."""
        tensors = [x.in_order().tensor for x in (self, *others)]
        return Activation.of(self.builder, self.builder.add(op, *tensors, name=name))

    def pointwise(self, op: ops.Op, name: str = "", oracle: Oracle | None = None) -> "Activation":
        """An op on the tensor as it lies, which keeps the view."""
        return replace(self, tensor=self.builder.add(op, self.tensor, name=name, oracle=oracle))

    def amended(self, op: ops.Op, name: str = "") -> "Activation":
        """What `op` gives in place of the pointwise op that makes this tensor."""
        return self.operand.pointwise(op, name or self.builder.names[self.tensor])

    def along(
        self, axis: int, function: Callable[..., "Activation"], *others: "Activation"
    ) -> "Activation":
        """Call `function` with `axis` as the channels, and move them back in its result."""
        order = [axis, *(other for other in range(len(self.shape)) if other != axis)]
        result = function(*(x.transposed(order).in_order() for x in (self, *others)))
        return result.transposed(np.argsort(order).tolist())

    def apply_along_rows(self, op: ops.Op, axis: int) -> "Activation":
        """An op on planes whose rows are `axis`, which is how it reaches a sample of any rank."""
        outer, inner = self.shape[:axis], self.shape[axis + 1 :]
        planes = self.reshaped((math.prod(outer), self.shape[axis], math.prod(inner))).apply(op)
        return planes.reshaped((*outer, planes.shape[1], *inner))

    # Arrays, each with a leading axis

    def to_tensor(self, samples: np.ndarray) -> np.ndarray:
        """Samples of the view, as samples of the tensor."""
        moved = samples.reshape(len(samples), *self._permuted_base)
        return moved.transpose(0, *np.argsort(self.axes) + 1).reshape(-1, *self.type.shape)

    def to_view(self, samples: np.ndarray) -> np.ndarray:
        """Samples of the tensor, as samples of the view."""
        moved = samples.reshape(len(samples), *self.base).transpose(0, *(a + 1 for a in self.axes))
        return moved.reshape(-1, *self.shape)

    @property
    def _permuted_base(self) -> tuple[int, ...]:
        return tuple(self.base[axis] for axis in self.axes)

    @property
    def _view_name(self) -> str:
        return self.name or self.builder.role("layout")

    def _with_shape(self, shape: tuple[int, ...]) -> "Activation":
        if self.type.shape == shape:
            return self
        tensor = self.builder.rearrange(ops.Reshape(shape), self.tensor, self._view_name)
        return replace(self, tensor=tensor)


def position(axis: int, rank: int) -> int:
    """An axis that may count from the end, counted from the start."""
    require(-rank <= axis < rank, f"a tensor with {rank} axes has no axis {axis}")
    return axis % rank


def _squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(length for length in shape if length > 1)


def _in_order(shape: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The base and the axes of a view that moves nothing."""
    return _squeezed(shape), tuple(range(len(_squeezed(shape))))
