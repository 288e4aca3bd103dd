"""What a kernel is given besides its tensors: its share of the work, and a place for constants."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Type
from signbit.compiler.kernels.memory import Constants, Scratch

USUAL_SAMPLES = 32  # tiles chosen for so many suit any larger batch


@dataclass(frozen=True)
class Context:
    """A kernel handles `samples` samples, of which this call does share `part` of `parts`."""

    k: Builder
    constants: Constants
    constants_start: Buffer
    samples: Any = 1
    part: Any = 0
    parts: Any = 1
    usual_samples: int = 1  # what to choose tiles for
    scratch: Scratch | None = None

    def reserve(self, element: Type, count: int) -> Buffer:
        """An array too large for the stack, with no initial value."""
        assert self.scratch
        return self.scratch.reserve(element, count)

    def constant(self, array: np.ndarray) -> Buffer:
        return self.constants_start.at(self.constants.add(array)).view(Type.of(array.dtype))

    def per_channel(self, vector: np.ndarray, strip: int) -> Buffer:
        """Constants whose last axis can be read in whole strips of channels."""
        padding = [(0, 0)] * (vector.ndim - 1) + [(0, -vector.shape[-1] % strip)]
        return self.constant(np.pad(vector, padding))

    def share(self, count: Any) -> Iterator[Any]:
        """Loop over this call's share of `range(count)`."""
        return self.k.range(count * self.part // self.parts, count * (self.part + 1) // self.parts)

    def first_share(self) -> Iterator[None]:
        """Run a loop's body in one of the calls only."""
        yield from self.k.range(self.part, 1)
