"""What the builder writes and the emitters read: typed instructions in nested blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np


class Type(NamedTuple):
    """A scalar, or a vector of `lanes` scalars."""

    kind: Literal["int", "uint", "float", "bool", "pointer"]
    bits: int
    lanes: int = 1

    def vector(self, lanes: int) -> "Type":
        return self if lanes == self.lanes else Type(self.kind, self.bits, lanes)

    @property
    def scalar(self) -> "Type":
        return self.vector(1)

    @property
    def bytes(self) -> int:
        return self.bits * self.lanes // 8

    @staticmethod
    def of(dtype: np.dtype) -> "Type":
        return {"i": i32, "u": u32, "f": f32}[dtype.kind].with_bits(8 * dtype.itemsize)

    def with_bits(self, bits: int) -> "Type":
        return Type(self.kind, bits, self.lanes)


i8, i16, i32 = (Type("int", bits) for bits in (8, 16, 32))
u8, u16, u32, u64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
f32, f64 = Type("float", 32), Type("float", 64)
boolean = Type("bool", 1)
pointer = Type("pointer", 0)

_CONTROL = ("for", "if", "call")  # whose details change no result


class Term(NamedTuple):
    """An instruction's operand or result: a name, or a constant (one for all lanes, or a tuple)."""

    type: Type
    name: str | None = None
    constant: Any = None


@dataclass
class Instruction:
    """`result = op(*operands)`. The ops "for", "forever" and "if" have a body.

    The `detail` of a "for" or an "if" may say how often its body usually runs, and that of a "call"
    is the function, if it is known.
    """

    op: str
    result: Term | None
    operands: tuple[Term, ...]
    detail: Any = None
    body: list["Instruction"] = field(default_factory=list)


@dataclass
class Function:
    """A function with no result. Only exported ones can be called from outside their module."""

    name: str
    parameters: list[Term] = field(default_factory=list)
    body: list[Instruction] = field(default_factory=list)
    exported: bool = False

    def structure(self) -> tuple[object, ...]:
        """Equal for functions that differ in name alone."""
        return *self.parameters, _structure(self.body)


def within(block: Sequence[Instruction]) -> Iterator[Instruction]:
    """A block's instructions, and those of the blocks in it."""
    for instruction in block:
        yield instruction
        yield from within(instruction.body)


def _structure(block: list[Instruction]) -> tuple[object, ...]:
    return tuple(
        (x.op, x.result, x.operands, _structure(x.body), None if x.op in _CONTROL else x.detail)
        for x in block
    )
