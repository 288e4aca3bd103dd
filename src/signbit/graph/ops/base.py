"""What every op declares about itself, so that no pass or back end needs a list of ops."""

from dataclasses import dataclass, field, fields
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from signbit.errors import require
from signbit.graph.tensor import Tensor

Floats = NDArray[np.float32]
Bools = NDArray[np.bool_]

OPS: dict[str, type["Op"]] = {}


@dataclass(frozen=True, eq=False)
class Op:
    """An op's fields are all that the model file stores of it. It takes inputs on any grid.

    The values in a `learned` op change in training. They decide neither a grid nor how a graph
    folds, so that a network has the same structure, and the same code, after more training.
    """

    learned: bool = field(default=False, kw_only=True)

    arity: ClassVar[int | None] = 1  # None for any number of inputs
    is_pointwise: ClassVar[bool] = False  # an element depends on the same element of each input
    only_moves: ClassVar[bool] = False  # each element is one of its inputs' elements

    def __init_subclass__(cls, in_files: bool = True) -> None:
        """An op that only the compiler makes is not `in_files`."""
        if in_files:
            OPS[cls.__name__] = cls

    def infer(self, *inputs: Tensor) -> Tensor:
        """Check the op against its inputs, and give the result's type."""
        return Tensor(inputs[0].shape)

    def parameters(self) -> dict[str, np.ndarray]:
        """The values that kernels read from memory, in the order of their fields."""
        return {name: x for name, x in self._values().items() if isinstance(x, np.ndarray)}

    def _values(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def structure(self) -> tuple[object, ...]:
        """All that generated code depends on: its settings, and its parameters' shapes."""
        forms = {name: (array.shape, array.dtype) for name, array in self.parameters().items()}
        return type(self), *sorted((self._values() | forms | {"learned": None}).items())

    def multiply_adds(self, result: Tensor) -> int:
        """For one sample. An element of a pool's window counts as one."""
        return 0

    @property
    def is_monotone(self) -> bool:
        """Whether it is a function of one value that rises, falls or is level in each channel."""
        return False

    def is_exact(self, *inputs: Tensor) -> bool:
        """Whether every engine gets the same result. A real sum depends on its terms' order."""
        return True

    @property
    def gain(self) -> float:
        """The most that it multiplies a small change of an input by."""
        return 1

    def gain_at(self, *inputs: Floats) -> float:
        """The same near these inputs, for an op whose `gain` has no bound."""
        return self.gain


def require_floats(**arrays: np.ndarray) -> None:
    for name, array in arrays.items():
        is_finite = array.dtype == np.float32 and np.isfinite(array).all()
        require(is_finite, f"{name} must be finite float32")
