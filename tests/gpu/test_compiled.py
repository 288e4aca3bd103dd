"""What the kernels compile to, and which of them a graph gets. No GPU is needed."""

import re

import pytest
import torch
from random_graphs import Grower, random_input

from signbit.gpu import tiles
from signbit.graph import INPUT, Kind, Window, ops

HALVE = Window((2, 2), (2, 2))
SMALLEST_SHARED_MEMORY = 99 * 1024


def program(graph):
    from signbit.gpu.program import Program

    return Program(graph, torch.device("cpu"))


def convnet():
    """The paper's shape in small: bytes, then pooled bits, then a dense layer with scores."""
    grower = Grower(0, (3, 8, 8), Kind.BYTE)
    x = grower.threshold(grower.conv(INPUT, 128, grower.same_window(INPUT), pad_value=1))
    x = grower.add(ops.MaxPool(HALVE), grower.conv(x, 256, grower.same_window(x), pad_value=0))
    x = grower.conv(grower.flatten(grower.threshold(x)), 10, Window())
    return grower.draft.finish(grower.affine(x))


def products(binary):
    """The int8 tensor-core instructions in a binary."""
    return set(re.findall(r"\b(wgmma\.mma_async|mma)\.sync\S*\.s8\.s8", binary.asm["ptx"]))


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_layer_compiles_to_tensor_cores(without_gpu, architecture):
    graph = convnet()
    with without_gpu.compiled_for(architecture) as binaries:
        program(graph)(torch.tensor(random_input(graph, 512)))
    large = "wgmma.mma_async" if architecture == 90 else "mma"
    assert list(map(products, binaries)) == [{large}, {large}, {"mma"}]
    for binary in binaries:
        assert binary.asm["cubin"]
        assert "fma.rn.f32" not in binary.asm["ptx"]


@pytest.mark.parametrize("architecture", [80, 90])
def test_the_packing_kernel_compiles(without_gpu, architecture):
    from signbit.gpu.steps import Encode

    grower = Grower(0, (70, 3), Kind.FLOAT)
    step = Encode(ops.Threshold.sign(70), grower.input, torch.device("cpu"))
    with without_gpu.compiled_for(architecture) as binaries:
        step(torch.zeros(2, 70, 3))
    assert [binary.name for binary in binaries] == ["encode"]


@pytest.mark.parametrize("tile", tiles.ALL)
def test_every_tile_fits_every_gpu(tile):
    assert (tile.rows + tile.filters) * tile.depth * tile.stages <= SMALLEST_SHARED_MEMORY
    assert tiles.DEEPEST % tile.depth == 0


def test_no_float_reaches_memory_between_binary_layers():
    graph = convnet()
    planned = program(graph)
    fused = dict.fromkeys((node.name for node in graph.nodes), "int8 tensor cores")
    assert planned.kernels == fused | {"reshape": "nothing to do"}
    assert planned.sample_bytes == 128 * 8 * 8 + 256 * 4 * 4


def test_real_layers_are_named_as_torchs():
    grower = Grower(0, (8,), Kind.FLOAT)
    x = grower.add(ops.Clamp(0.0), grower.conv(INPUT, 8, Window()))
    graph = grower.draft.finish(grower.conv(grower.threshold(x), 2, Window()))
    assert list(program(graph).kernels.values()) == [
        "torch, float64",
        "torch",
        "compare and pack",
        "int8 tensor cores",
    ]
