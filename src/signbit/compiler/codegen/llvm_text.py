"""The LLVM emitter: functions from the builder as the text of an LLVM module."""

import functools
import itertools
import struct
from collections.abc import Iterable, Sequence

import numpy as np

from signbit.compiler.codegen.ir import Function, Instruction, Term, Type, i16, i32, pointer, within
from signbit.compiler.codegen.targets import Target

# Each op's spelling for unsigned, signed and float operands.
_BINARY = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "div": ("udiv", "sdiv", "fdiv"),
    "rem": ("urem", "srem"),
    "and": ("and", "and"),
    "or": ("or", "or"),
    "xor": ("xor", "xor"),
    "shl": ("shl", "shl"),
    "shr": ("lshr", "ashr"),
    "lt": ("icmp ult", "icmp slt", "fcmp olt"),
    "le": ("icmp ule", "icmp sle", "fcmp ole"),
    "eq": ("icmp eq", "icmp eq", "fcmp oeq"),
    "ne": ("icmp ne", "icmp ne", "fcmp une"),
}
_RARELY = 0.01  # a body with a smaller chance is kept out of the way
_SPELLING = {"bool": 0, "uint": 0, "int": 1, "float": 2}

# LLVM completes the name of an overloaded intrinsic from its types.
_INTRINSICS = {"popcount": "llvm.ctpop", "sqrt": "llvm.sqrt", "multiply_add": "llvm.fmuladd"}
# By an op's name, and the machine or else the target's lanes.
_SPECIAL = {
    ("lookup", 8): "llvm.x86.avx2.pshuf.b",
    ("lookup", 16): "llvm.x86.avx512.pshuf.b.512",
    ("lookup", 4): "llvm.aarch64.neon.tbl1.v16i8",
    ("lookup", "wasm32"): "llvm.wasm.swizzle",
    ("add_signed_pairs", 4): "llvm.aarch64.neon.saddlp.v4i32.v8i16",
    ("multiply_pairs", 8): "llvm.x86.avx2.pmadd.ub.sw",
    ("multiply_pairs", 16): "llvm.x86.avx512.pmaddubs.w.512",
    ("dot2", 4): "llvm.x86.sse2.pmadd.wd",
    ("dot2", 8): "llvm.x86.avx2.pmadd.wd",
    ("dot2", 16): "llvm.x86.avx512.pmaddw.d.512",
    ("dot2", "wasm32"): "llvm.wasm.dot",
    ("signed_dot4", 4): "llvm.aarch64.neon.sdot.v4i32.v16i8",
    ("dot4", 8): "llvm.x86.avx512.vpdpbusd.256",
    ("dot4", 16): "llvm.x86.avx512.vpdpbusd.512",
    ("permute", 16): "llvm.x86.avx512.permvar.hi.512",
    ("halves_dot", 1): "llvm.arm.smlad",
    ("even_bytes", 1): "llvm.arm.sxtb16",
    ("bytes_distance", 1): "llvm.arm.usada8",
    ("vector_dot", 1): "llvm.arm.mve.vmldava.v16i8",
    ("add_pairs", "aarch64"): "llvm.aarch64.neon.uaddlp",
    ("add_pairs", "arm64"): "llvm.aarch64.neon.uaddlp",
    ("add_pairs", "armv7"): "llvm.arm.neon.vpaddlu",
}


def module_text(functions: Iterable[Function], target: Target) -> str:
    declarations: dict[str, None] = {}
    bodies = [_Writer(target, declarations).function(function) for function in functions]
    # Without "no-builtins", LLVM turns loops into calls to a C library that may not be there.
    attributes = f'nounwind "no-builtins" "min-legal-vector-width"="{32 * target.lanes}"'
    if "x86" in target.triple:
        attributes += ' "tune-cpu"="generic"'
    header = f'target triple = "{target.triple}"'
    return "\n".join([header, *bodies, *declarations, f"attributes #0 = {{ {attributes} }}", ""])


def data_text(name: str, data: np.ndarray, alignment: int) -> str:
    """A read-only array of bytes, to append to a module. Its name is a constant pointer."""
    escaped = "\\" + data.tobytes().hex("\\") if data.size else ""
    return f'@{name} = internal constant [{data.size} x i8] c"{escaped}", align {alignment}\n'


