"""Linking bundles with real toolchains, and running them here or under emulation."""

import platform
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from random_graphs import random_input

from signbit import export
from signbit.graph import reference

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic")
SANITIZED = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")

_LINKER_SCRIPT = """
SECTIONS {{
    .start {boot} : {{ KEEP(*(.start)) }}
    .text ALIGN(MAX(., {flash}), 8) : {{ *(.text*) *(.rodata* .srodata*) }}
    .ARM.exidx : {{ *(.ARM.exidx*) }}
    .eh_frame : {{ *(.eh_frame) }}
    .data {ram} : {{ *(.data* .sdata* .sbss* .bss*) }}
    stack_top = {ram} + {ram_bytes};
}}
"""
_DRIVER = """
#include <stdint.h>
int putchar(int);
static void print(const float *scores, uint32_t count)
{
    for (uint32_t i = 0; i < 4 * count; i++) {
        putchar("0123456789abcdef"[((const uint8_t *)scores)[i] >> 4]);
        putchar("0123456789abcdef"[((const uint8_t *)scores)[i] & 15]);
    }
    putchar(10);
}
"""
# Buffers have their exact sizes, for the address sanitizer. The workspace starts full of NaNs.
_CASE = """
#include "{name}.h"
static float {name}_scores[{NAME}_OUTPUT_SIZE];
static volatile uint64_t {name}_workspace[{NAME}_WORKSPACE_BYTES / 8];
static void {name}_case(const {type} *input)
{{
    for (uint32_t i = 0; i < {NAME}_WORKSPACE_BYTES / 8; i++) {name}_workspace[i] = UINT64_MAX;
    {name}_run(input, {name}_scores, (void *){name}_workspace);
    print({name}_scores, {NAME}_OUTPUT_SIZE);
}}
"""
_NODE_DRIVER = """
for (const [name, samples] of {cases}) {{
  const model = await (await import(`./${{name}}.mjs`)).load();
  for (const sample of samples) console.log(Buffer.from(model.run(sample).buffer).toString("hex"));
}}
"""


