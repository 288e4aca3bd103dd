"""What a kernel is given besides its tensors: its share of the work, and a place for constants."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Function, Type, Value
from signbit.compiler.codegen.ir import u8
from signbit.compiler.kernels.layout import Position
from signbit.compiler.kernels.memory import Constants, Scratch
from signbit.compiler.kernels.strips import Numbers

USUAL_SAMPLES = 32  # tiles chosen for so many suit any larger batch


@dataclass(frozen=True)
class Parameter:
    """An op's number for each channel: an array, or one value that they all have."""

    source: Buffer | Value

    def strip(self, channel: Any, width: int) -> Numbers:
        if isinstance(self.source, Buffer):
            return Numbers.load(self.source, channel, width)
        lanes = self.source.k.lanes
        return Numbers([self.source.broadcast(lanes)] * (width // lanes))

    def vector(self, channel: Any, start: int = 0) -> Value:
        """The one that begins `start` channels into a strip."""
        if isinstance(self.source, Buffer):
            return self.source.at(channel).load(start, self.source.address.k.lanes)
        return self.source.broadcast(self.source.k.lanes)


@dataclass(frozen=True)
class Context:
    """A kernel handles `samples` samples, of which this call does share `part` of `parts`.

    On a microcontroller, most kernels compute one `row` of their result in a call. Their tensors
    then start at the first row that the call reads or writes.
    """

    k: Builder
    constants: Constants
    constants_start: Buffer
    samples: Any = 1
    part: Any = 0
    parts: Any = 1
    usual_samples: int = 1  # what to choose tiles for
    scratch: Scratch | None = None
    row: Any = None
    subroutines: dict[object, Function] = field(default_factory=dict)  # by their structure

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

    def parameter(self, vector: np.ndarray, strip: int) -> Parameter:
        """The same for an op's parameter. A microcontroller stores equal numbers once."""
        if self.k.target.specializes and (vector == vector[0]).all():
            return Parameter(self.constant(vector[:1])[0])
        return Parameter(self.per_channel(vector, strip))

    def define(
        self, name: str, write: Callable[..., None], *like: Buffer | Value | Type
    ) -> Callable[..., None]:
        """Generate a subroutine, and return what generates a call of it.

        `write` gets a context and parameters `like` these. Subroutines with the same code are one,
        each caller passing its own constants.
        """
        k, constants = Builder(self.k.target, name), Constants(self.k.target)
        parameters = [
            k.buffer_parameter(x.element)
            if isinstance(x, Buffer)
            else k.parameter(x.type if isinstance(x, Value) else x)
            for x in like
        ]
        start = k.buffer_parameter(u8)
        write(Context(k, constants, start, subroutines=self.subroutines), *parameters)
        own = [self.constant(constants.joined())] if constants.size else []
        del k.function.parameters[len(like) + len(own) :]
        k.function.name += str(len(self.subroutines))
        function = self.subroutines.setdefault(k.function.structure(), k.function)

        def call(*arguments: Buffer | Value) -> None:
            values = (x.address if isinstance(x, Buffer) else x for x in (*arguments, *own))
            self.k.call(function, *values)

        return call

    def call(self, name: str, write: Callable[..., None], *arguments: Buffer | Value) -> None:
        """Generate a subroutine and a call of it."""
        self.define(name, write, *arguments)(*arguments)

    def positions(self, plane: tuple[int, int]) -> Iterator[Position]:
        """Loop over this call's positions in a result."""
        if self.row is not None:
            return (Position(0, 0, x) for x in self.k.range(plane[1]))
        indices = self.share(self.samples * plane[0] * plane[1])
        return (Position.at(index, plane) for index in indices)

    def share(self, count: Any) -> Iterator[Any]:
        """Loop over this call's share of `range(count)`."""
        return self.k.range(count * self.part // self.parts, count * (self.part + 1) // self.parts)

    def first_share(self) -> Iterator[None]:
        """Run a loop's body in one of the calls only."""
        yield from self.k.range(self.part, 1)
