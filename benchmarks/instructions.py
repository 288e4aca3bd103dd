"""Count the instructions that bundles execute under emulation. docs/devices.md has the method.

python benchmarks/instructions.py [--model MODEL] [--layers] [TOOLCHAIN...]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import signbit
from signbit.cli import display

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from device_graphs import conv64
from instruction_counts import Count, count, per_binary_multiply_add
from toolchains import TOOLCHAINS

USUAL = [
    "cortex-m0",
    "cortex-m4",
    "cortex-m7",
    "cortex-m33",
    "riscv32",
    "armv7",
    "aarch64",
    "aarch64-dotprod",
]


def show_layers(counts: list[Count]) -> None:
    rows = [
        (
            each.layer,
            each.kernel,
            f"{each.instructions:,}",
            f"{each.instructions / each.multiply_adds:.3f}" if each.multiply_adds else "",
        )
        for each in counts
    ]
    display.table(("layer", "kernel", "instructions", "per multiply-add"), rows, left=2)
    display.say()


def main() -> None:
    emulated = [name for name, each in TOOLCHAINS.items() if "qemu" in "".join(each.emulator)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("toolchains", nargs="*", default=USUAL, help=", ".join(emulated))
    parser.add_argument("--model", help="a model file; by default Conv-64 with random weights")
    parser.add_argument("--layers", action="store_true", help="also show each layer")
    arguments = parser.parse_args()
    if unknown := set(arguments.toolchains) - set(emulated):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(emulated)}")
    graph = signbit.load(arguments.model).graph if arguments.model else conv64()
    rows = []
    for name in arguments.toolchains:
        with tempfile.TemporaryDirectory() as folder:
            counts, needs = count(TOOLCHAINS[name], graph, Path(folder))
        if arguments.layers:
            display.say(name)
            show_layers(counts)
        total = sum(each.instructions for each in counts)
        sizes = (f"{size:,}" for size in (total, needs.code, needs.flash, needs.ram))
        has_binary = any(each.is_binary for each in counts)
        rows.append((name, f"{per_binary_multiply_add(counts):.3f}" if has_binary else "", *sizes))
    headers = ("target", "per binary multiply-add", "instructions", "code", "flash", "RAM")
    display.table(headers, rows)
    display.say("\nCounted under emulation, not on boards. Sizes are bytes.")


if __name__ == "__main__":
    main()