def call(*command, folder):
    """Run a tool, which must succeed, and return what it printed."""
    done = subprocess.run(
        command, cwd=folder, text=True, timeout=300, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, f"{command[0]} gave {done.returncode}\n{done.stderr[-3000:]}"
    return done.stdout


@dataclass(frozen=True)
class Toolchain:
    target: str
    compiler: tuple[str, ...]
    emulator: tuple[str, ...] = ()
    float_abi: str | None = None
    memory: tuple[int, int, int] | None = None  # a bare board's flash, RAM and bytes of RAM
    boot: int | None = None  # where it starts, if not in that flash

    def require(self, missing):
        for tool in (*self.compiler[:1], *self.emulator[:1]):
            if not shutil.which(tool):
                missing(tool)
        return self

    def export(self, graph, folder, name="net"):
        return export.write(graph, self.target, folder, name, float_abi=self.float_abi)

    def run(self, folder, *sources, options=()):
        """Link and run a program. A bare board gets no library but the compiler's own."""
        if self.memory:
            script = dict(zip(("flash", "ram", "ram_bytes"), self.memory, strict=True))
            script["boot"] = script["flash"] if self.boot is None else self.boot
            (folder / "board.ld").write_text(_LINKER_SCRIPT.format(**script))
            board = Path(__file__).with_name("board.c")
            sources += (board, "-ffreestanding", "-nostdlib", "-Tboard.ld", "-lgcc")
        call(*self.compiler, *STRICT, *sources, "-o", "program", folder=folder)
        program = ("-kernel", "./program") if self.memory else ("./program",)
        return call(*self.emulator, *options, *program, folder=folder)

    def self_test(self, folder, bundle, *flags):
        """Run a bundle's example program."""
        if self.target == "wasm":
            return call(*self.emulator, bundle.files[-1], folder=folder)
        macro = f"-D{bundle.files[0].stem.upper()}_SELF_TEST"
        return self.run(folder, bundle.files[0], bundle.files[-1], macro, *flags)

    def scores(self, folder, batches, options=()):
        """Run the bundles in `folder` in one program. `batches` has each one's inputs by name."""
        if self.target == "wasm":
            cases = [[name, x.reshape(len(x), -1).tolist()] for name, x in batches.items()]
            (folder / "driver.mjs").write_text(_NODE_DRIVER.format(cases=cases))
            printed = call(*self.emulator, "driver.mjs", folder=folder)
        else:
            (folder / "driver.c").write_text(_c_driver(batches))
            libraries = [name + (".c" if self.target == "c" else ".o") for name in batches]
            printed = self.run(folder, "driver.c", *libraries, options=options)
        rows = (np.frombuffer(bytes.fromhex(line), "<f4") for line in printed.split())
        return {name: np.array([next(rows) for _ in x]) for name, x in batches.items()}


def assert_agree(tools, folder, graphs, batches=None, **tolerance):
    """Link all the graphs into one program, which must give the reference's scores."""
    graphs = {f"net{number}": graph for number, graph in enumerate(graphs)}
    batches = dict(
        zip(graphs, batches or [random_input(x, 3) for x in graphs.values()], strict=True)
    )
    bundles = [tools.export(graph, folder, name) for name, graph in graphs.items()]
    for name, scores in tools.scores(folder, batches).items():
        expected = reference.run(graphs[name], batches[name]).reshape(len(scores), -1)
        np.testing.assert_allclose(scores, expected, err_msg=name, **(tolerance or {"rtol": 0}))
    return bundles


def _c_driver(batches):
    parts, calls = [_DRIVER], []
    for name, x in batches.items():
        type = "float" if x.dtype == np.float32 else f"{x.dtype}_t"
        parts.append(_CASE.format(name=name, NAME=name.upper(), type=type))
        for number, sample in enumerate(x):
            values = ",".join(map(str, sample.ravel().tolist()))
            parts.append(f"static const {type} {name}_{number}[] = {{{values}}};")
            calls.append(f"{name}_case({name}_{number});")
    return "\n".join([*parts, "int main(void) {", *calls, "return 0; }", ""])


_SEMIHOSTED = (
    *("-display", "none", "-chardev", "stdio,id=out"),
    *("-semihosting-config", "enable=on,chardev=out"),
)


def _cortex(cpu, abi, board, memory=(0, 0x2000_0000, 2**22), boot=None, target=None):
    compiler = ("arm-none-eabi-gcc", "-O2", "-mthumb", f"-mcpu={cpu}", f"-mfloat-abi={abi}")
    compiler += ("-mno-unaligned-access",)  # which board.c makes a fault
    # Kernels in C stay functions, so that their instructions can be told apart.
    compiler += (
        "-fno-inline-functions-called-once",
        "-fno-inline-functions",
        "-fno-inline-small-functions",
    )
    emulator = ("qemu-system-arm", "-M", board, *_SEMIHOSTED)
    return Toolchain(target or cpu, compiler, emulator, None if target else abi, memory, boot)


def _riscv(abi, *flags):
    emulator = ("qemu-system-riscv32", "-M", "virt", "-bios", "none", *_SEMIHOSTED)
    memory = (0x8000_0000, 0x8100_0000, 2**22)
    return Toolchain("riscv32", ("riscv64-unknown-elf-gcc", "-O2", *flags), emulator, abi, memory)


_ON_X86 = platform.machine() == "x86_64"
TOOLCHAINS = {
    "c": Toolchain("c", ("gcc", *SANITIZED)),
    "c-on-cortex-m4": _cortex("cortex-m4", "hard", "mps2-an386", target="c"),
    # QEMU's only Cortex-M0 board has 16 KB of RAM, so larger models run its code on an M3.
    "cortex-m0": _cortex("cortex-m0", "soft", "mps2-an385"),
    "microbit": _cortex("cortex-m0", "soft", "microbit", (0, 0x2000_0000, 2**14)),
    "cortex-m3": _cortex("cortex-m3", "soft", "mps2-an385"),
    "cortex-m4": _cortex("cortex-m4", "hard", "mps2-an386"),
    "cortex-m4-softfp": _cortex("cortex-m4", "softfp", "mps2-an386"),
    "cortex-m4-soft": _cortex("cortex-m4", "soft", "mps2-an386"),
    "cortex-m7": _cortex("cortex-m7", "hard", "mps2-an500"),
    "cortex-m33": _cortex("cortex-m33", "hard", "mps2-an505", (0x1000_0000, 0x3800_0000, 2**21)),
    "cortex-m55": _cortex("cortex-m55", "hard", "mps3-an547", (0x0100_0000, 0x2100_0000, 2**22), 0),
    "riscv32": _riscv("soft", "-march=rv32imac", "-mabi=ilp32"),
    "riscv32-hard": _riscv("hard", "-march=rv32imafc", "-mabi=ilp32f"),
    "aarch64": Toolchain("aarch64", ("aarch64-linux-gnu-gcc", "-static"), ("qemu-aarch64",)),
    "aarch64-dotprod": Toolchain(
        "aarch64-dotprod", ("aarch64-linux-gnu-gcc", "-static"), ("qemu-aarch64", "-cpu", "max")
    ),
    "armv7": Toolchain("armv7", ("arm-linux-gnueabihf-gcc", "-static"), ("qemu-arm",)),
    "x86-64": Toolchain("x86-64", ("x86_64-linux-gnu-gcc",), () if _ON_X86 else ("qemu-x86_64",)),
    "wasm": Toolchain("wasm", (), ("node",)),
}