@functools.cache
def _type(type: Type) -> str:
    scalar = f"i{type.bits}"
    if type.kind in ("float", "pointer"):
        scalar = {0: "ptr", 32: "float", 64: "double"}[type.bits]
    return scalar if type.lanes == 1 else f"<{type.lanes} x {scalar}>"


def _number(number: float, type: Type) -> str:
    if type.kind == "float":
        rounded = float(np.float32(number)) if type.bits == 32 else number
        return "0x" + struct.pack(">d", rounded).hex()
    return str(int(number) % 2**type.bits)


def _name(term: Term) -> str:
    if term.name:
        return f"%{term.name}"
    type, scalar = term.type, _type(term.type.scalar)
    if type.kind == "pointer":
        return f"@{term.constant}"
    if isinstance(term.constant, tuple):
        return "<" + ", ".join(f"{scalar} {_number(x, type)}" for x in term.constant) + ">"
    number = _number(term.constant, type)
    return number if type.lanes == 1 else f"splat ({scalar} {number})"


def _typed(*terms: Term) -> str:
    return ", ".join([f"{_type(term.type)} {_name(term)}" for term in terms])


def _hidden(x: Term) -> str:
    """Empty assembly, through which no pass can follow a value. For numbers it cannot move."""
    if x.type != pointer:
        return f'call {_type(x.type)} asm sideeffect "", "=r,0"({_typed(x)})'
    return f'call ptr asm "", "=r,0"({_typed(x)}) memory(none)'


def _cast(source: Type, result: Type) -> str:
    if source.kind == result.kind == "float":
        return "fpext" if result.bits > source.bits else "fptrunc"
    if source.kind == "float":
        return "fptosi" if result.kind == "int" else "fptoui"
    if result.kind == "float":
        return "sitofp" if source.kind == "int" else "uitofp"
    if result.bits > source.bits:
        return "sext" if source.kind == "int" else "zext"
    return "trunc" if result.bits < source.bits else "bitcast"


