"""A bundle as one folder for Arduino, PlatformIO, CMake, ESP-IDF and Zephyr.

Machine code goes in as assembly, which all of them build as they do any source. An object would
need a place and a link flag of its own in each, and would be tied to one float ABI, though the SDKs
of one chip disagree on that. Only addresses are passed to this code, so it suits them all.
"""

import re
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable

from signbit.compiler.codegen.chips import Chip
from signbit.errors import require
from signbit.export.c_sources import CSources
from signbit.export.destination import Contents
from signbit.export.machine_code import MachineCode

# What the preprocessor knows of a build that can run each device's code.
_CORTEX_M = "__ARM_ARCH_PROFILE == 'M'"
_CONDITIONS = {
    "cortex-m0": _CORTEX_M,
    "cortex-m3": f"{_CORTEX_M} && __ARM_ARCH_ISA_THUMB == 2",
    "cortex-m4": f"{_CORTEX_M} && __ARM_FEATURE_DSP",
    "cortex-m7": f"{_CORTEX_M} && __ARM_FEATURE_DSP",
    "cortex-m33": f"{_CORTEX_M} && __ARM_FEATURE_DSP && __ARM_ARCH >= 8",
    "cortex-m55": "__ARM_FEATURE_MVE & 2",
    "riscv32": "__riscv_xlen == 32 && __riscv_mul && !defined(__riscv_32e)",
    "aarch64": "__aarch64__ && __ELF__",
    "aarch64-dotprod": "__aarch64__ && __ELF__",
    "armv7": "__arm__ && __ELF__ && __ARM_ARCH_PROFILE != 'M'",
    "x86-64": "__x86_64__ && __ELF__",
}
_ARM_FPU = "!defined(__SOFTFP__)"
_FPU_CONDITIONS = {
    "cortex-m4": _ARM_FPU,
    "cortex-m7": f"{_ARM_FPU} && __ARM_FP & 8",  # double precision
    "cortex-m33": _ARM_FPU,
    "riscv32": "__riscv_flen",
}
# On Arm, support routines for floats are called alike under every ABI. On RISC-V they are not.
_SOFT_CONDITIONS = {"riscv32": "__riscv_float_abi_soft"}
# What turns LLVM's assembly into that which any project's GNU assembler takes.
_RESPELLINGS = {
    r"^\t\.(eabi_attribute|attribute|file)\s.*\n": "",  # by which a linker would refuse another ABI
    r"^\t\.cpu\tcortex-m55$": r"\t.arch\tarmv8.1-m.main\n\t.arch_extension\tdsp",
    r"^(\tv(ld|st)r\t)p0,": r"\1P0,",
    r"\?": r"\\077",  # among the weights, where the preprocessor would see trigraphs
}
_DIRECTIVES = {"aarch64-dotprod": "\t.arch\tarmv8.2-a+dotprod\n", "armv7": "\t.arch\tarmv7-a\n"}
# Those of C, POSIX, the usual C libraries and Arduino's cores
_SYSTEM_HEADERS = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign
    stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string tgmath
    threads time uchar wchar wctype
    aio dirent dlfcn endian fcntl glob grp iconv libgen netdb poll pthread pwd regex sched search
    semaphore spawn strings syslog termios unistd utime
    alloca features malloc memory newlib picolibc reent
    arduino binary client freertos pico print sdkconfig server spi stream udp wire
"""


def check_name(name: str) -> None:
    """A library's header comes first on the include path, and some file systems ignore case."""
    require(
        name.lower() not in _SYSTEM_HEADERS.split(),
        f"a library's {name}.h would hide the system's header of that name. "
        f"Choose another --name, such as {name}_net.",
    )


def library_files(texts: CSources, chip: Chip, code: MachineCode) -> Contents:
    """The folder's files. C source removes the assembly that an earlier export may have left."""
    name, is_source = texts.name, chip.target.is_source
    compiled = {
        f"src/{name}.c": texts.kernels() if is_source else _chip_check(texts, chip),
        f"src/{name}_code.S": None if is_source else _for_gnu(code.assembly(), chip),
    }
    fields = {
        "device": chip.device,
        "sources": " ".join(path for path, text in compiled.items() if text),
        "uses_fpu": "n" if chip.float_abi in ("", "soft") else "y",
        "buffers": texts.buffers,
        **_calls(texts),
    }
    folder = resources.files("signbit.export") / "templates" / "library"
    return {
        f"src/{name}.h": texts.header(),
        **compiled,
        f"src/{name}_self_test.h": texts.filled("self_test.h", self_test=texts.self_test()),
        **{path: texts.filled(f"library/{path}", **fields) for path in sorted(_paths(folder))},
        # ESP-IDF warns of a source outside its component's folder.
        "examples/esp-idf/main/main.c": texts.filled("library/examples/main.c", **fields),
    }


def _calls(texts: CSources) -> dict[str, str]:
    """How the examples run the network and print its class, in C and in a sketch."""
    arguments = f"({texts.variables}, workspace)"
    if not texts.has_class:
        return dict.fromkeys(("printf_answer", "serial_answer"), f"{texts.name}_run{arguments};")
    predict = f"{texts.name}_predict{arguments}"
    return {
        "printf_answer": f'printf("class %d\\n", {predict});',
        "serial_answer": f'Serial.print("class ");\n    Serial.println({predict});',
    }


def _chip_check(texts: CSources, chip: Chip) -> str:
    on_floats = _FPU_CONDITIONS if chip.target.has_fpu else _SOFT_CONDITIONS
    conditions = (x[chip.device] for x in (_CONDITIONS, on_floats) if chip.device in x)
    return texts.filled("chip_check.c", condition=" && ".join(conditions), **vars(chip))


def _for_gnu(assembly: str, chip: Chip) -> str:
    for pattern, replacement in _RESPELLINGS.items():
        assembly = re.sub(pattern, replacement, assembly, flags=re.MULTILINE)
    if chip.target.is_microcontroller:  # a linker warns if only some objects have this note
        assembly = re.sub(r'\t\.section\t"\.note\.GNU-stack".*\n', "", assembly)
    lead = "/* A neural network and its weights, exported by signbit. */\n"
    return lead + _DIRECTIVES.get(chip.device, "") + assembly


def _paths(folder: Traversable, prefix: str = "") -> Iterator[str]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _paths(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name.removesuffix(".in")
