"""Counting the instructions that each of a bundle's kernels executes, from QEMU's log.

QEMU logs each block of straight-line code once when it translates it, and again, with the name of
its function, whenever it runs. Subroutines and support routines count toward the kernel that called
them.
"""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
from random_graphs import random_input

from signbit.graph import BIT, ops, reference

LOGGED = ("-d", "in_asm,exec,nochain", "-D", "log")
_OUTSIDE = ("main", "net_case", "print", "putchar", "semihost", "start")
_REFILL = 2  # the cycles that a taken branch adds: 1 to 3 on a Cortex-M4


@dataclass(frozen=True)
class Count:
    layer: str
    kernel: str
    instructions: int
    cycles: int  # estimated, as if the code were a Cortex-M4's
    multiply_adds: int
    is_binary: bool  # in both operands


def count(toolchain, graph, folder):
    """Export, run one sample, check its scores, and return the counts and the footprint."""
    footprint, x = toolchain.export(graph, folder).footprint, random_input(graph, 1, seed=1)
    scores = toolchain.scores(folder, {"net": x}, LOGGED)
    np.testing.assert_array_equal(scores["net"], reference.run(graph, x).reshape(1, -1))
    instructions, cycles = by_kernel(by_function(folder))
    convs = {node.name: node for node in graph.nodes if isinstance(node.op, ops.Conv)}
    counts = []
    for number, layer in enumerate(footprint.layers):
        node, work, is_binary, name = convs.get(layer.name), 0, False, f"step{number}"
        if node and layer.kernel not in ("from planes", "to planes", "pointwise"):
            work = graph.tensors[node.name].size * node.op.fan_in
            is_binary = node.op.grid == BIT and graph.tensors[node.inputs[0]].grid == BIT
        counted = instructions[name], cycles[name]
        counts.append(Count(layer.name, layer.kernel, *counted, work, is_binary))
    assert all(each.instructions for each in counts), "a kernel is missing from the log"
    return counts, footprint


def per_binary_multiply_add(counts):
    binary = [each for each in counts if each.is_binary]
    return sum(each.instructions for each in binary) / sum(each.multiply_adds for each in binary)


def by_kernel(totals):
    merged = Counter(), Counter()
    for each, total in zip(merged, totals, strict=True):
        for (kernel, _), number in total.items():
            each[kernel] += number
    return merged


def by_function(folder):
    """Instructions and cycles by kernel and function, from a log, which is then removed."""
    blocks, listing, runs, jumps, kernel, end = {}, [], Counter(), Counter(), None, None
    with (folder / "log").open() as log:
        for line in log:
            if line.startswith("0x"):
                listing.append(line)
            elif line.startswith("Trace"):
                # A block runs first straight after it is translated.
                _, _, block, _, *names = line.split()
                if listing:
                    blocks[block], listing = _Block(listing, "".join(names)), []
                found = blocks[block]
                kernel = None if found.function in _OUTSIDE else found.kernel or kernel
                runs[kernel, found] += 1
                jumps[kernel, found] += found.start != end
                end = found.end
    (folder / "log").unlink()
    instructions, cycles = Counter(), Counter()
    for (kernel, block), times in runs.items():
        instructions[kernel, block.function] += times * block.length
        cycles[kernel, block.function] += times * block.cycles + _REFILL * jumps[kernel, block]
    return instructions, cycles


class _Block:
    def __init__(self, listing, function):
        self.function, self.kernel = function, re.match(r"step\d+|", function)[0]
        lines = [re.match(r"(\w+):\s+((?:[0-9a-f]{4,8} )*)\s*(.*)", x).groups() for x in listing]
        self.length, self.start = len(lines), int(lines[0][0], 16)
        self.end = int(lines[-1][0], 16) + len(lines[-1][1].replace(" ", "")) // 2
        texts = [text for _, _, text in lines]
        self.cycles = sum(map(_cycles, texts, ["", *texts]))


def _cycles(text, before):
    """By the Cortex-M4's Technical Reference Manual, with memory that has no wait states."""
    if listed := re.match(r"v?(ldm|stm|push|pop).*\{(.*)\}", text):
        return 1 + (listed[2].count(",") + 1) * (2 if listed[2].startswith("d") else 1)
    if text.startswith(("ldrd", "strd")):
        return 3
    if text.startswith(("ldr", "str", "vldr", "vstr")):
        # A load or a store overlaps with a single load before it.
        return 1 if before.startswith("ldr") and not before.startswith("ldrd") else 2
    slow = {"udiv": 7, "sdiv": 7, "vdiv": 14, "vsqr": 14, "vmla": 3, "vfma": 3}
    return slow.get(text[:4], 1)
