"""Writing a function as ordinary Python: `k.range` emits a loop, and a Python loop unrolls.

    k = Builder(target, "double")
    data, count = k.buffer_parameter(f32), k.parameter(k.index)
    for i in k.range(count):
        data[i] = data[i] * 2

Python numbers and scalars take the type and the lanes of what they are combined with. Nothing else
converts by itself. Integers wrap.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from signbit.compiler.codegen.ir import (
    Function,
    Instruction,
    Term,
    Type,
    boolean,
    pointer,
    u32,
    u64,
)
from signbit.compiler.codegen.targets import Target

Operand: TypeAlias = "Value | int | float"
_Operator = Callable[["Value", Operand], "Value"]
_COMPARISONS = ("lt", "le", "eq", "ne")
_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "mul": 1, "div": 1}


def _operator(op: str, swapped: bool = False) -> _Operator:
    def apply(self: "Value", other: Operand) -> "Value":
        return self.k.binary(op, other, self) if swapped else self.k.binary(op, self, other)

    return apply


class Value:
    """A scalar or a vector in the function being built."""

    def __init__(self, k: "Builder", term: Term) -> None:
        self.k, self.type, self._term = k, term.type, term

    @property
    def term(self) -> Term:
        return self._term

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __floordiv__ = __truediv__ = _operator("div")
    __rtruediv__ = _operator("div", swapped=True)
    __mod__ = _operator("rem")
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swapped=True)
    __rshift__ = _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    equals, differs = _operator("eq"), _operator("ne")

    def __invert__(self) -> "Value":
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known while generating; use k.when or k.select")

    def __getitem__(self, lane: int) -> "Value":
        if self.type.lanes == 1:
            return self
        return self.k.emit("lane", self.type.scalar, self, detail=lane)

    def to(self, element: Type) -> "Value":
        """Each lane's number in another type. Floats are cut toward zero."""
        type = element.vector(self.type.lanes)
        return self if type == self.type else self.k.emit("convert", type, self)

    def view(self, element: Type) -> "Value":
        """The same bits as lanes of another type."""
        type = element.vector(self.type.bytes * 8 // element.bits)
        return self if type == self.type else self.k.emit("view", type, self)

    def broadcast(self, lanes: int) -> "Value":
        if lanes == self.type.lanes:
            return self
        assert self.type.lanes == 1
        return self.k.emit("broadcast", self.type.vector(lanes), self)

    def shuffle(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """The given lanes of this vector followed by `other`."""
        if self.type.lanes == 1 or len(lanes) == 1:
            both = [self] if other is None else [self, other]
            size = self.type.lanes
            return self.k.vector([both[lane // size][lane % size] for lane in lanes])
        second = self if other is None else other
        return self.k.emit(
            "shuffle", self.type.vector(len(lanes)), self, second, detail=tuple(lanes)
        )


class Variable(Value):
    """A value that can change, and so outlive a loop's turn. Each use reads it afresh."""

    def __init__(self, k: "Builder", initial: Value) -> None:
        super().__init__(k, k.emit("variable", initial.type).term)
        self.set(initial)

    @property
    def term(self) -> Term:
        return self.get().term

    def get(self) -> Value:
        return self.k.emit("get", self.type, self._term)

    def set(self, value: Operand) -> None:
        self.k.do("set", self._term, self.k.typed(value, self.type))

    def __iadd__(self, other: Operand) -> "Variable":
        self.set(self + other)
        return self


@dataclass(frozen=True)
class Buffer:
    """Memory seen as an array of one element type. It needs only the element's alignment."""

    address: Value
    element: Type

    def at(self, index: Operand) -> "Buffer":
        """The buffer that starts `index` elements further on."""
        k = self.address.k
        if isinstance(index, int) and index == 0:
            return self
        offset = k.typed(index, k.index)
        return Buffer(
            k.emit("offset", pointer, self.address, offset, detail=self.element), self.element
        )

    def along(self, counter: Operand, stride: int) -> "Buffer":
        """`at(counter * stride)`, in a loop from 0 with known bounds, for a buffer from outside it.

        It is one register that moves on with each turn. Left to itself, LLVM takes several.
        """
        if not isinstance(counter, Value):
            return self.at(counter * stride)
        detail = self.element, stride
        address = counter.k.emit("along", pointer, self.address, counter, detail=detail)
        return Buffer(address, self.element)

    def words(self, count: int) -> Iterator[Value]:
        """The first words, each loaded when it is asked for, or in pairs if the chip can."""
        k = self.address.k
        paired = count - count % 2 if "load_pair" in k.target.special else 0
        for index in range(0, paired, 2):
            both = k.special("load_pair", u64, self.at(index).address)
            yield from (both.to(u32), (both >> 32).to(u32))
        yield from (self[index] for index in range(paired, count))

    def view(self, element: Type) -> "Buffer":
        return Buffer(self.address, element)

    def load(self, index: Operand, lanes: int) -> Value:
        """A vector of the elements from `index` on."""
        return self.address.k.emit("load", self.element.vector(lanes), self.at(index).address)

    def __getitem__(self, index: Operand) -> Value:
        return self.load(index, 1)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        """Store a scalar, or a vector's lanes from `index` on."""
        k = self.address.k
        lanes = value.type.lanes if isinstance(value, Value) else 1
        k.do("store", self.at(index).address, k.typed(value, self.element.vector(lanes)))


class Builder:
    """Collects the instructions of one function."""

    def __init__(self, target: Target, name: str, exported: bool = False) -> None:
        self.target, self.lanes = target, target.lanes
        self.index = u32.with_bits(target.pointer_bits)
        self.function = Function(name, exported=exported)
        self._block = self.function.body
        self._names = (f"v{number}" for number in itertools.count())

    # Values

    def parameter(self, type: Type) -> Value:
        self.function.parameters.append(Term(type, next(self._names)))
        return Value(self, self.function.parameters[-1])

    def buffer_parameter(self, element: Type) -> Buffer:
        return Buffer(self.parameter(pointer), element)

    def constant(self, number: float | tuple[float, ...], type: Type) -> Value:
        """One number in every lane, or a tuple with a number for each."""
        if isinstance(number, tuple) and type.lanes == 1:
            (number,) = number
        return Value(self, Term(type, constant=number))

    def typed(self, operand: Operand, type: Type) -> Value:
        """A number or a value of this element type, with the lanes of `type`."""
        if not isinstance(operand, Value):
            return self.constant(operand, type)
        if operand.type == type:
            return operand
        assert operand.type.scalar == type.scalar, f"{operand.type} where {type} is needed"
        return operand.broadcast(type.lanes)

    def variable(self, initial: Operand, type: Type | None = None) -> Variable:
        return Variable(self, self.typed(initial, type or _common_type(initial)))

    def on_stack(self, element: Type, count: int) -> Buffer:
        """An array on the stack, with no initial value."""
        return Buffer(self.emit("stack", pointer, detail=element.vector(count)), element)

    def vector(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        return self.emit("vector", scalars[0].type.vector(len(scalars)), *scalars)

    # Arithmetic

    def binary(self, op: str, a: Operand, b: Operand) -> Value:
        type = _common_type(a, b)
        if isinstance(a, Value) and isinstance(b, int) and _NEUTRAL.get(op) == b:
            return a.get() if isinstance(a, Variable) else a
        result = boolean.vector(type.lanes) if op in _COMPARISONS else type
        return self.emit(op, result, self.typed(a, type), self.typed(b, type))

    def select(
        self, condition: Value, a: Operand, b: Operand, element: Type | None = None
    ) -> Value:
        """`a` in the lanes where `condition` holds, else `b`. Two numbers need an `element`."""
        type = element or _common_type(a, b)
        type = type.vector(max(type.lanes, condition.type.lanes))
        return self.emit("select", type, condition, self.typed(a, type), self.typed(b, type))

    def min(self, a: Any, b: Any) -> Any:
        known = not isinstance(a, Value) and not isinstance(b, Value)
        return min(a, b) if known else self.select(a < b, a, b)

    def max(self, a: Any, b: Any) -> Any:
        known = not isinstance(a, Value) and not isinstance(b, Value)
        return max(a, b) if known else self.select(a > b, a, b)

    def multiply_add(self, a: Operand, b: Operand, c: Operand) -> Value:
        """`a * b + c`. Floats round once or twice, whichever is faster on the target."""
        type = _common_type(a, b, c)
        if type.kind != "float":
            return self.typed(a, type) * b + c
        return self.emit("multiply_add", type, *(self.typed(x, type) for x in (a, b, c)))

    def multiply_high(self, a: Value, b: Value) -> Value:
        """The upper 32 bits of the product of two int32."""
        if self.target.has_long_multiply:
            type = _common_type(a, b)
            return self.emit("multiply_high", type, self.typed(a, type), self.typed(b, type))
        (a_high, a_low), (b_high, b_low) = ((x >> 16, x & 0xFFFF) for x in (a, b))
        middle = a_high * b_low + ((a_low * b_low).view(u32) >> 16).view(a.type)
        return a_high * b_high + (middle >> 16) + (a_low * b_high + (middle & 0xFFFF) >> 16)

    def any(self, mask: Value) -> Value:
        """Whether any lane is true."""
        return mask if mask.type.lanes == 1 else self.mask_to_bits(mask).differs(0)

    def sqrt(self, x: Value) -> Value:
        return self.emit("sqrt", x.type, x)

    def popcount(self, x: Value) -> Value:
        return self.emit("popcount", x.type, x)

    def mask_to_bits(self, mask: Value) -> Value:
        """A u32 with bit i set where lane i is true."""
        return mask.to(u32) if mask.type.lanes == 1 else self.emit("mask_to_bits", u32, mask)

    def bits_to_mask(self, word: Value, lanes: int) -> Value:
        """The low bits of a u32 as a vector of truths."""
        if lanes == 1:
            return (word & 1).differs(0)
        return self.emit("bits_to_mask", boolean.vector(lanes), word)

    def special(self, name: str, type: Type, *operands: Value) -> Value:
        """One of the instructions that `Target.special` lists."""
        assert name in self.target.special
        return self.emit(name, type, *operands)

    # Control

    def range(self, *bounds: Operand, usual: float | None = None) -> Iterator[Any]:
        """A loop, with `range`'s arguments. One known to turn once or never leaves no trace.

        `usual` tells an estimate how often it turns, where the bounds do not.
        """
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield from range(start, stop, step)  # type: ignore[arg-type]
            return
        operands = (self.typed(x, self.index) for x in (start, stop, step))
        counter = self.emit("for", self.index, *operands, detail=usual)
        with self._inside():
            yield counter

    def in_turns(self, count: int, most: int) -> Iterator[tuple[Any, int]]:
        """Loop over `count` items, `most` at a time and then the rest: the first, and how many."""
        rest = count % most
        for first in self.range(0, count - rest, most):
            yield first, most
        if rest:
            yield count - rest, rest

    @contextmanager
    def when(self, condition: Value, chance: float | None = None) -> Iterator[None]:
        """A body that runs only if `condition` holds, as it does by about this `chance`."""
        self.do("if", condition, detail=chance)
        with self._inside():
            yield

    @contextmanager
    def forever(self) -> Iterator[None]:
        """A loop that only `leave_if` ends."""
        self.do("forever")
        with self._inside():
            yield

    def leave_if(self, condition: Value) -> None:
        with self.when(condition):
            self.do("leave")

    def call(self, callee: Function | Value, *arguments: Operand) -> None:
        """Call a function of the same module, or one at an address. Numbers go as indices."""
        values = [x if isinstance(x, Value) else self.constant(x, self.index) for x in arguments]
        if isinstance(callee, Function):
            self.do("call", self.address_of(callee), *values, detail=callee)
        else:
            self.do("call", callee, *values)

    def hidden(self, x: Value) -> Value:
        """The same scalar, opaque to LLVM, so that its arithmetic is not merged with later ops."""
        return self.emit("hidden", x.type, x)

    def address_of(self, function: Function) -> Value:
        return self.constant(function.name, pointer)  # type: ignore[arg-type]

    # Caches and threads. Only the LLVM emitter has these. Atomics are sequentially consistent.

    def prefetch(self, memory: Buffer) -> None:
        """Start to bring a cache line in. It may lie past the end of its array."""
        self.do("prefetch", memory.address)

    def atomic_load(self, cell: Buffer) -> Value:
        return self.emit("atomic_load", cell.element, cell.address)

    def atomic_store(self, cell: Buffer, value: Operand) -> None:
        self.do("atomic_store", cell.address, self.typed(value, cell.element))

    def atomic_add(self, cell: Buffer, value: Operand) -> Value:
        """Add, and return what the cell held before."""
        return self.emit("atomic_add", cell.element, cell.address, self.typed(value, cell.element))

    def atomic_replace(self, cell: Buffer, old: Value, new: Value) -> Value:
        """Store `new` if the cell still holds `old`, and return whether it did."""
        return self.emit("atomic_replace", boolean, cell.address, old, new)

    # Instructions

    def emit(self, op: str, type: Type, *operands: Value | Term, detail: Any = None) -> Value:
        """Append an instruction and return its result."""
        self.do(op, *operands, detail=detail)
        result = self._block[-1].result = Term(type, next(self._names))
        return Value(self, result)

    def do(self, op: str, *operands: Value | Term, detail: Any = None) -> None:
        """Append an instruction that has no result."""
        terms = tuple([x.term if isinstance(x, Value) else x for x in operands])
        self._block.append(Instruction(op, None, terms, detail))

    @contextmanager
    def _inside(self) -> Iterator[None]:
        outer, self._block = self._block, self._block[-1].body
        yield
        self._block = outer


def _common_type(*operands: Operand) -> Type:
    return max((x.type for x in operands if isinstance(x, Value)), key=lambda type: type.lanes)
