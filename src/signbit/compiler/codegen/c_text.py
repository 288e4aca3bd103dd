"""The C emitter: one-lane functions from the builder as portable C99.

The text means the same under any compiler and its usual options:

- Every integer is a `uint32_t`, so sums wrap whatever the width of `int`. Only comparisons, right
  shifts and conversions look at a sign.
- Words in memory are reached through one union, so a buffer may hold floats, then bits or halves.
- A float result passes through `rounded`, so that no compiler fuses or regroups operations.

A value that is used once is written into the expression that uses it.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from signbit.compiler.codegen.ir import Function, Instruction, Term, Type, within

_SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%"},
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"},
    **{"lt": "<", "le": "<=", "eq": "==", "ne": "!="},
}
_SIGN_MATTERS = ("div", "rem", "shr", "lt", "le")
_LONGEST_EXPRESSION = 40  # characters; a longer one gets a name

_WORD = "typedef union { uint32_t u; float f; uint16_t halves[2]; } word;"
_HELPERS = {
    "as_float": "float as_float(uint32_t x) { word w; w.u = x; return w.f; }",
    "as_bits": "uint32_t as_bits(float x) { word w; w.f = x; return w.u; }",
    "rounded": "float rounded(float x) { volatile float stored = x; return stored; }",
    "whole": """uint32_t whole(float x)
{
    /* Channels past the last hold anything, and C may not convert what does not fit. */
    return x > -2e9f && x < 2e9f ? (uint32_t)(int32_t)x : 0u;
}""",
    "multiply_high": """uint32_t multiply_high(uint32_t a, uint32_t b)
{
    return (uint32_t)((uint64_t)((int64_t)(int32_t)a * (int32_t)b) >> 32);
}""",
    "popcount": """uint32_t popcount(uint32_t x)
{
    x -= (x >> 1) & 0x55555555u;
    x = (x & 0x33333333u) + ((x >> 2) & 0x33333333u);
    return (((x + (x >> 4)) & 0x0F0F0F0Fu) * 0x01010101u) >> 24;
}""",
}


def function_text(function: Function, names: Sequence[str] = ()) -> str:
    """A function, static unless it is exported. `names` are what C calls its first parameters."""
    body, written = _without_dead_code(function.body), _written(function)
    writer, declared = _Writer(_uses(body)), []
    for term, given in itertools.zip_longest(function.parameters, names):
        name = given or str(term.name)
        if term.type.kind == "pointer":
            writer.values[term] = _Expression(name, "void", term not in written)
            declared.append(writer.values[term].pointer_type + name)
        else:
            writer.values[term] = _Expression(name)
            declared.append(f"{_scalar(term.type)} {name}")
        if not writer.uses[term]:
            writer.write(f"(void){name};")
    writer.block(body)
    head = f"{'static ' * (not function.exported)}void {function.name}({', '.join(declared)})"
    return "\n".join([head, "{", *writer.lines, "}"])


def preamble(functions: str) -> str:
    """The definitions that the text of some functions needs."""
    used = [f"static inline {text}" for name, text in _HELPERS.items() if f"{name}(" in functions]
    return "\n\n".join([_WORD, *used])


def float_text(number: float) -> str:
    """A float32 exactly."""
    if math.isinf(number):
        return f"as_float(0x{np.float32(number).view(np.uint32):08X}u)"
    return str(np.float32(number)) + "f"


def _written(function: Function) -> set[Term]:
    """The pointers through which it stores, or has another function store."""
    written: set[Term] = set()
    for each in reversed(list(within(function.body))):
        if each.op == "store" or (
            each.op in ("offset", "along", "hidden") and each.result in written
        ):
            written.add(each.operands[0])
        elif each.op == "call":
            inner = _written(each.detail)
            pairs = zip(each.detail.parameters, each.operands[1:], strict=True)
            written.update(argument for parameter, argument in pairs if parameter in inner)
    return written


def _reads(instruction: Instruction) -> Sequence[Term]:
    """Its operands, but for a variable that it sets."""
    return instruction.operands[1:] if instruction.op == "set" else instruction.operands


def _uses(body: Sequence[Instruction]) -> Counter[Term]:
    return Counter(term for instruction in within(body) for term in _reads(instruction))


def _without_dead_code(body: list[Instruction]) -> list[Instruction]:
    """Compilers warn of values that nothing reads."""

    def pruned(block: list[Instruction]) -> list[Instruction]:
        kept = []
        for instruction in reversed(block):
            subject = instruction.operands[0] if instruction.op == "set" else instruction.result
            if subject is None or instruction.op == "for" or uses[subject]:
                kept.append(replace(instruction, body=pruned(instruction.body)))
            else:
                uses.subtract(_reads(instruction))
        return kept[::-1]

    while True:
        uses = _uses(body)
        before, body = uses.total(), pruned(body)
        if uses.total() == before:
            return pruned(body)


@dataclass(frozen=True)
class _Expression:
    """C text that can stand as an operand. An address also has an element type and an index."""

    text: str
    element: str = ""
    is_const: bool = False
    index: str = ""

    def __str__(self) -> str:
        return f"({self.text} + {self.index})" if self.index else self.text

    @property
    def pointer_type(self) -> str:
        return f"{'const ' * self.is_const}{self.element} *"

    def pointing_to(self, type: Type) -> "_Expression":
        if _element(type) == self.element:
            return self
        cast = _Expression("", _element(type), self.is_const)
        return replace(cast, text=f"(({cast.pointer_type}){self})")

    def target(self, type: Type) -> str:
        """The element at this address, to read or to assign."""
        address = self.pointing_to(type)
        member = "" if type.bits < 32 else ".f" if type.kind == "float" else ".u"
        return f"{address.text}[{_bare(address.index) or 0}]{member}"


def _element(type: Type) -> str:
    return "word" if type.bits == 32 else f"uint{type.bits}_t"


def _scalar(type: Type) -> str:
    assert type.lanes == 1 and type.bits <= 32, type
    return {"float": "float", "bool": "int"}.get(type.kind, "uint32_t")


def _bare(expression: object) -> str:
    """An expression without the brackets round the whole of it."""
    text, depth = str(expression), 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if 0 < position == len(text) - 1 else text
    return text


class _Writer:
    """Writes one function."""

    def __init__(self, uses: Counter[Term]) -> None:
        self.uses, self.depth = uses, 1
        self.lines: list[str] = []
        self.values: dict[Term, _Expression] = {}
        self.unwritten: dict[Term, _Expression] = {}  # waiting for their one use

    def write(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def block(self, body: Sequence[Instruction]) -> None:
        for instruction in body:
            result = instruction.result
            if result is None or instruction.op in ("for", "variable", "stack"):
                self.statement(instruction)
                continue
            expression = self.expression(instruction, result.type)
            if self.uses[result] == 1 and len(str(expression)) <= _LONGEST_EXPRESSION:
                self.unwritten[result] = expression
            else:
                self.declare(result, expression)

    def declare(self, term: Term, expression: _Expression) -> None:
        type = expression.pointer_type if expression.element else f"const {_scalar(term.type)} "
        self.write(f"{type}{term.name} = {_bare(expression)};")
        self.values[term] = replace(expression, text=str(term.name), index="")

    def take(self, term: Term) -> _Expression:
        if term.name:
            return self.unwritten.pop(term, None) or self.values[term]
        if term.type.kind == "pointer":
            return _Expression(term.constant)
        if term.type.kind == "float":
            return _Expression(float_text(term.constant))
        number = int(term.constant) % 2**term.type.bits
        return _Expression(f"{number}u" if number < 2**20 else f"0x{number:08X}u")

    def statement(self, instruction: Instruction) -> None:
        operands, result = [self.take(term) for term in instruction.operands], instruction.result
        last = _bare(operands[-1]) if operands else ""
        # What waits may read something that this statement changes.
        for term in list(self.unwritten):
            self.declare(term, self.unwritten.pop(term))
        if result:
            element = _element(instruction.detail) if instruction.op == "stack" else ""
            self.values[result] = _Expression(name := str(result.name), element)
        match instruction.op:
            case "variable" if result:
                self.write(f"{_scalar(result.type)} {name};")
            case "stack":
                self.write(f"{element} {name}[{instruction.detail.lanes}];")
            case "set":
                self.write(f"{operands[0]} = {last};")
            case "store":
                type = instruction.operands[1].type
                narrowed = last if type.bits == 32 else f"({_element(type)}){operands[1]}"
                self.write(f"{operands[0].target(type)} = {narrowed};")
            case "for":
                start, stop, step = operands
                if instruction.operands[1].name and not re.fullmatch(r"v\d+", stop.text):
                    self.write(f"const uint32_t {name}_end = {_bare(stop)};")
                    stop = _Expression(f"{name}_end")
                head = f"for (uint32_t {name} = {start}; {name} < {stop}; {name} += {step})"
                self.nested(head, instruction.body)
            case "if":
                self.nested(f"if ({last})", instruction.body)
            case "call":
                self.write(f"{operands[0]}({', '.join(map(_bare, operands[1:]))});")
            case _:
                raise AssertionError(instruction.op)

    def nested(self, head: str, body: Sequence[Instruction]) -> None:
        self.write(head + " {")
        self.depth += 1
        self.block(body)
        self.depth -= 1
        self.write("}")

    def expression(self, instruction: Instruction, result: Type) -> _Expression:
        op, terms = instruction.op, instruction.operands
        operands = [self.take(term) for term in terms]
        if op in ("offset", "along"):
            element, stride = (instruction.detail, 1) if op == "offset" else instruction.detail
            address = operands[0].pointing_to(element)
            index = operands[1].text if stride == 1 else f"({operands[1]} * {stride}u)"
            # A sum of indices could wrap where the address is wider than they are.
            return replace(address, text=str(address), index=index)
        if op == "hidden":
            return operands[0]
        if op == "load":
            text = operands[0].target(result)
            return _Expression(text if result.bits == 32 else f"(uint32_t){text}")
        return _Expression(_arithmetic(op, terms, [str(each) for each in operands], result))


def _arithmetic(op: str, terms: Sequence[Term], operands: list[str], result: Type) -> str:
    first, type = operands[0], terms[0].type
    match op:
        case "get":
            return first
        case "convert":
            return _converted(first, type, result)
        case "view" if (type.kind == "float") == (result.kind == "float"):
            return first
        case "view":
            return f"{'as_float' if result.kind == 'float' else 'as_bits'}({_bare(first)})"
        case "popcount" | "multiply_high":
            return f"{op}({', '.join(map(_bare, operands))})"
        case "multiply_add":
            return "({} * {} + {})".format(*operands)
        case "select":
            is_short = result.kind != "float" and not (terms[1].name or terms[2].name)
            return "{}({} ? {} : {})".format("(uint32_t)" * is_short, *operands)
    if type.kind == "float":
        text = f"({first} {_SYMBOLS[op]} {operands[1]})"
        return text if result.kind == "bool" else f"rounded{text}"
    if type.kind == "int" and op in _SIGN_MATTERS:
        text = f"((int32_t){first} {_SYMBOLS[op]} (int32_t){operands[1]})"
        return text if result.kind == "bool" else f"(uint32_t){text}"
    if op == "lt" and terms[1].constant == 0:
        return f"((void){first}, 0)"  # compilers warn of a comparison that is never true
    # A small constant may be only 16 bits wide, and would make the result so.
    is_short = not terms[0].name and (op in ("shl", "shr") or not terms[1].name)
    return f"({'(uint32_t)' * is_short}{first} {_SYMBOLS[op]} {operands[1]})"


def _converted(text: str, source: Type, result: Type) -> str:
    if source.kind == "int" and source.bits < 32:
        text = f"(uint32_t)(int{source.bits}_t){text}"
    if result.kind == "float":
        return f"(float){'(int32_t)' * (source.kind == 'int')}{text}"
    if source.kind == "float":
        text = f"whole({_bare(text)})"
    elif source.kind == "bool":
        text = f"(uint32_t){text}"
    return text if result.bits == 32 else f"({text} & {2**result.bits - 1}u)"
