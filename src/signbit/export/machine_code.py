"""A program as one object file: its kernels, its constants and the function that runs them."""

import re
from dataclasses import dataclass

from signbit.compiler.codegen import Builder, Function, Target, llvm, targets
from signbit.compiler.codegen.ir import pointer
from signbit.compiler.codegen.llvm_text import data_text, module_text
from signbit.compiler.kernels.memory import alignment
from signbit.compiler.plan.program import Program

_CONSTANTS = "constants"
_IN_FLASH = (".text", ".rodata", ".srodata", ".ARM.exidx", ".eh_frame")


@dataclass(frozen=True)
class MachineCode:
    file: bytes
    flash: int  # the code and the constants
    stack: int | None  # known on microcontrollers


def build(program: Program, target: Target, name: str) -> MachineCode:
    """Compile an object that defines `<name>_run` and no other symbol."""
    functions = [*(kernel.function for kernel in program.kernels), _entry(program, target, name)]
    code = module_text(functions, target)
    # Code for an operating system may end up in a shared library.
    relocation = "pic" if "linux" in target.triple else "static"
    data = data_text(_CONSTANTS, program.constants, alignment(target))
    file = llvm.object_file(code + data, target, relocation)
    if target == targets.WASM:
        return MachineCode(file, len(file), None)
    sections = llvm.section_sizes(file)
    flash = sum(size for section, size in sections.items() if section.startswith(_IN_FLASH))
    if target.lanes > 1:
        return MachineCode(file, flash, None)
    *kernels, entry = _frames(llvm.assembly(code + data, target, relocation))
    return MachineCode(file, flash, entry + max(kernels))


def _entry(program: Program, target: Target, name: str) -> Function:
    k = Builder(target, f"{name}_run", exported=True)
    # The ports and the workspace. A kernel takes the constants too.
    addresses = [k.parameter(pointer) for _ in program.kernels[0].function.parameters[1:]]
    for kernel in program.kernels:
        k.call(kernel.function, *addresses, k.address_of(Function(_CONSTANTS)))
    return k.function


def _frames(assembly: str) -> list[int]:
    """Each function's bytes of stack, from the prologues in Arm or RISC-V assembly.

    The object cannot tell: llvmlite has no switch for LLVM's `.stack_sizes` section, and code that
    never unwinds has no call-frame information. A test measures the real stack on every target.
    """

    def frame(text: str) -> int:
        reserved = re.findall(r"(?:\.pad\s+#|addi\s+sp, sp, -)(\d+)", text)
        saved = " ".join(re.findall(r"\.v?save\s+\{(.*)\}", text)).split()
        return sum(map(int, reserved)) + sum(8 if name[0] == "d" else 4 for name in saved)

    return [frame(text) for text in assembly.split(".Lfunc_end")[:-1:2]]
