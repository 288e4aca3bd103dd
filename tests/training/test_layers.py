"""Recipes that list their layers."""

import numpy as np
import pytest
import torch
from torch_networks import scores
from toy_data import blobs

from signbit import SignbitError
from signbit.graph import ops
from signbit.training import Recipe, train
from signbit.training.networks import network_for
from signbit.training.recipes.recipe import parse_changes


def built(recipe, shape):
    torch.manual_seed(0)
    return network_for(recipe, np.zeros((1, *shape), np.uint8), np.arange(1), 3)


@pytest.mark.parametrize(
    ("shape", "layers", "expected"),
    [
        (
            (2, 9, 11),
            "conv 4 stride=2, unit 8 stride=2 input_bits=2, depthwise weight_bits=4, average",
            [((4, 5, 6), 2, 8), ((8, 3, 3), 4, 1), ((8, 3, 3), 1, 4), ((3,), 8, 8)],
        ),
        (
            (3, 21),
            "depthwise kernel=4 stride=3, conv 5 kernel=1 pool=3 weight_bits=ternary, "
            "dense 6 input_bits=4, output weight_bits=3",
            [((3, 8), 1, 8), ((5, 2), 3, 2), ((6,), 10, 1), ((3,), 6, 3)],
        ),
    ],
)
def test_listed_layers_learn_and_freeze_exactly(shape, layers, expected, tmp_path):
    changes = parse_changes([f"layers={layers}"])
    recipe = Recipe(**changes, input_bits=8, end_bits=8, epochs=2, batch=18, rate=0.02)
    data = blobs(shape)
    result = train(recipe, data, tmp_path, device="cpu")
    assert result.history[-1].loss < result.history[0].loss
    np.testing.assert_array_equal(result.model(data.test.x), scores(result.net, data.test.x))

    found = []
    for module in result.net.modules():
        if hasattr(module, "weight_grid"):
            found.append([module.weight.shape[1], module.weight_grid.bits])
    assert found == [[inputs, bits] for _, inputs, bits in expected]
    x, shapes = torch.zeros(1, *shape), []
    for name, module in result.net.named_children():
        x = module(x)
        shapes += [tuple(x.shape[1:])] * (name not in ("pixels", "average", "flatten"))
    assert shapes == [shape for shape, _, _ in expected]
    convs = [node.op for node in result.model.graph.nodes if isinstance(node.op, ops.Conv)]
    assert all(conv.grid is not None for conv in convs)


def test_a_list_can_say_what_stages_do():
    staged = built(Recipe(stages=(4,), dense=(8,), end_bits=8), (1, 6, 6))
    listed = built(Recipe(layers=("conv 4", "conv 4 pool=2", "dense 8"), end_bits=8), (1, 6, 6))
    assert repr(listed) == repr(staged)
    torch.testing.assert_close(listed.state_dict(), staged.state_dict(), rtol=0, atol=0)


def test_width_keeps_a_unit_a_multiple_of_its_input():
    net = built(Recipe(layers=("conv 32", "unit 64", "dense 50"), width=0.3), (1, 4, 4))
    assert [len(p) for p in net.parameters() if p.dim() > 1] == [10, 20, 15, 3]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (["convolution 8"], "layer 1, 'convolution 8': a layer starts with one of: conv,"),
        ([""], "starts with one of"),
        (["conv"], "the size after conv must be a whole number"),
        (["conv 8", "dense 0"], "layer 2, 'dense 0': the size"),
        (["conv 8 stride=two"], "stride must be a whole number"),
        (["conv 8 weight_bits=9"], "weight_bits must be a whole number from 1 to 8"),
        (["conv 8 pool=2 pool=2"], "given twice"),
        (["depthwise 8"], "'8' is no option of depthwise, which takes kernel=N"),
        (["conv 8 input_bits=2"], "takes the 8-bit input"),
        (["unit 8"], "a convolution before it"),
        (["conv 8", "average", "conv 8"], "needs positions"),
        (["output", "dense 8"], "nothing can follow"),
        ([8], "layers must be a list of lines"),
    ],
)
def test_a_bad_layer_is_refused_by_its_line(layers, message):
    with pytest.raises(SignbitError, match=message):
        Recipe(layers=layers)


def test_layers_must_suit_the_recipe_and_the_data():
    with pytest.raises(SignbitError, match="Remove stages"):
        Recipe.load("mnist-fast", layers=["conv 8"])
    with pytest.raises(SignbitError, match="convolutions need images or series"):
        built(Recipe(layers=("conv 8",)), (5,))
    with pytest.raises(SignbitError, match="residual units need images"):
        built(Recipe(layers=("conv 8", "unit 8")), (2, 8))
