"""A program as one object file: its kernels, its constants and the function that runs them."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from signbit.compiler.codegen import Builder, Function, Target, llvm, targets
from signbit.compiler.codegen.ir import pointer
from signbit.compiler.codegen.llvm_text import data_text, module_text
from signbit.compiler.kernels.memory import alignment
from signbit.compiler.plan.program import Program
from signbit.export.stream import TABLES, StreamCode

_CONSTANTS = "constants"
# Whose sizes stand in for those of C source, which depend on the compiler.
_LIKE_SOURCE = targets.DEVICES["cortex-m4"]["hard"]
_IN_FLASH = (".text", ".rodata", ".srodata", ".ARM.exidx", ".eh_frame")


@dataclass(frozen=True)
class MachineCode:
    file: bytes
    flash: int  # the code and the constants
    stack: int | None  # known on microcontrollers
    source: str  # in LLVM's language: all that it was made from, but for the program's constants
    assembly: Callable[[], str]  # which takes a second compilation


def build(program: Program, target: Target, name: str, stream: StreamCode | None) -> MachineCode:
    """Compile an object that defines the functions of the bundle's header, and no other symbol."""
    if target.is_source:
        target = replace(_LIKE_SOURCE, is_updatable=target.is_updatable)
    entries = [*_entries(program, target, name), *(stream.functions if stream else ())]
    source = module_text([*program.functions, *entries], target)
    source += data_text(TABLES, stream.tables, alignment(target)) if stream else ""
    text = source + data_text(_CONSTANTS, program.constants, alignment(target))
    # Code for an operating system may end up in a shared library.
    relocation = "pic" if "linux" in target.triple else "static"
    file = llvm.object_file(text, target, relocation)
    assembly = functools.cache(lambda: llvm.assembly(text, target, relocation))
    if target.is_webassembly:
        return MachineCode(file, len(file), None, source, assembly)
    sections = llvm.section_sizes(file)
    flash = sum(size for section, size in sections.items() if section.startswith(_IN_FLASH))
    stack = max(_stack(assembly(), x.name) for x in entries) if target.is_microcontroller else None
    return MachineCode(file, flash, stack, source, assembly)


def _entries(program: Program, target: Target, name: str) -> list[Function]:
    k = Builder(target, f"{name}_run", exported=True)
    addresses = [k.parameter(pointer) for _ in range(program.ports + 1)]  # the workspace is last
    addresses.append(k.address_of(Function(_CONSTANTS)))
    if not target.is_updatable:
        program.call_kernels(k, addresses)
        return [k.function]
    unchecked = Builder(target, f"{name}_run_unchecked", exported=True)
    program.call_kernels(unchecked, [unchecked.parameter(pointer) for _ in addresses])
    k.call(unchecked.function, *addresses)
    return [unchecked.function, k.function]


def _stack(assembly: str, entry: str) -> int:
    """The bytes of stack that a function needs, from the prologues in Arm or RISC-V assembly.

    The object cannot tell: llvmlite has no switch for LLVM's `.stack_sizes` section, and code that
    never unwinds has no call-frame information. A test measures the real stack on every target.
    """
    texts = dict(re.findall(r"^(\w+):(.*?)^\.Lfunc_end", assembly, re.DOTALL | re.MULTILINE))

    @functools.cache
    def depth(name: str) -> int:
        text = texts.get(name, "")  # a support routine is not here
        reserved = re.findall(r"(?:\.pad\s+#|addi\s+sp, sp, -)(\d+)", text)
        saved = " ".join(re.findall(r"\.v?save\s+\{(.*)\}", text)).split()
        frame = sum(map(int, reserved)) + sum(8 if x[0] == "d" else 4 for x in saved)
        deepest = frame
        for how, callee in re.findall(r"^\s(b[a-z.]*|call|tail)\s+(\w+)$", text, re.MULTILINE):
            # A function that jumps to another has given its own frame back.
            is_call = re.fullmatch(r"bl(\w\w)?|call", how)
            deepest = max(deepest, depth(callee) + (frame if is_call else 0))
        return deepest

    return depth(entry)