class _Writer:
    """Writes one function. Variables are stack slots, which LLVM turns into registers."""

    def __init__(self, target: Target, declarations: dict[str, None]) -> None:
        self.target, self.declarations = target, declarations
        self.slots: list[str] = []
        self.lines: list[str] = []
        self.exits: list[str] = []
        self.serial = itertools.count()
        self.has_alongs = False  # without any, no loop need be searched for them

    def function(self, function: Function) -> str:
        self.has_alongs = any(each.op == "along" for each in within(function.body))
        self.block(function.body)
        linkage, inlining = ("", "") if function.exported else ("internal ", "noinline ")
        head = f"define {linkage}void @{function.name}({_typed(*function.parameters)}) {inlining}#0"
        if function.exported and self.target.is_webassembly:
            head += f' "wasm-export-name"="{function.name}"'
        return "\n".join([head + " {", *self.slots, *self.lines, "ret void", "}"])

    def block(self, body: Sequence[Instruction]) -> None:
        for instruction in body:
            if instruction.result is None:
                self.statement(instruction)
            elif instruction.op == "for":
                self.loop(instruction, instruction.result)
            elif instruction.op == "variable":
                self.slots.append(
                    f"{_name(instruction.result)} = alloca {_type(instruction.result.type)}"
                )
            elif instruction.op == "stack":
                array = f"[{instruction.detail.lanes} x {_type(instruction.detail.scalar)}]"
                alignment = max(8, 4 * self.target.lanes)
                self.slots.append(
                    f"{_name(instruction.result)} = alloca {array}, align {alignment}"
                )
            elif instruction.op != "along":  # which its loop has defined
                text = self.expression(instruction, instruction.result.type)
                self.lines.append(f"{_name(instruction.result)} = {text}")

    def temporary(self, text: str, type: Type) -> Term:
        term = Term(type, f"t{next(self.serial)}")
        self.lines.append(f"{_name(term)} = {text}")
        return term

    def labels(self, count: int) -> list[str]:
        return [f"b{next(self.serial)}" for _ in range(count)]

    def loop(self, instruction: Instruction, counter: Term) -> None:
        start, stop, step = instruction.operands
        inside = within(instruction.body) if self.has_alongs else ()
        if alongs := [x for x in inside if x.op == "along" and counter in x.operands]:
            self.loop_along(instruction, counter, alongs)
            return
        entry, head, body, latch, end = self.labels(5)
        name, type = _name(counter), _type(counter.type)
        self.lines += [
            f"br label %{entry}\n{entry}:\nbr label %{head}\n{head}:",
            f"{name} = phi {type} [{_name(start)}, %{entry}], [{name}.next, %{latch}]",
            f"{name}.more = icmp ult {type} {name}, {_name(stop)}",
            f"br i1 {name}.more, label %{body}, label %{end}\n{body}:",
        ]
        self.block(instruction.body)
        self.lines += [
            f"br label %{latch}\n{latch}:",
            f"{name}.next = add nuw {type} {name}, {_name(step)}",
            f"br label %{head}\n{end}:",
        ]

    def loop_along(self, loop: Instruction, counter: Term, alongs: list[Instruction]) -> None:
        """A loop with addresses that move. The first of them ends it, so it needs no counter."""
        _, stop, step = (term.constant for term in loop.operands)
        entry, body, latch, end = self.labels(4)
        name, type = _name(counter), _type(counter.type)

        def moved(along: Instruction, address: Term, steps: int) -> Term:
            element, distance = along.detail[0], along.detail[1] * steps
            text = f"getelementptr {_type(element)}, {_typed(address)}, {type} {distance}"
            return self.temporary(text, pointer)

        last = moved(alongs[0], alongs[0].operands[0], stop + -stop % step)
        self.lines.append(f"br label %{entry}\n{entry}:\nbr label %{body}\n{body}:")
        self.lines.append(f"{name} = phi {type} [0, %{entry}], [{name}.next, %{latch}]")
        addresses = [x.result for x in alongs if x.result]
        for along, address in zip(alongs, addresses, strict=True):
            sources = f"[{_name(along.operands[0])}, %{entry}], [{_name(address)}.next, %{latch}]"
            self.lines.append(f"{_name(address)} = phi ptr {sources}")
        self.block(loop.body)
        self.lines.append(f"br label %{latch}\n{latch}:\n{name}.next = add {type} {name}, {step}")
        for along, address in zip(alongs, addresses, strict=True):
            self.lines.append(f"{_name(address)}.next = {_hidden(moved(along, address, step))}")
        self.lines.append(f"{name}.more = icmp ne ptr {_name(addresses[0])}.next, {_name(last)}")
        self.lines.append(f"br i1 {name}.more, label %{body}, label %{end}\n{end}:")

    def statement(self, instruction: Instruction) -> None:
        write, operands = self.lines.append, instruction.operands
        match instruction.op:
            case "set":
                write(f"store {_typed(operands[1])}, ptr {_name(operands[0])}")
            case "store":
                write(f"store {_typed(*operands[::-1])}, align {self.alignment(operands[1].type)}")
            case "prefetch":
                self.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
                write(f"call void @llvm.prefetch.p0({_typed(*operands)}, i32 0, i32 2, i32 1)")
            case "atomic_store":
                write(f"store atomic {_typed(*operands[::-1])} seq_cst, align 8")
            case "call":
                write(f"call void {_name(operands[0])}({_typed(*operands[1:])})")
            case "if":
                body, end = self.labels(2)
                is_rare = instruction.detail is not None and instruction.detail < _RARELY
                weights = ', !prof !{!"branch_weights", i32 1, i32 1000}' * is_rare
                write(f"br {_typed(*operands)}, label %{body}, label %{end}{weights}\n{body}:")
                self.block(instruction.body)
                write(f"br label %{end}\n{end}:")
            case "forever":
                body, end = self.labels(2)
                write(f"br label %{body}\n{body}:")
                self.exits.append(end)
                self.block(instruction.body)
                write(f"br label %{body}\n{self.exits.pop()}:")
            case "leave":
                write(f"br label %{self.exits[-1]}\n{self.labels(1)[0]}:")
            case _:
                raise AssertionError(instruction.op)

    def expression(self, instruction: Instruction, result: Type) -> str:
        op, operands, detail = instruction.op, instruction.operands, instruction.detail
        first, type = operands[0], _type(result)
        match op:
            case _ if op in _BINARY:
                spelling = _BINARY[op][_SPELLING[first.type.kind]]
                return f"{spelling} {_typed(first)}, {_name(operands[1])}"
            case "select":
                return f"select {_typed(*operands)}"
            case "convert":
                return f"{_cast(first.type, result)} {_typed(first)} to {type}"
            case "view":
                return f"bitcast {_typed(first)} to {type}"
            case "get":
                return f"load {type}, ptr {_name(first)}"
            case "load":
                return f"load {type}, {_typed(first)}, align {self.alignment(result)}"
            case "hidden":
                return _hidden(first)
            case "load_pair":  # only a volatile one is sure to stay whole
                return f"load volatile {type}, {_typed(first)}, align 4"
            case "offset":
                return f"getelementptr {_type(detail)}, {_typed(*operands)}"
            case "lane":
                return f"extractelement {_typed(first)}, i32 {detail}"
            case "shuffle":
                order = Term(i32.vector(result.lanes), constant=detail)
                return f"shufflevector {_typed(*operands, order)}"
            case "broadcast":
                one = self.temporary(f"insertelement {type} poison, {_typed(first)}, i32 0", result)
                order = Term(i32.vector(result.lanes), constant=0)
                return f"shufflevector {_typed(one, one, order)}"
            case "vector":
                text = f"freeze {type} poison"
                for lane, scalar in enumerate(operands):
                    so_far = self.temporary(text, result)
                    text = f"insertelement {_typed(so_far, scalar)}, i32 {lane}"
                return text
            case "mask_to_bits":
                narrow = i16.with_bits(first.type.lanes)
                bits = self.temporary(f"bitcast {_typed(first)} to {_type(narrow)}", narrow)
                return f"zext {_typed(bits)} to {type}"
            case "bits_to_mask":
                narrow = i16.with_bits(result.lanes)
                bits = self.temporary(f"trunc {_typed(first)} to {_type(narrow)}", narrow)
                return f"bitcast {_typed(bits)} to {type}"
            case "dot4":
                # Older LLVM takes the bytes only as 32-bit lanes, which newer LLVM also accepts.
                words = [self.temporary(f"bitcast {_typed(x)} to {type}", result) for x in operands]
                return self.intrinsic(op, words, result)
            case "multiply_high":
                long = result.with_bits(64)
                a, b = (
                    self.temporary(f"sext {_typed(x)} to {_type(long)}", long) for x in operands
                )
                product = self.temporary(f"mul {_typed(a)}, {_name(b)}", long)
                half = _name(Term(long, constant=32))
                high = self.temporary(f"lshr {_typed(product)}, {half}", long)
                return f"trunc {_typed(high)} to {type}"
            case "vector_dot":
                flags = [Term(i32, constant=x) for x in (1, 0, 0)]  # unsigned, added, not crossed
                return self.intrinsic(op, [*flags, operands[2], *operands[:2]], result)
            case "atomic_load":
                return f"load atomic {type}, {_typed(first)} seq_cst, align 8"
            case "atomic_add":
                return f"atomicrmw add {_typed(*operands)} seq_cst"
            case "atomic_replace":
                pair = self.temporary(f"cmpxchg {_typed(*operands)} seq_cst seq_cst", result)
                return f"extractvalue {{{_type(operands[1].type)}, i1}} {_name(pair)}, 1"
        return self.intrinsic(op, operands, result)

    def intrinsic(self, op: str, operands: Sequence[Term], result: Type) -> str:
        machine = self.target.triple.split("-")[0]
        name = _INTRINSICS.get(op) or _SPECIAL.get((op, machine)) or _SPECIAL[op, self.target.lanes]
        if op in _INTRINSICS or op == "add_pairs":
            name += f".v{result.lanes}{result.kind[0]}{result.bits}"
        types = ", ".join(_type(operand.type) for operand in operands)
        self.declarations[f"declare {_type(result)} @{name}({types})"] = None
        return f"call {_type(result)} @{name}({_typed(*operands)})"

    def alignment(self, type: Type) -> int:
        return (type.bits or self.target.pointer_bits) // 8
