"""Recipes, runs and learners with layers of more than one bit."""

import copy

import numpy as np
import pytest
import torch
from torch_networks import scores
from toy_data import RESIDUAL, blobs

import signbit
from signbit import SignbitError
from signbit.training import Learner, Recipe, train
from signbit.training.networks import network_for
from signbit.training.recipes.recipe import FORMER, parse_changes


def shapes_of(recipe, shape, classes=3):
    net = network_for(recipe, np.zeros((1, *shape), np.uint8), np.arange(1), classes)
    return [tuple(p.shape[:2]) for p in net.parameters() if p.dim() > 1]


@pytest.mark.parametrize("seed", range(2))
def test_the_table_recipe_picks_out_a_column_in_under_4_kb(run, tmp_path, seed):
    x = np.random.default_rng(seed).normal(size=(11_000, 4)).astype(np.float32)
    rows = [",".join(map(str, [*row, row[0] > 0])) for row in x[:1000]]
    (tmp_path / "data.csv").write_text("\n".join(["a,b,c,d,label", *rows]))
    assert run(f"train table --data data.csv --out run --device cpu --set seed={seed}")[0] == 0
    path = tmp_path / "run" / "model.safetensors"
    assert (signbit.load(path).predict(x[1000:]) == (x[1000:, 0] > 0)).mean() >= 0.97
    assert path.stat().st_size < 4000


def test_a_tables_sizes_follow_its_shape_and_its_width():
    table, binary = Recipe.load("table"), Recipe.load(FORMER / "table.1.toml")
    assert shapes_of(table, (4,)) == [(32, 4), (3, 32)]
    assert shapes_of(table, (60,)) == [(120, 60), (3, 120)]
    assert shapes_of(binary, (4,)) == [(1024, 4), (256, 1024), (3, 256)]


def test_width_keeps_residual_stages_multiples_of_each_other():
    layers = shapes_of(Recipe.load("cifar10-resnet", width=0.3), (3, 8, 8))
    assert sorted({filters for filters, _ in layers[:-1]}) == [10, 20, 40]


@pytest.mark.parametrize(
    "change",
    [
        *("convs_per_stage=1", "kernel=5", "dense=8", "signs=stochastic", "offsets=true"),
        *("weight_signs=stochastic", "gradient=unmasked", "channel_scale=true"),
        *("batch_norm=shift", "input_dropout=0.1", "dropout=0.1"),
    ],
)
def test_a_setting_that_units_would_ignore_is_refused(change):
    with pytest.raises(SignbitError, match=f"{change.split('=')[0]} has no effect on residual"):
        RESIDUAL.changed(**parse_changes([change]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["weight_bits=9"], "weight_bits must be 1 to 8, or 'ternary'"),
        (["input_bits=true"], "input_bits must be 1 to 8"),
        (["end_bits=binary"], "end_bits must be 1 to 8"),
        (["units=1"], "a number for each of the 2 stages"),
        (["latent_scale=3", "round_scale=true"], "Set only one"),
    ],
)
def test_bad_settings_are_refused(changes, message):
    with pytest.raises(SignbitError, match=message):
        RESIDUAL.changed(**parse_changes(changes))


def test_bop_needs_binary_weights(tmp_path):
    recipe, data = Recipe.load("table", optimizer="bop", epochs=1), blobs((5,))
    with pytest.raises(SignbitError, match="this network has none"):
        train(recipe, data, tmp_path)
    result = train(recipe.changed(dense=(8, 8)), data, tmp_path)
    assert list(result.best.flipped) == ["dense2.0"]
    assert result.net.dense2[0].weight.unique().tolist() == [-1, 1]


def test_a_residual_network_learns_from_its_float_twin(tmp_path):
    train(RESIDUAL.changed(binary=False, epochs=1), blobs(), tmp_path / "teacher")
    student = RESIDUAL.changed(teacher=str(tmp_path / "teacher"), epochs=1)
    result, x = train(student, blobs(), tmp_path / "student"), blobs().test.x
    np.testing.assert_array_equal(result.model(x), scores(result.net, x))


@pytest.mark.parametrize(
    "build",
    [
        lambda **options: signbit.models.mlp((16, 16), weight_bits=4, input_bits=4, **options),
        lambda **options: signbit.models.resnet(4, units=(1,), input_bits=2, **options),
    ],
)
def test_a_learner_updates_a_model_exactly_and_undoes_a_refused_batch(build):
    torch.manual_seed(0)
    data, net = blobs().train, build(input_shape=(1, 6, 6), classes=3, end_bits=8)
    model, learner = signbit.freeze(net, data.x), Learner(net)
    before = copy.deepcopy(net.state_dict())
    with pytest.raises(SignbitError, match="not finite"):
        learner.partial_fit(data.x * np.float32(1e30), data.y)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    losses = [learner.partial_fit(data.x, data.y) for _ in range(12)]
    model.update(net)
    assert losses[-1] < losses[0]
    np.testing.assert_array_equal(model(data.x), scores(net, data.x))
