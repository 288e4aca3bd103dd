"""Count the instructions that bundles execute under emulation. docs/devices.md has the method.

python benchmarks/instructions.py [--model MODEL | --tiny | --random N] [--layers] [TOOLCHAIN...]
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import signbit
from signbit.cli import display
from signbit.graph import Graph

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from device_graphs import conv64
from instruction_counts import Count, count, per_binary_multiply_add
from small_networks import small_network
from toolchains import TOOLCHAINS

USUAL = [
    "cortex-m0",
    "cortex-m4",
    "cortex-m7",
    "cortex-m33",
    "cortex-m55",
    "riscv32",
    "armv7",
    "aarch64",
    "aarch64-dotprod",
]

# The instructions of CMSIS-NN 7.0.0 in int8. docs/devices.md has the method.
CMSIS_NN = {
    "cortex-m4": {"resnet8": 29.9e6, "ds-cnn": 7.84e6, "mobilenet": 24.7e6, "autoencoder": 579e3},
    "cortex-m55": {"resnet8": 6.24e6, "ds-cnn": 2.14e6, "mobilenet": 7.53e6, "autoencoder": 202e3},
}
HEADERS = (
    *("network", "target", "instructions", "of CMSIS-NN", "per binary multiply-add"),
    *("prediction", "cycles", "code", "flash", "RAM"),
)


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


def networks(arguments: argparse.Namespace) -> dict[str, Graph]:
    if arguments.tiny:
        import tiny_networks  # which needs PyTorch

        names = itertools.product(tiny_networks.WIDTHS, tiny_networks.SHAPES)
        return {f"{shape} {widths}": tiny_networks.frozen(shape, widths) for widths, shape in names}
    if arguments.random:
        return {f"random {seed}": small_network(seed) for seed in range(arguments.random)}
    if arguments.model:
        return {Path(arguments.model).stem: signbit.load(arguments.model).graph}
    return {"Conv-64": conv64()}


def row(network: str, graph: Graph, toolchain: str, with_layers: bool) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as folder:
        counts, needs = count(TOOLCHAINS[toolchain], graph, Path(folder))
    if with_layers:
        display.say(f"{network} on {toolchain}")
        show_layers(counts)
    total, cycles = sum(x.instructions for x in counts), sum(x.cycles for x in counts)
    peer = CMSIS_NN.get(toolchain, {}).get(network.split()[0])
    return (
        *(network, toolchain, f"{total:,}"),
        f"{total / peer:.2f}" if peer else "",
        f"{per_binary_multiply_add(counts):.3f}" if any(x.is_binary for x in counts) else "",
        f"{needs.instructions / total - 1:+.0%}" if needs.instructions else "",
        f"{cycles:,}" if "cortex-m4" in toolchain else "",
        *(f"{size:,}" for size in (needs.code, needs.flash, needs.ram)),
    )


def main() -> None:
    emulated = [name for name, each in TOOLCHAINS.items() if "qemu" in "".join(each.emulator)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("toolchains", nargs="*", help=", ".join(emulated))
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--model", help="a model file; by default Conv-64 with random weights")
    which.add_argument("--tiny", action="store_true", help="MLPerf Tiny's four shapes")
    which.add_argument("--random", type=int, metavar="N", help="so many random small networks")
    parser.add_argument("--layers", action="store_true", help="also show each layer")
    arguments = parser.parse_args()
    if unknown := set(arguments.toolchains) - set(emulated):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(emulated)}")
    usual = CMSIS_NN if arguments.tiny or arguments.random else USUAL
    pairs = itertools.product(arguments.toolchains or usual, networks(arguments).items())
    rows = [row(*network, toolchain, arguments.layers) for toolchain, network in pairs]
    display.table(HEADERS, rows, left=2)
    display.say("\nCounted under emulation, not on boards. Cycles are estimates. Sizes are bytes.")


if __name__ == "__main__":
    main()
