"""What the kernels compile to, and which of them a graph gets. No GPU is needed."""

import re

import numpy as np
import pytest
import torch
from random_graphs import Grower, random_input

from signbit.backends.cuda import tiles
from signbit.backends.cuda.layout import Encoding
from signbit.graph import BYTE, INPUT, Window, ops

HALVE = Window((2, 2), (2, 2))
SMALLEST_SHARED_MEMORY = 99 * 1024


def program(graph, encoding):
    from signbit.backends.cuda.program import GpuProgram

    return GpuProgram(graph, encoding, torch.device("cpu"))


def convnet():
    """The paper's shape in small: bytes, then pooled bits, then a dense layer with scores."""
    grower = Grower(0, (3, 8, 8), BYTE)
    x = grower.threshold(grower.conv(INPUT, 128, grower.same_window(INPUT), pad_value=1))
    x = grower.add(ops.MaxPool(HALVE), grower.conv(x, 256, grower.same_window(x), pad_value=0))
    x = grower.conv(grower.flatten(grower.threshold(x)), 10, Window())
    return grower.draft.finish(grower.affine(x))


def products(binary):
    """The kinds of tensor-core instruction in a binary, as (name, operand type)."""
    return set(re.findall(r"\b(wgmma\.mma_async|mma)\.sync\S*?\.(s8|b1)\.", binary.asm["ptx"]))


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_layer_compiles_to_tensor_cores(without_gpu, architecture, encoding):
    graph = convnet()
    with without_gpu.compiled_for(architecture) as binaries:
        program(graph, encoding)(torch.tensor(random_input(graph, 512)))
    large = "wgmma.mma_async" if architecture == 90 else "mma"
    bits = "b1" if encoding is Encoding.PAIRS else "s8"
    assert list(map(products, binaries)) == [{(large, "s8")}, {(large, bits)}, {("mma", bits)}]
    for binary in binaries:
        assert binary.asm["cubin"]
        assert "fma.rn.f32" not in binary.asm["ptx"]


@pytest.mark.parametrize("architecture", [80, 90])
def test_the_packing_kernel_compiles(without_gpu, architecture, encoding):
    from signbit.backends.cuda.steps import Encode

    grower = Grower(0, (70, 3), None)
    step = Encode(ops.Threshold.sign(70), grower.input, encoding, torch.device("cpu"))
    with without_gpu.compiled_for(architecture) as binaries:
        step(torch.zeros(2, 70, 3))
    assert [binary.name for binary in binaries] == ["encode"]


@pytest.mark.parametrize("architecture", [80, 90])
def test_padding_of_minus_one_fills_every_byte_of_a_word(without_gpu, architecture):
    # A window this short is loaded in one step, straight into registers that hold the fill.
    grower = Grower(0, (64, 4, 4), None)
    window = Window((1, 3), before=(0, 1), after=(0, 1))
    graph = grower.draft.finish(grower.conv(grower.threshold(INPUT), 64, window, pad_value=-1))
    with without_gpu.compiled_for(architecture) as binaries:
        program(graph, Encoding.PAIRS)(torch.zeros(2, 64, 4, 4))
    fills = re.findall(r"mov\.u32 %r\d+, (0x[0-9a-f]+);", binaries[-1].asm["ptx"])
    words = {int(fill, 16) % 2**32 for fill in fills}
    assert words and words <= {0, 0xAAAAAAAA}


def test_an_unknown_instruction_is_never_run_as_one_bit(without_gpu):
    from signbit.backends.cuda import compiler, kernels
    from signbit.backends.cuda.layout import Strided

    x = torch.zeros(64)
    args = (x, x.char(), 1, x, x.char(), Strided(64, 1, (64, 1, 1), 1), 32)
    with without_gpu.compiled_for(90), pytest.raises(RuntimeError, match="unknown form"):
        compiler.build_one_bit(kernels.encode, *args)


@pytest.mark.parametrize("tile", tiles.ALL)
def test_every_tile_fits_every_gpu(tile):
    assert (tile.rows + tile.filters) * tile.depth * tile.stages <= SMALLEST_SHARED_MEMORY
    assert tiles.DEEPEST % tile.depth == 0


def test_no_float_reaches_memory_between_binary_layers(encoding):
    graph = convnet()
    planned, bits = program(graph, encoding), f"{encoding.instruction} tensor cores"
    assert planned.kernels == {
        "conv": "int8 tensor cores",
        "threshold": "int8 tensor cores",
        "conv#2": bits,
        "maxpool": bits,
        "threshold#2": bits,
        "reshape": "nothing to do",
        "conv#3": bits,
        "affine": bits,
    }
    assert planned.sample_bytes == (128 * 8 * 8 + 256 * 4 * 4) // encoding.value


def test_real_layers_are_named_as_torchs():
    grower = Grower(0, (8,), None)
    x = grower.add(ops.Clamp(0.0), grower.conv(INPUT, 8, Window()))
    graph = grower.draft.finish(grower.conv(grower.threshold(x), 2, Window()))
    assert list(program(graph, Encoding.INT8).kernels.values()) == [
        "torch, float64",
        "torch",
        "compare and pack",
        "int8 tensor cores",
    ]


def test_pairs_multiply_by_and_and_popcount():
    a, b = np.random.default_rng(0).integers(-1, 2, (2, 50, 64), dtype=np.int8)
    equal = np.bitwise_count((Encoding.PAIRS.pack(a) & Encoding.PAIRS.pack(b)).view(np.uint8))
    found = 2 * equal.sum(1, dtype=int) - np.count_nonzero(a * b, 1)
    np.testing.assert_array_equal(found, (a * b).sum(1))
