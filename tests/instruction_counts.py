"""Counting the instructions that each of a bundle's kernels executes, from QEMU's log.

QEMU logs each block of straight-line code once when it translates it, and again, with the name of
its function, whenever it runs. Support routines count toward the kernel that called them.
"""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
from random_graphs import random_input

from signbit.graph import BIT, ops, reference


@dataclass(frozen=True)
class Count:
    layer: str
    kernel: str
    instructions: int
    multiply_adds: int
    is_binary: bool  # in both operands


def count(toolchain, graph, folder):
    """Export, run one sample, check its scores, and return the counts and the footprint."""
    footprint, x = toolchain.export(graph, folder).footprint, random_input(graph, 1, seed=1)
    scores = toolchain.scores(folder, {"net": x}, ("-d", "in_asm,exec,nochain", "-D", "log"))
    np.testing.assert_array_equal(scores["net"], reference.run(graph, x).reshape(1, -1))
    with (folder / "log").open() as log:
        executed = _by_kernel(log)
    (folder / "log").unlink()
    convs = {node.name: node for node in graph.nodes if isinstance(node.op, ops.Conv)}
    counts = []
    for number, layer in enumerate(footprint.layers):
        node, work, is_binary = convs.get(layer.name), 0, False
        if node and "planes" not in layer.kernel:
            work = graph.tensors[node.name].size * node.op.fan_in
            is_binary = node.op.grid == BIT and graph.tensors[node.inputs[0]].grid == BIT
        counts.append(Count(layer.name, layer.kernel, executed[f"step{number}"], work, is_binary))
    assert all(each.instructions for each in counts), "a kernel is missing from the log"
    return counts, footprint


def per_binary_multiply_add(counts):
    binary = [each for each in counts if each.is_binary]
    return sum(each.instructions for each in binary) / sum(each.multiply_adds for each in binary)


def _by_kernel(log):
    lengths, executed, length, kernel = {}, Counter(), 0, None
    for line in log:
        if line.startswith("0x"):
            length += 1
        elif line.startswith("Trace"):
            # A block runs first straight after it is translated.
            _, _, block, _, *function = line.split()
            if length:
                lengths[block], length = length, 0
            if function and not function[0].startswith("__"):
                kernel = re.match(r"step\d+|", function[0])[0]
            executed[kernel] += lengths[block]
    return executed
