"""The summary's figures, against counts made another way."""

import numpy as np
import pytest
import torch
from random_graphs import random_graph

import signbit
from signbit.graph import BIT, INPUT, Draft, Tensor, ops
from signbit.importers.torch import to_graph
from signbit.report.summary import summarize, summarize_file


def summary_of(graph):
    return summarize(graph, {node.name: "any" for node in graph.nodes})


def test_a_nested_convolution_is_counted_once(tmp_path):
    conv = signbit.nn.BinaryConv2d(3, 32, 3, padding=1, binarize_input=False)
    net = torch.nn.Sequential(torch.nn.Sequential(conv))
    path = tmp_path / "net.safetensors"
    signbit.freeze(net, np.zeros((1, 3, 32, 32), np.uint8)).save(path)
    summary = summarize_file(path)
    assert summary.total.multiply_adds_by_operands == {"byte x bit": 884_736}
    assert summary.total.weight_bits == 864
    assert summary.file_bytes == len(path.read_bytes())
    assert {each.name: each.kernel for each in summary.layers} == signbit.load(path).kernels()


def test_the_papers_counts_for_conv_64():
    graph = to_graph(signbit.models.convnet(64), np.zeros((1, 3, 32, 32), np.uint8))
    total = summary_of(graph).total
    assert (total.weight_bits, total.multiply_adds) == (6_397_632, 158_017_536)
    assert total.largest_activation_bytes == 64 * 32 * 32 // 8


@pytest.mark.parametrize("seed", range(12))
def test_distinct_filters_are_counted_per_input_channel(seed):
    graph = random_graph(seed)
    for node, layer in zip(graph.nodes, summary_of(graph).layers, strict=True):
        conv, expected = node.op, None
        if isinstance(conv, ops.Conv) and conv.grid == BIT and conv.window.taps > 1:
            slices = [
                (index * conv.groups // conv.filters, channel, window.tobytes())
                for index, windows in enumerate(conv.weights)
                for channel, window in enumerate(windows)
            ]
            expected = len(set(slices)) / len(slices)
        assert layer.distinct_filters == expected


def test_energy_follows_the_stated_assumptions():
    draft = Draft(Tensor((1024,)))
    bits = draft.add("sign", ops.Threshold.sign(1024), INPUT)
    graph = draft.finish(draft.add("dense", ops.Conv(np.ones((512, 1024, 1, 1), bool)), bits))
    energy, products = summary_of(graph).total.energy_pj, 512 * 1024
    assert energy.frozen == pytest.approx(products * 0.03 + 8192 * 100 + 2 * 16 * 10)
    assert energy.int8 == pytest.approx(products * 0.23 + 65_536 * 100 + 2 * 128 * 10)
    assert energy.float32 == pytest.approx(products * 4.6 + 262_144 * 1300 + 2 * 512 * 10)


@pytest.mark.parametrize(
    ("input_bits", "weight_bits", "operands", "stored", "picojoules"),
    [
        (2, 1, "2-bit x bit", 1, 0.03),
        (1, "ternary", "bit x ternary", 2, 0.03),
        ("ternary", 3, "ternary x 3-bit", 3, 0.03 + 0.2 * 6 / 64),
        (4, 4, "4-bit x 4-bit", 4, 0.08),
        (8, 8, "byte x byte", 8, 0.23),
        (None, 5, "float x 5-bit", 5, 4.6),
    ],
)
def test_a_layer_counts_at_its_widths(input_bits, weight_bits, operands, stored, picojoules):
    layer = signbit.nn.QuantLinear(64, 32, weight_bits=weight_bits, input_bits=input_bits)
    total = summary_of(to_graph(layer, np.zeros((1, 64), np.float32))).total
    assert total.multiply_adds_by_operands == {operands: 2048}
    assert total.weight_bits == 2048 * stored
    held = {1: 1, None: 32}.get(input_bits, 8)  # bits in memory for each input
    moves = 10 * (2 * held + 32 * stored)
    assert total.energy_pj.frozen == pytest.approx(2048 * picojoules + moves)
